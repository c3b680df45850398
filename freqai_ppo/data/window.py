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
        return Panel(*map(change, self), shared=self.shared)

    def where(self, holds: Callable[[PairData], object]) -> "Panel":
        return Panel(*filter(holds, self), shared=self.shared)

    def trades_in(self, split: Split) -> bool:
        return split.until == OPEN or bool(self.trading_in(split).pairs)

    def trading_in(self, split: Split) -> "Panel":
        return self.where(lambda data: data.before(split.end) < data.before(split.until))

    def window(self, split: Split, config: TrainConfig) -> "Window":
        """The last dates validate, for every pair, so that none trains on another's later rows."""
        inside = [data.between(split.start, split.end).without_holes() for data in self]
        begun = [d.cut(int(d.usable.argmax()), len(d.dates)) for d in inside if len(d.dates)]
        times = np.unique(np.concatenate([data.real_times for data in begun or inside]))
        size = config.test_size
        held_out = math.ceil(size * len(times)) if size < 1 else int(size)
        cut = datetime.fromtimestamp(times[-held_out:][0], UTC) if len(times) else split.end
        training = [data.between(split.start, cut) for data in begun]
        validation = [data.between(cut, split.end) for data in begun]
        # More pairs do not make up for too few dates.
        usable = [max((d.usable.sum() for d in part), default=0) for part in (training, validation)]
        if usable[0] < MIN_TRAINING or usable[1] < MIN_VALIDATION:
            raise self._too_few(split, *usable)
        parts = _rewarded(training), _rewarded(validation)
        pairs = {data.spec.pair for part in parts for data in part}
        whole = Panel(*(d.between(split.start, split.end) for d in begun if d.spec.pair in pairs))
        window = Window(self.name, split, cut, config, *parts, whole)
        if not window.training._varies():
            raise UserError(
                f"Every feature of {self.name} is constant from {split.start:%Y-%m-%d} to "
                f"{split.end:%Y-%m-%d}. Add one that varies, in a feature_engineering_* method."
            )
        return window

    @property
    def features(self) -> NDArray:  # (rows, columns), each pair's in turn
        return _joined([data.features for data in self])

    def sample(self) -> NDArray:
        """`sampled(features)`, with no copy of the rest."""
        ends = np.cumsum([len(data.features) for data in self])
        rows = sampled(np.arange(ends[-1]))
        parts = zip(self, np.split(rows, np.searchsorted(rows, ends[:-1])), ends, strict=True)
        return np.concatenate([data.features[own - end] for data, own, end in parts])

    @cached_property
    def usable_features(self) -> DataFrame:
        """Of the candles that have them all. Where that is every candle, nothing is copied."""
        rows = [(data.features[data.width - 1 :], data.usable) for data in self]
        values = _joined([own if usable.all() else own[usable] for own, usable in rows])
        values.flags.writeable = False
        return DataFrame(values, columns=list(self.pairs[0].names), copy=False)

    def markets(self, scaling: Scaling) -> Markets:
        return Markets(tuple(data.market(scaling) for data in self), self.ledger_dates)

    @property
    def ledger_dates(self) -> NDArray | None:
        return numbered([data.dates.asi8 for data in self])

    def _varies(self) -> bool:
        first = self.pairs[0].features[self.pairs[0].complete.argmax()]
        return any((data.features != first).any(axis=1)[data.complete].any() for data in self)

    def _too_few(self, split: Split, training: int, validation: int) -> UserError:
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
        if not self.config.history_days:
            return self.split.start
        return min(data.dates[0] for data in self.training).to_pydatetime()

    @cached_property
    def scaling(self) -> Scaling:
        return fit_scaling(*(data.features for data in self.training), pca=self.config.pca)

    def seed(self, purpose: str | int) -> int:
        """It depends on neither the order of pairs nor the number of cores."""
        return int(digest(self.config.seed, self.name, self.split.end.timestamp(), purpose)[:7], 16)


def trainable(
    folds: Sequence[Fold],
    config: TrainConfig,
    left_out: Callable[[TooEarlyError], None] = lambda _: None,
) -> list[Fold]:
    """Those that a walk-forward has an agent for. It is a mistake to have none."""
    found, reason = [], None
    for panel, split in (fold for fold in folds if fold[0].trades_in(fold[1])):
        try:
            panel.window(split, config)
            found.append((panel, split))
        except TooEarlyError as error:
            left_out(reason := error)
    if not found:
        raise no_window(reason)
    return found


def no_window(reason: UserError | None) -> UserError:
    return UserError(
        f"No window could be trained. {reason or 'Download candles for the timerange.'}"
    )


def _refuse_other_features(data: PairData, other: PairData) -> None:
    if odd := sorted(set(data.names) ^ set(other.names)):
        raise UserError(
            f"{data.spec.pair} and {other.spec.pair} have different features: only one has "
            f'{listed(odd)}. With rl_config.train_on "whitelist", make each feature for every pair.'
        )


def _rewarded(pairs: list[PairData]) -> Panel:
    """A pair that is listed late, or delisted, may have nothing to give to one side of a split."""
    return Panel(*(data for data in pairs if data.usable[:-UNREWARDED].any()))


def _joined(arrays: list[NDArray]) -> NDArray:
    return arrays[0][:] if len(arrays) == 1 else np.concatenate(arrays)
