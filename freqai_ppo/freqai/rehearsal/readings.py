"""The features and indicators on which a bot decided, and which of them a backtest has otherwise.

A bot holds some hundred candles, and none after the present. A backtest holds them all.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from freqtrade.constants import DEFAULT_DATAFRAME_COLUMNS
from freqtrade.enums import CandleType
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import DO_PREDICT, Predictions
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import feature_array
from freqai_ppo.data.schedule import times_of
from freqai_ppo.freqai.checks.signals import has_custom_signals, indicators_with
from freqai_ppo.freqai.checks.strategy import with_kept
from freqai_ppo.freqai.features.maker import FeatureMaker
from freqai_ppo.freqai.features.strategy_copy import with_provider
from freqai_ppo.freqai.market import stored_candles
from freqai_ppo.freqai.slots import SIGNAL_COLUMNS
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.replay.comparison import OddColumn

NOTICEABLE = 1e-3  # of a column's standard deviation. A smaller difference is rounding.
_NO_INDICATORS = {*DEFAULT_DATAFRAME_COLUMNS, *SIGNAL_COLUMNS, DO_PREDICT}
_MARKS = {"%", "&", "/"}  # in the name of a feature, a prediction, or FreqAI's copy of a column
Columns = dict[str, DataFrame]  # by pair, with a row for each candle's Unix time


class Readings:
    """Collects what a bot reads on each candle."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, dict[str, float]]] = defaultdict(dict)
        # By pair and candle, the features that the agent or a voter had any use for
        self.in_use: dict[tuple[str, int], frozenset[str]] = {}
        self._by_agent: dict[str, frozenset[str]] = {}  # the same, by fingerprint

    def note(self, strategy: Any, now: int) -> None:
        """Keep the readings of each pair whose agent was asked about the candle that ended now."""
        trader = strategy.freqai.bot.trader
        candle = now - seconds_of(strategy.timeframe)
        for pair, choice in trader.narrator.choices_on(candle).items() if trader else ():
            if not choice.agent or choice.rows is None:
                continue
            row = dict(zip(choice.agent.features, choice.rows[-1].tolist(), strict=True))
            if has_custom_signals(strategy):
                row |= _last_indicators(strategy, pair)
            self._rows[pair][candle] = row
            fingerprint = choice.agent.record.fingerprint
            if fingerprint not in self._by_agent:
                self._by_agent[fingerprint] = _in_use(choice.agent, strategy.freqai.loop.features)
            self.in_use[pair, candle] = self._by_agent[fingerprint]

    def frames(self) -> Columns:
        """Return all that was noted."""
        return {pair: DataFrame.from_dict(rows, "index") for pair, rows in self._rows.items()}


class _Difference(NamedTuple):
    """One candle on which a pair's column differs."""

    pair: str
    column: str
    candle: int
    spread: float  # the column's standard deviation


class ColumnFinder:
    """Makes a backtest's columns again, to find those that the bot had otherwise, and why."""

    def __init__(self, strategy: Any, start: datetime, end: int) -> None:
        """`start` is where the backtest's history begins, and `end` its last Unix time."""
        self._strategy = strategy
        self._loop = strategy.freqai.loop
        self._start = start
        self._end = end
        self._step = seconds_of(strategy.timeframe)
        self._stored = cache(partial(stored_candles, strategy))
        self._last_row = cache(self._row_on)

    def odd_columns(self, readings: Columns) -> list[OddColumn]:
        """Return what differs, largest first. All periods and pairs of a feature count as one."""
        sizes: dict[tuple[str, bool], dict[tuple[str, int], float]] = defaultdict(dict)
        firsts: dict[tuple[str, bool], _Difference] = {}
        for pair, seen in readings.items():
            whole = self._columns(pair, self._start, self._end + self._step)
            whole = whole.reindex(seen.index)
            for column in seen.columns.intersection(whole.columns):
                values = whole[column].to_numpy()
                spread = float(values[np.isfinite(values)].std()) if whole[column].count() else 0
                by_candle = _sizes(seen[column].to_numpy(), values, spread)
                key = self._name_of(pair, column)
                for candle, size in zip(seen.index.tolist(), by_candle.tolist(), strict=True):
                    if size:
                        sizes[key][pair, candle] = max(size, sizes[key].get((pair, candle), 0))
                        firsts.setdefault(key, _Difference(pair, column, candle, spread))

        columns = [OddColumn(*key, self._fault(firsts[key]), sizes[key]) for key in sizes]
        # An indicator may be made of the predictions, which are not made again here.
        columns = [each for each in columns if each.is_feature or each.fault != "column"]
        return sorted(columns, key=lambda column: -max(column.sizes.values()))

    def _fault(self, difference: _Difference) -> str:
        """Return why a column differs: take away the later candles, and then the earlier ones."""
        pair, column, candle, spread = difference
        closed = candle + self._step
        values = [
            self._last_row(pair, start, until, candle).get(column, np.nan)
            for start, until in (
                (self._start, self._end + self._step),
                (self._start, closed),
                (datetime.fromtimestamp(candle, UTC), closed),
            )
        ]
        by_future, by_history = _sizes(np.array(values[:-1]), np.array(values[1:]), spread)
        if by_future:
            return "future"
        return "history" if by_history else "column"

    def _name_of(self, pair: str, column: str) -> tuple[str, bool]:
        """Return the name that the log gives a column, and whether it is a feature."""
        if "%" not in column:
            return column, False
        (parsed,) = self._loop.features.columns(pair, (column,))
        return parsed.indicator, True

    def _row_on(self, pair: str, start: datetime, until: int, candle: int) -> Mapping[str, float]:
        return self._columns(pair, start, until).loc[candle].to_dict()

    def _columns(self, pair: str, start: datetime, until: int) -> DataFrame:
        """Make a pair's features and indicators, of the candles that have closed by `until`."""

        def read(name: str, timeframe: str, kind: CandleType, since: datetime) -> DataFrame:
            candles = self._stored(name, timeframe, kind)
            if candles.empty:
                return candles
            lasts = 0 if kind == CandleType.FUNDING_RATE else seconds_of(timeframe)
            last = datetime.fromtimestamp(until, UTC) - timedelta(seconds=lasts)
            return candles[candles["date"].between(since, last)]

        features = self._loop.features
        maker = FeatureMaker(with_provider(self._strategy))
        frame = maker.from_history(read, pair, start).frame
        names = features.names(pair, frame)
        values = feature_array(features.as_known(pair, frame), names, 1)
        columns = DataFrame(values, times_of(frame), names)
        if not has_custom_signals(self._strategy):
            return columns
        idle = Predictions.idle(len(frame), self._loop.settings.training.levels)
        predicted = with_kept(idle.added_to(frame), features.kept(pair, frame))
        # The strategy's code may need a prediction, or another pair's analysis.
        with suppress(Exception), maker.on_history(read, start) as strategy_copy:
            analysed = indicators_with(predicted, pair, strategy_copy)
            columns = columns.join(_indicators(analysed).set_axis(times_of(analysed)))
        return columns


def _in_use(agent: Agent, features: Features) -> frozenset[str]:
    """Return the features that can change an agent's decision, as the log names them."""
    columns = features.columns(agent.record.pair, agent.features)
    if agent.scaling.components is None:  # else each goes into every component
        voters = agent.vote.active if agent.vote else ()
        columns = [columns[place] for place in (*agent.policy.active(agent.conv_width), *voters)]
    return frozenset(column.indicator for column in columns)


def _last_indicators(strategy: Any, pair: str) -> dict[str, float]:
    """Return the indicators on the last candle that the bot has analysed of a pair."""
    frame, _ = strategy.dp.get_analyzed_dataframe(pair, strategy.timeframe)
    return _indicators(frame.tail(1)).iloc[0].to_dict() if len(frame) else {}


def _indicators(frame: DataFrame) -> DataFrame:
    """Return an analysed frame's columns of numbers that the strategy's own code has added."""
    names = [
        name
        for name in frame.select_dtypes(["number", "bool"])
        if isinstance(name, str) and name not in _NO_INDICATORS and _MARKS.isdisjoint(name)
    ]
    return frame[names].astype(float)


def _sizes(values: NDArray, others: NDArray, spread: float) -> NDArray:
    """Return each difference in standard deviations: 0 for rounding, infinite for a lone NaN."""
    is_same = np.isclose(values, others, rtol=1e-6, atol=NOTICEABLE * spread, equal_nan=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.abs(values - others) / spread
    return np.where(is_same, 0.0, np.nan_to_num(sizes, nan=np.inf, posinf=np.inf))
