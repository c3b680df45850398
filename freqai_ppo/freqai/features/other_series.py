"""The other series that features are made from: correlated and informative pairs, timeframes."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import product

from freqtrade.constants import PairWithTimeframe
from freqtrade.exchange import timeframe_to_seconds
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.data.gaps import Gap, gaps_of
from freqai_ppo.data.window import TooEarlyError
from freqai_ppo.freqai.features.strategy_copy import with_provider
from freqai_ppo.freqai.market import TRADED
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.text import command_line, printable

LATE_CANDLE = 30  # seconds for which a bot waits for another series' candle
_EXPANDING = ("feature_engineering_expand_all", "feature_engineering_expand_basic")


class NoSeriesError(TooEarlyError):
    """A series that features are made from has no candles. A bot's training tries again later."""

    def __init__(self, pair: str, timeframe: str, traded_pair: str, since: datetime) -> None:
        self.pair = pair
        entry = "it off include_corr_pairlist"
        if pair == traded_pair:
            entry = f"{timeframe} off include_timeframes"
        super().__init__(
            f"{printable(pair)} has no {timeframe} candles for these dates, and features are made "
            f"from them. Take {entry}, or run: {download(pair, timeframe, since)}"
        )


def download(pair: str, timeframe: str, since: datetime, *more: str) -> str:
    """Return the command that downloads a series from a date on."""
    dates = ("--timerange", f"{since:%Y%m%d}-")
    return command_line(["freqtrade", "download-data", "-p", pair, "-t", timeframe, *dates, *more])


def series_of(pair: str, strategy: IStrategy) -> list[tuple[str, str]]:
    """List the pairs and timeframes that FreqAI merges into this pair's frame.

    A correlated pair is held to the same rule when it is itself traded.
    """
    if all(getattr(type(strategy), name) is getattr(IStrategy, name) for name in _EXPANDING):
        return []
    parameters = strategy.config["freqai"]["feature_parameters"]
    correlated = parameters["include_corr_pairlist"]
    return [
        (other, timeframe)
        for other in dict.fromkeys([pair, *correlated])
        for timeframe in parameters["include_timeframes"]
        if other in correlated or timeframe != strategy.timeframe
    ]


def lookback_of(strategy: IStrategy) -> int:
    """Return how many candles back a feature may look, by what the strategy and config declare."""
    parameters = strategy.config["freqai"]["feature_parameters"]
    warm_up = max(strategy.startup_candle_count, *parameters["indicator_periods_candles"])
    return warm_up + parameters.get("include_shifted_candles", 0)


def find_gaps(candles: DataFrame, pair: str, strategy: IStrategy) -> list[Gap]:
    """Find where a series that this pair's features are made from lacks candles."""
    frames = {(pair, strategy.timeframe): candles}
    step = seconds_of(strategy.timeframe)
    lookback = lookback_of(strategy)
    gaps = []
    for other, timeframe in series_of(pair, strategy):  # the pair's own come first
        if (other, timeframe) not in frames:
            frames[other, timeframe] = strategy.dp.get_pair_dataframe(other, timeframe)
        series = frames[other, timeframe]
        if series.empty:
            warm_up = timedelta(seconds=strategy.startup_candle_count * seconds_of(timeframe))
            raise NoSeriesError(other, timeframe, pair, candles["date"].iat[0] - warm_up)
        # A bot's frame of a longer timeframe reaches further back than its traded candles.
        witness = candles if other == pair else frames[pair, timeframe]
        gaps += gaps_of(candles, step, series, other, timeframe, lookback=lookback, witness=witness)
    return [*gaps, *_informative_gaps(candles, pair, strategy)]


def declared_series(strategy: IStrategy) -> list[PairWithTimeframe]:
    """Return the series of prices that a strategy declares, or none if it fails to say.

    A backtest never asks for them, so that code may never have run.
    """
    with suppress(Exception):
        return sorted(each for each in strategy.gather_informative_pairs() if each[2] in TRADED)
    return []


def _informative_gaps(candles: DataFrame, pair: str, strategy: IStrategy) -> Iterator[Gap]:
    """Find holes and early ends in the informative series that the strategy wants for this pair."""
    alone = with_provider(strategy, current_whitelist=lambda: [pair])
    parameters = strategy.config["freqai"]["feature_parameters"]
    pairs = [pair, *parameters["include_corr_pairlist"]]
    merged_by_freqai = product(
        pairs, parameters["include_timeframes"], [strategy.config["candle_type_def"]]
    )
    step = seconds_of(strategy.timeframe)
    for other, timeframe, kind in sorted(set(declared_series(alone)).difference(merged_by_freqai)):
        # freqtrade merges no shorter timeframe, and passes over a pair that is not listed.
        if timeframe_to_seconds(timeframe) < step or not strategy.dp.market(other):
            continue
        series = strategy.dp.get_pair_dataframe(other, timeframe, kind)
        if series.empty:
            continue
        for gap in gaps_of(candles, step, series, other, timeframe, lookback=lookback_of(strategy)):
            if math.isfinite(gap.start):  # before its first candle, its columns are NaN anyway
                yield replace(gap, is_informative=True)


def is_awaited(gaps: Sequence[Gap], candles: DataFrame, timeframe: str) -> bool:
    """Say whether a series lacks only a candle that has just closed, and may yet come."""
    last = candles["date"].iat[-1].timestamp()
    step = seconds_of(timeframe)
    patient = time.time() < last + step + min(LATE_CANDLE, step / 3)
    return patient and any(gap.start == last for gap in gaps)
