"""A panel of pairs, and the window of it that one training uses, split by date."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.data.groups import sampled
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.scaling import Scaling, fit_scaling
from freqai_ppo.data.too_few_rows import cause_of
from freqai_ppo.errors import UserError
from freqai_ppo.hashing import digest
from freqai_ppo.market.candles import Markets, numbered
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.text import listed

MIN_TRAINING = 100  # usable candles
MIN_VALIDATION = 20
OPEN = datetime(9999, 1, 1, tzinfo=UTC)  # the end of a bot's trading, which nobody knows yet


class TooEarlyError(UserError):
    """The pair's history has not begun, or has only just. That is no fault of the config."""

    def __init__(self, text: str, brief: str = "") -> None:
        super().__init__(text)
        self.brief = brief


@dataclass(frozen=True)
class Split:
    """The dates of one step of a walk-forward."""

    start: datetime  # its rows begin
    end: datetime  # they end, and its agent begins to trade
    until: datetime = OPEN  # it stops trading
    label: str = ""  # for the log


class Panel:
    """The pairs that one agent learns from. Their columns mean the same, in the same order."""

    def __init__(self, *pairs: PairData, shared: bool = False) -> None:
        self.pairs = sorted(pairs, key=lambda data: data.spec.pair)
        self.shared = shared
        self.name = WHITELIST if shared else "+".join(data.spec.pair for data in self.pairs)
        for data in self.pairs[1:]:
            _refuse_other_features(data, self.pairs[0])

    def __iter__(self) -> Iterator[PairData]:
        return iter(self.pairs)

    def each(self, change: Callable[[PairData], PairData]) -> "Panel":
        """Return a panel of each pair after this change."""
        return Panel(*map(change, self), shared=self.shared)

    def where(self, holds: Callable[[PairData], object]) -> "Panel":
        """Return a panel of the pairs for which this holds."""
        return Panel(*filter(holds, self), shared=self.shared)

    def trades_in(self, split: Split) -> bool:
        """Say whether the split's agent has candles to trade. A bot's always will have."""
        return split.until == OPEN or bool(self.trading_in(split).pairs)

    def trading_in(self, split: Split) -> "Panel":
        """Return a panel of the pairs that have candles for the split's agent to trade."""
        return self.where(lambda data: data.before(split.end) < data.before(split.until))

    def window(self, split: Split, config: TrainConfig) -> "Window":
        """Divide a split's rows into training and validation, or refuse if there are too few.

        The last dates validate, for every pair, so that none trains on another's later rows.
        """
        inside = [data.between(split.start, split.end).without_holes() for data in self]
        begun = [_from_first_usable(data) for data in inside if len(data.dates)]
        validated_from = _validation_start(begun or inside, config.test_size) or split.end
        training = [data.between(split.start, validated_from) for data in begun]
        validation = [data.between(validated_from, split.end) for data in begun]

        # More pairs do not make up for too few dates.
        to_train = max((data.usable.sum() for data in training), default=0)
        to_validate = max((data.usable.sum() for data in validation), default=0)
        if to_train < MIN_TRAINING or to_validate < MIN_VALIDATION:
            raise self._too_few(split, to_train, to_validate)

        # A pair that is listed late, or delisted, may have nothing to give to one side.
        training = list(filter(_has_step, training))
        validation = list(filter(_has_step, validation))
        if not _varies(training):
            raise UserError(
                f"Every feature of {self.name} is constant from {split.start:%Y-%m-%d} to "
                f"{split.end:%Y-%m-%d}. Add one that varies, in a feature_engineering_* method."
            )
        taking_part = {data.spec.pair for data in training + validation}
        whole = [data for data in begun if data.spec.pair in taking_part]
        return Window(
            name=self.name,
            split=split,
            validated_from=validated_from,
            config=config,
            training=Panel(*training),
            validation=Panel(*validation),
            whole=Panel(*whole),
        )

    @property
    def features(self) -> NDArray:
        """Each pair's unscaled features in turn: (rows, columns)."""
        return _joined([data.features for data in self])

    def sample(self) -> NDArray:
        """Return `sampled(features)`, with no copy of the other rows."""
        ends = np.cumsum([len(data.features) for data in self])
        rows = sampled(np.arange(ends[-1]))
        by_pair = np.split(rows, np.searchsorted(rows, ends[:-1]))
        parts = zip(self, by_pair, ends, strict=True)
        # Each pair's rows are counted back from its end.
        return np.concatenate([data.features[pair_rows - end] for data, pair_rows, end in parts])

    @cached_property
    def usable_features(self) -> DataFrame:
        """The usable candles' features, read-only. They are copied only if need be."""
        by_pair = []
        for data in self:
            rows = data.features[data.width - 1 :]
            by_pair.append(rows if data.usable.all() else rows[data.usable])
        values = _joined(by_pair)
        values.flags.writeable = False
        return DataFrame(values, columns=list(self.pairs[0].names), copy=False)

    def markets(self, scaling: Scaling) -> Markets:
        """Return the pairs as a policy meets them under this scaling."""
        return Markets(tuple(data.market(scaling) for data in self), self.ledger_dates)

    @property
    def ledger_dates(self) -> NDArray | None:
        """The date's number for each ledger row of each pair in turn, or None for one pair."""
        return numbered([data.dates.asi8 for data in self])

    def _too_few(self, split: Split, training: int, validation: int) -> UserError:
        """Return the error for a window with only these usable candles, with its cause."""
        problem = (
            f"{self.name} has {training} usable candles to train on and {validation} to validate "
            f"on from {split.start:%Y-%m-%d} to {split.end:%Y-%m-%d}, and needs {MIN_TRAINING} and "
            f"{MIN_VALIDATION}."
        )
        data = max(self, key=lambda data: data.before(split.end) - data.before(split.start))
        cause = cause_of(data, split.start, split.end, MIN_TRAINING + MIN_VALIDATION)
        text = f"{problem} {cause.text}"
        return TooEarlyError(text, cause.brief) if cause.passes else UserError(text)


Fold = tuple[Panel, Split]


@dataclass(frozen=True, eq=False)
class Window:
    """All that one training needs: the rows, and how to learn from them."""

    name: str  # the panel's
    split: Split
    validated_from: datetime
    config: TrainConfig
    training: Panel
    validation: Panel
    whole: Panel  # both, unbroken

    @property
    def start(self) -> datetime:
        """The split's start, or with `history_days` the first candle that trains."""
        if not self.config.history_days:
            return self.split.start
        return min(data.dates[0] for data in self.training).to_pydatetime()

    @cached_property
    def scaling(self) -> Scaling:
        """The scaling that is fitted to the training rows."""
        return fit_scaling(*(data.features for data in self.training), pca=self.config.pca)

    def seed(self, purpose: str | int) -> int:
        """Return a seed for this purpose, whatever the order of pairs and the number of cores."""
        key = digest(self.config.seed, self.name, self.split.end.timestamp(), purpose)
        return int(key[:7], 16)


def trainable(
    folds: Sequence[Fold],
    config: TrainConfig,
    left_out: Callable[[TooEarlyError], None] = lambda _: None,
) -> list[Fold]:
    """Return the folds that a walk-forward gets an agent for, or refuse if there is none.

    `left_out` is told of each fold that comes too early.
    """
    kept = []
    reason = None
    for panel, split in folds:
        if not panel.trades_in(split):
            continue
        try:
            panel.window(split, config)
        except TooEarlyError as error:
            reason = error
            left_out(error)
        else:
            kept.append((panel, split))
    if not kept:
        raise no_window(reason)
    return kept


def no_window(reason: UserError | None) -> UserError:
    """Return the error for a run in which no window could be trained."""
    return UserError(
        f"No window could be trained. {reason or 'Download candles for the timerange.'}"
    )


def _refuse_other_features(data: PairData, other: PairData) -> None:
    odd = sorted(set(data.names) ^ set(other.names))
    if odd:
        raise UserError(
            f"{data.spec.pair} and {other.spec.pair} have different features: only one has "
            f'{listed(odd)}. With rl_config.train_on "whitelist", make each feature for every pair.'
        )


def _from_first_usable(data: PairData) -> PairData:
    return data.cut(int(data.usable.argmax()), len(data.dates))


def _validation_start(pairs: list[PairData], test_size: float) -> datetime | None:
    """Return the first date that validates. `test_size` is a share of the dates, or their count."""
    times = np.unique(np.concatenate([data.real_times for data in pairs]))
    if not len(times):
        return None
    held_out = math.ceil(test_size * len(times)) if test_size < 1 else int(test_size)
    return datetime.fromtimestamp(times[-held_out:][0], UTC)


def _has_step(data: PairData) -> bool:
    """Say whether any candle has both a prediction and a reward."""
    return bool(data.usable[:-UNREWARDED].any())


def _varies(pairs: list[PairData]) -> bool:
    """Say whether any two complete rows of these pairs differ."""
    first = pairs[0].features[pairs[0].complete.argmax()]
    return any((data.features != first).any(axis=1)[data.complete].any() for data in pairs)


def _joined(arrays: list[NDArray]) -> NDArray:
    """Concatenate the arrays. Of a single one, return a view."""
    return arrays[0][:] if len(arrays) == 1 else np.concatenate(arrays)
