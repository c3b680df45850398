"""Running a strategy's own code, from a pair's candles to FreqAI's feature frame."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

from freqtrade.data.converter import clean_ohlcv_dataframe
from freqtrade.enums import CandleType
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.gaps import Gap, without_stale
from freqai_ppo.data.window import TooEarlyError
from freqai_ppo.freqai.checks.rows import (
    check_handed,
    check_indicators,
    never_started,
    row_dates,
    with_row_checks,
)
from freqai_ppo.freqai.features.correlated import Correlated, FeatureKitchen
from freqai_ppo.freqai.features.other_series import find_gaps
from freqai_ppo.freqai.features.size import check_size
from freqai_ppo.freqai.features.strategy_copy import Overlay, with_provider
from freqai_ppo.market.candles import seconds_of

# Returns the candles of a pair, a timeframe and a candle type, from a date on.
CandleReader = Callable[[str, str, CandleType, datetime], DataFrame]


class Assignments(NamedTuple):
    """What the feature methods set on the strategy for one pair, as in `self.limit = ...`."""

    attributes: dict[str, Any]  # all of the strategy's, once that pair's features were made
    names: set[str]  # those that the feature methods have set for any pair of the round

    def restore(self, strategy: IStrategy) -> None:
        """Set them again, since later pairs have overwritten them."""
        for name in self.names & self.attributes.keys():
            vars(strategy)[name] = self.attributes[name]


class PairFeatures(NamedTuple):
    """A pair's candles, before and after FreqAI's feature engineering."""

    given: DataFrame  # what the strategy hands to `freqai.start`
    frame: DataFrame  # the same rows, with the features
    gaps: Sequence[Gap]  # in the other series that the features are made from
    assigned: Assignments


class FeatureMaker:
    """Make the feature frames of one round of pairs, ahead of freqtrade's own analysis.

    A strategy may add columns before it calls `freqai.start`, and its features may read them. So
    each pair goes the way that it does in freqtrade: informative pairs, `populate_indicators` up
    to that call, then the `feature_engineering_*` methods.

    That runs on a copy with another data provider. What it assigns is passed on to the strategy,
    whose dicts and lists it shares anyway. Off the trading loop's thread, hand in a copy.
    """

    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        self._correlated = Correlated()
        self._assigned_names: set[str] = set()

    def from_candles(self, candles: DataFrame, pair: str, gaps: Sequence[Gap]) -> PairFeatures:
        """Make a pair's features from the candles that freqtrade holds."""
        return self._run(with_provider(self._strategy), candles.copy(), pair, gaps)

    def from_history(self, read: CandleReader, pair: str, start: datetime) -> PairFeatures:
        """Make a pair's features from `start` on, with every series read by `read`.

        freqtrade holds too few candles to train on.
        """
        with self.on_history(read, start) as strategy_copy:
            timeframe = self._strategy.timeframe
            candles = strategy_copy.dp.ohlcv(pair)
            if candles.empty:
                raise TooEarlyError(f"There are no {timeframe} candles of {pair} yet.")
            check_size(candles, pair, self._strategy)
            gaps = find_gaps(candles, pair, strategy_copy)
            return self._run(strategy_copy, candles, pair, gaps)

    @contextmanager
    def on_history(self, read: CandleReader, start: datetime) -> Iterator[Any]:
        """Yield a copy of the strategy whose candles are read by `read`, from `start` on."""
        provider = _HistoryProvider(self._strategy, read, start, self._correlated)
        try:
            strategy_copy = with_provider(
                self._strategy,
                get_pair_dataframe=provider.candles,
                historic_ohlcv=provider.candles,
                ohlcv=provider.candles,
            )
            vars(strategy_copy).pop("rule_memory", None)  # that only extends a bot's short frames
            yield strategy_copy
        finally:
            provider.forget()

    def on_real_strategy(self, given: DataFrame, pair: str, gaps: Sequence[Gap]) -> DataFrame:
        """Run the feature methods of the strategy itself, on the frame that it has handed over."""
        return self._feature_frame(self._strategy, given, pair, gaps)

    def _run(
        self, strategy_copy: Any, candles: DataFrame, pair: str, gaps: Sequence[Gap]
    ) -> PairFeatures:
        """Make a pair's features on a copy, and give the strategy what the copy has assigned."""
        strategy_copy.freqai = Overlay(self._strategy.freqai, start=_stop_at_start)
        untouched = dict(vars(strategy_copy))
        try:
            given = _handed_frame(strategy_copy, candles, pair)
            before_features = dict(vars(strategy_copy))
            frame = self._feature_frame(strategy_copy, given, pair, gaps)
            self._assigned_names.update(_assigned_since(before_features, strategy_copy))
        finally:
            vars(self._strategy).update(_assigned_since(untouched, strategy_copy))
        assigned = Assignments(dict(vars(self._strategy)), self._assigned_names)
        return PairFeatures(given, frame, gaps, assigned)

    def _feature_frame(
        self, strategy: IStrategy, given: DataFrame, pair: str, gaps: Sequence[Gap]
    ) -> DataFrame:
        """Run the strategy's feature methods as FreqAI does, and check what each returns."""
        kitchen = FeatureKitchen(strategy.config, pair, self._correlated)
        frame = kitchen.use_strategy_to_populate_indicators(
            with_row_checks(strategy), prediction_dataframe=given, pair=pair
        )
        return without_stale(kitchen.remove_special_chars_from_feature_names(frame), gaps)


def columns_made(strategy: IStrategy, pair: str) -> frozenset[str]:
    """Return the column names of a pair's feature frame, or none if it cannot be made."""
    try:
        candles = strategy.dp.get_pair_dataframe(pair, strategy.timeframe)
        if candles.empty:
            return frozenset()
        maker = FeatureMaker(with_provider(strategy))
        return frozenset(maker.from_candles(candles, pair, ()).frame.columns)
    except Exception:  # that pair's own turn will show it
        return frozenset()


class _StartReached(BaseException):
    """The end of a copy's `populate_indicators`. No `except Exception` of a user's may catch it."""


def _stop_at_start(dataframe: DataFrame, *_: Any, **__: Any) -> NoReturn:
    """Stand in for `freqai.start`, and never return.

    Nothing is predicted yet. The code after that call would store false predictions, in places that
    the copy shares with the running strategy.
    """
    raise _StartReached(dataframe)


def _handed_frame(strategy_copy: IStrategy, candles: DataFrame, pair: str) -> DataFrame:
    """Run a copy whose `freqai.start` is `_stop_at_start`, and return the frame that it passes."""
    dates = row_dates(candles)
    try:
        strategy_copy.advise_indicators(candles, {"pair": pair})
    except _StartReached as reached:
        (given,) = reached.args
    else:
        raise never_started(strategy_copy, pair)
    check_indicators(strategy_copy, pair, dates, given)
    check_handed(strategy_copy, pair, given)
    return given


def _assigned_since(earlier: dict[str, Any], strategy: IStrategy) -> dict[str, Any]:
    """Return the strategy's attributes that are new, or other objects than in `earlier`."""
    return {
        name: value
        for name, value in vars(strategy).items()
        if name not in earlier or earlier[name] is not value
    }


class _HistoryProvider:
    """Serve a strategy the candles from a date on, cleaned as freqtrade's data provider would."""

    def __init__(
        self, strategy: IStrategy, read: CandleReader, start: datetime, correlated: Correlated
    ) -> None:
        self._strategy = strategy
        self._read = read
        self._start = start
        self._correlated = correlated
        self._series = cache(self._cleaned)

    def candles(
        self, pair: str, timeframe: str | None = None, candle_type: str = "", copy: bool = True
    ) -> DataFrame:
        """Return a copy of one series. The arguments are those of `dp.ohlcv`."""
        config = self._strategy.config
        kind = CandleType.from_string(candle_type) if candle_type else config["candle_type_def"]
        if kind == CandleType.FUNDING_RATE:
            timeframe = self._strategy.dp.get_funding_rate_timeframe()
        return self._series(pair, str(timeframe or config["timeframe"]), kind).copy()

    def forget(self) -> None:
        """Free the candles now, since a reference cycle keeps this object until a collection."""
        self._series.cache_clear()

    def _cleaned(self, pair: str, timeframe: str, kind: CandleType) -> DataFrame:
        config = self._strategy.config
        parameters = config["freqai"]["feature_parameters"]
        # Every timeframe warms up for as many of its own candles as in freqtrade's backtester.
        warm_up = max(config["startup_candle_count"], *parameters["indicator_periods_candles"])
        since = self._start - timedelta(seconds=warm_up * seconds_of(timeframe))
        candles = self._read(pair, timeframe, kind, since)
        if candles.empty:
            return candles
        clean = partial(
            clean_ohlcv_dataframe,
            candles,
            timeframe,
            pair,
            fill_missing=True,
            drop_incomplete=False,
            candle_type=kind,
        )
        if pair not in parameters["include_corr_pairlist"]:
            return clean()
        return self._correlated.made_of((pair, timeframe, kind), [candles], clean)
