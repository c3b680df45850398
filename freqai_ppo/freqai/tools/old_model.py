"""What in a strategy depends on another FreqAI model, found by running it.

It runs on generated candles with two sets of that model's outputs: zeros, and values of every size.
The columns that differ depend on the model. Callbacks are then called on both frames.
"""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from freqtrade.persistence import FtNoDBContext
from freqtrade.strategy import IStrategy
from numpy.typing import NDArray
from pandas import DataFrame, Series
from pandas.api.types import is_numeric_dtype

from freqai_ppo.agent.predictions import DO_PREDICT, PREDICTED, Predictions, prediction_columns
from freqai_ppo.config.keys import MOST_LEVELS
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.checks.rows import check_started
from freqai_ppo.freqai.checks.signals import is_old, names_in, place_of, unlabelled_outputs
from freqai_ppo.freqai.checks.strategy import with_kept
from freqai_ppo.freqai.features.correlated import Correlated, FeatureKitchen
from freqai_ppo.freqai.features.strategy_copy import detach_containers, with_provider
from freqai_ppo.freqai.market import warm_up_candles
from freqai_ppo.freqai.tools.made_up import MadeUpProvider, calls
from freqai_ppo.freqai.tools.watching import Accesses, WatchedFrame, watching
from freqai_ppo.freqai.users_code import (
    CALLBACKS,
    SIGNALS,
    Use,
    is_users,
    place_of_member,
    texts_in,
)

_CANDLES = 300  # after the warm-up
_SIGNAL_COLUMNS = {"enter_long", "enter_short", "exit_long", "exit_short", "buy", "sell"}
# The columns that are there with our model too
_OURS = {*_SIGNAL_COLUMNS, "enter_tag", "exit_tag", "buy_tag", *prediction_columns(MOST_LEVELS)}
# By signal method, what calls it in freqtrade
_CALLERS = dict(zip(SIGNALS, (IStrategy.advise_entry, IStrategy.advise_exit), strict=True))

Outputs = dict[str, Any]  # by column, the model's values


class _Run(NamedTuple):
    """What a strategy did with one set of outputs."""

    strategy: IStrategy  # the copy that ran
    frame: DataFrame  # after the last method
    made: dict[str, set[str]]  # by signal method, the columns that it added
    accesses: dict[str, Accesses]  # likewise


class _Answers(NamedTuple):
    """What a callback did on both runs' frames."""

    reads: set[Use]
    differ: bool


class OldModel:
    """A strategy's use of the model that it was written for."""

    def __init__(self, strategy: IStrategy) -> None:
        """Run the strategy, or raise a `UserError` with the line on which it fails."""
        self._strategy = with_provider(strategy)
        detach_containers(self._strategy)
        self._rows = warm_up_candles(strategy) + _CANDLES
        self._strategy.dp = MadeUpProvider(strategy.config, self._rows)
        self._pair = self._strategy.dp.current_whitelist()[0]
        self._features: DataFrame | None = None
        self._varied: Outputs = {}  # filled as the first run reaches `freqai.start`
        self._classes: set[str] = set()  # a classifier has a column for each
        self.made_among_targets: list[str] = []  # columns that are no labels
        with self._running():
            self._strategy.freqai = SimpleNamespace()
            self._strategy.freqai_info = strategy.config["freqai"]
            self._strategy.bot_start()
            self._strategy.ft_load_hyper_params()
            self._zeros, _ = self._run_with(self._all_zero, SIGNALS)
            self._other, _ = self._run_with(self._all_varied, SIGNALS)
            called = [name for name in CALLBACKS if is_users(getattr(strategy, name, IStrategy))]
            self._answers = {name: self._ask(name) for name in called}

    def reads(self, method: str) -> set[Use]:
        """Return where a signal method or a callback reads any column."""
        if method in SIGNALS:
            seen = self._other.accesses[method].reads
        else:
            seen = self._answers[method].reads if method in self._answers else set()
        # A class is often named like a side or a tag, so only a run shows that it is a column.
        texts = texts_in(self._strategy, method)
        names = {*self._other.frame, *self._dependent} - self._classes
        return seen | {
            use for use in texts if use.name in names or is_old(use.name, self._strategy)
        }

    def uses(self, method: str) -> list[Use]:
        """Return where a method reads a column of the model's, or one computed from such."""
        uses = sorted(use for use in self.reads(method) if self._depends(use.name))
        place = place_of_member(self._strategy, method)
        if not uses and place and method in self._answers and self._answers[method].differ:
            return [Use(place, "values")]  # which reach it in another way, as by an attribute
        return uses

    def needed_by(self, signals: Sequence[str], callbacks: Sequence[str]) -> list[str]:
        """Return the model's columns without which the indicators or these methods would fail."""
        read = {use.name for name in callbacks for use in self.reads(name)}
        with self._running():
            _, needed = self._run_with(lambda names: dict.fromkeys(names, 0.0), signals)
        return sorted({*needed, *filter(self._is_output, read & self._dependent)})

    def made_beside(self, signal: str) -> set[str]:
        """Return the indicators that a signal method also makes, and that need no old column."""
        return self._other.made[signal] - _OURS - self._dependent

    def other_conditions(self) -> list[Use]:
        """Return where the entries read a column that does not depend on the model."""
        entries = SIGNALS[0]
        writes = self._other.accesses[entries].writes
        making = {use.place for use in writes if use.name not in _OURS}
        return sorted(
            use
            for use in self.reads(entries)
            if not (use.name in _OURS or use.place in making or self._depends(use.name))
        )

    def tag_uses(self, callback: str) -> list[Use]:
        """Return where a callback looks for a tag that the signal methods set."""
        tags = {use.name for use in texts_in(self._strategy, *SIGNALS)} - {"", *_OURS}
        tags -= set(self._other.frame) - self._classes
        uses = texts_in(self._strategy, callback)
        return [use for use in uses if use.name in tags and re.search("tag|reason", use.place.code)]

    @cached_property
    def _dependent(self) -> set[str]:
        """The model's own columns, and all that change with them."""
        zeros = self._zeros.frame
        other = self._other.frame
        same = {name for name in other if name in zeros and _equal(other[name], zeros[name])}
        return {*zeros, *other, *self._varied, *self.made_among_targets} - same - _OURS

    def _depends(self, column: str) -> bool:
        is_gone = column not in self._other.frame and is_old(column, self._strategy)
        return is_gone or column in self._dependent

    def _is_output(self, column: str) -> bool:
        known = column in self._varied or column in self.made_among_targets
        return known or is_old(column, self._strategy)

    def _all_zero(self, more: list[str]) -> Outputs:
        return dict.fromkeys([*self._varied, *more], 0.0)

    def _all_varied(self, more: list[str]) -> Outputs:
        return {name: self._numbers(name) for name in more} | self._varied

    def _run_with(
        self, outputs: Callable[[list[str]], Outputs], signals: Sequence[str]
    ) -> tuple[_Run, list[str]]:
        """Return a run, and the model's columns that it lacked until `outputs` got their names."""
        names: list[str] = []
        while True:
            try:
                return self._run(partial(outputs, names), signals), names
            except (KeyError, AttributeError) as error:
                quoted = names_in(error)
                missing = [name for name in quoted if self._is_output(name) and name not in names]
                if not missing:
                    raise
                names += missing

    def _run(self, outputs: Callable[[], Outputs], signals: Sequence[str]) -> _Run:
        """Run a copy's indicators with these outputs of the model, then these signal methods."""
        strategy = with_provider(self._strategy)
        detach_containers(strategy)
        metadata = {"pair": self._pair}

        def start(dataframe: DataFrame, *_: Any, **__: Any) -> DataFrame:
            if self._features is None:
                self._features = self._learn_outputs(dataframe)
            idle = Predictions.idle(len(dataframe), MOST_LEVELS).added_to(self._features)
            # The features stay, since a strategy of ours can keep some for its own rules.
            return with_kept(idle, self._features).assign(**outputs(), **{DO_PREDICT: PREDICTED})

        strategy.freqai = SimpleNamespace(start=start)
        frame = strategy.advise_indicators(strategy.dp.ohlcv(self._pair), metadata)
        check_started(strategy, self._pair, frame)
        made = {}
        accesses = {}
        for name in signals:
            before = set(frame)
            with watching() as accesses[name]:
                frame = DataFrame(_CALLERS[name](strategy, WatchedFrame(frame), metadata))
            made[name] = set(frame) - before
        return _Run(strategy, frame, made, accesses)

    def _learn_outputs(self, given: DataFrame) -> DataFrame:
        """Make the features and the targets, note the model's outputs, and return the features."""
        strategy = self._strategy
        kitchen = FeatureKitchen(strategy.config, self._pair, Correlated())
        features = kitchen.use_strategy_to_populate_indicators(
            strategy, prediction_dataframe=given, pair=self._pair
        )
        targets = features.copy()
        with suppress(Exception):  # ours needs no targets, and a label shows once it is read
            targets = strategy.set_freqai_targets(targets, metadata={"pair": self._pair})
        made = [name for name in targets if name not in features and name not in _OURS]
        self.made_among_targets = [name for name in made if not name.startswith("&")]
        self._classes = set(getattr(strategy.freqai, "class_names", ()))
        numeric = unlabelled_outputs(strategy)
        for label in set(made) - set(self.made_among_targets):
            numeric += [f"{label}_mean", f"{label}_std"]
            if is_numeric_dtype(targets[label]):
                numeric.append(label)
            else:
                self._varied[label] = targets[label].to_numpy()
                self._classes |= set(targets[label].dropna().astype(str))
        self._varied |= {name: self._numbers(name) for name in (*numeric, *self._classes)}
        return features

    def _numbers(self, name: str) -> NDArray:
        """Return values for a column: actions, and numbers of either sign and of every size."""
        rng = np.random.default_rng(list(name.encode()))
        sizes = rng.choice([-1, 1], self._rows) * 10 ** rng.uniform(-4, 3, self._rows)
        return np.where(rng.random(self._rows) < 0.3, rng.integers(5, size=self._rows), sizes)

    def _ask(self, callback: str) -> _Answers:
        """Call a callback on both runs' frames."""
        answers: list[list[str]] = []
        with watching() as accesses:
            for run in (self._zeros, self._other):
                answers.append([])
                for arguments in calls(self._strategy, callback, run.frame):
                    with suppress(Exception):  # it may need a wallet, or an order
                        answers[-1].append(repr(getattr(run.strategy, callback)(**arguments)))
        return _Answers(accesses.reads, answers[0] != answers[1])

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Keep the strategy from printing and from any database, and explain a failure."""
        try:
            with (
                redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
                FtNoDBContext(),
            ):
                yield
        except UserError:
            raise
        except Exception as error:
            place = place_of(error)
            where = f"\n  {place}" if place else ""
            raise UserError(
                f"Nothing was written, since {self._strategy.get_strategy_name()} fails on "
                f"generated candles, with {error!r}.{where}\n`switch` runs it, to see what depends "
                "on the old model. Make that line work without an exchange."
            ) from error


def _equal(first: Series, second: Series) -> bool:
    return first.astype(object).equals(second.astype(object))
