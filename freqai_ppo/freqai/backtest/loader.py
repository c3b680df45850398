"""A backtest's splits and panels, and the candles that freqtrade will trim from them."""

from datetime import datetime, timedelta
from functools import cache, partial

import pandas as pd
from freqtrade.configuration import TimeRange
from freqtrade.enums import CandleType
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import PairData, refuse_huge
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.features.correlated import Correlated
from freqai_ppo.freqai.features.frame import (
    Featured,
    check_size,
    feature_frame,
    frame_since,
    until_freqai,
)
from freqai_ppo.freqai.features.other_series import find_gaps
from freqai_ppo.freqai.features.strategy_copy import with_provider
from freqai_ppo.freqai.market import funding_series, spec_of, stored_candles, stored_payments
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.text import moment
from freqai_ppo.walkforward.loop import WalkForward

HELD_VALUES = 40_000_000  # candles times columns, of the pairs that wait for their turn to train
Loaded = tuple[DataFrame, PairData]  # a pair's feature frame, and its arrays


def splits_of(dk: FreqaiDataKitchen, settings: Settings) -> list[Split]:
    ranges = dk.backtesting_timeranges
    return [
        Split(settings.window_start(r.startdt), r.startdt, r.stopdt, f"window {n}/{len(ranges)}")
        for n, r in enumerate(ranges, 1)
    ]


class Loader:
    """For one analysis of a backtest's pairs."""

    def __init__(self, strategy: IStrategy, loop: WalkForward) -> None:
        self._strategy, self._loop, self._config = strategy, loop, loop.settings.training
        self._handed, self._stored = Correlated(), Correlated()  # by where the candles come from
        # The pairs whose frames are as they were before, once FreqAI has dropped the features
        self.bare: set[str] = set()
        self._held: dict[str, Loaded] = {}  # by pair, from `load_ahead`
        # Feature methods that set attributes must run on the strategy itself, in the pair's turn.
        self._stateful = False

    def load_ahead(self, data: dict[str, DataFrame]) -> None:
        """Make every pair's rows now, so that a fault in the last is not found after a training.

        Those that are too many to hold are made again in their turn.
        """
        splits = splits_of(FreqaiDataKitchen(self._strategy.config), self._loop.settings)
        values = 0
        for pair, candles in data.items():
            loaded = self.for_training(pair, candles, splits)
            values += loaded[0].size if loaded else 0
            if loaded and values <= HELD_VALUES and not self._stateful:
                self._held[pair] = loaded

    def for_training(self, pair: str, candles: DataFrame, splits: list[Split]) -> Loaded | None:
        """Make the rows that a pair's own agents get, from the candles that freqtrade loaded."""
        if self._config.history_days:
            return self.history(pair, splits)
        copy = with_provider(self._strategy)
        given = until_freqai(candles.copy(), pair, copy)
        before = dict(vars(copy))
        loaded = self._featured(given, FreqaiDataKitchen(copy.config, False, pair), copy)
        self._stateful |= any(before.get(name) is not value for name, value in vars(copy).items())
        return loaded

    def pair(self, candles: DataFrame, dk: FreqaiDataKitchen) -> Loaded:
        """Make a pair's rows from the frame that the strategy hands to FreqAI."""
        if dk.pair in self._held and not self._config.history_days:
            return self._held.pop(dk.pair)
        return self._featured(candles, dk, self._strategy)

    def _featured(self, candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy) -> Loaded:
        config = self._config
        check_size(candles, dk.pair, strategy)
        gaps = find_gaps(candles, dk.pair, strategy)
        frame = feature_frame(candles, dk, strategy, gaps, self._handed)
        whole = not (config.shared or config.history_days)  # else its panel is loaded anew
        since = splits_of(dk, self._loop.settings)[0].start if whole else None
        return frame, self._data(Featured(candles, frame, gaps), dk, since)

    def panel(self, own: PairData, splits: list[Split]) -> Panel:
        """What this pair's agent learns from: its own rows, or more pairs or history."""
        config, whitelist = self._config, self._strategy.dp.current_whitelist()
        if not (config.shared or config.history_days):
            return Panel(own)
        pairs, rows = [], 0
        for pair in dict.fromkeys([own.spec.pair, *whitelist * config.shared]):
            if found := self.history(pair, splits):
                pairs.append(data := found[1])
                refuse_huge(rows := rows + len(data.dates), len(data.names), "The whitelist")
        return Panel(*pairs, shared=config.shared)

    def history(self, pair: str, splits: list[Split]) -> Loaded | None:
        """Make a pair's rows from the stored candles, if there are any for these splits."""
        if pair in self._held:
            return self._held.pop(pair)
        strategy, start = self._strategy, splits[0].start
        stored = cache(partial(stored_candles, strategy))

        def candles(pair: str, timeframe: str, kind: CandleType, since: datetime) -> DataFrame:
            found = stored(pair, timeframe, kind)
            return found[found["date"].between(since, splits[-1].until)] if len(found) else found

        if candles(pair, strategy.timeframe, strategy.config["candle_type_def"], start).empty:
            return None
        dk = FreqaiDataKitchen(strategy.config, False, pair)
        found = frame_since(start, candles, dk, strategy, self._stored)
        stored.cache_clear()
        return found.frame, self._data(found, dk, start)

    def _data(self, featured: Featured, dk: FreqaiDataKitchen, since: datetime | None) -> PairData:
        """What it lacks is noted from `since` on."""
        (given, frame, gaps), pair = featured, dk.pair
        strategy, loop = self._strategy, self._loop
        spec, paid = spec_of(pair, strategy, loop.settings), stored_payments(pair, strategy)
        if since and funding_series(strategy):
            loop.lacks.funding(pair, paid, max(since, frame["date"].iat[0]), frame["date"].iat[-1])
        data = loop.pair_data(frame, spec, paid, gaps)
        if since:
            loop.lacks.gaps(data, since)
        before, after = map(dk.remove_features_from_df, (given, frame))
        if before.equals(after) and loop.features.kept(pair, frame).empty:
            self.bare.add(pair)
        return data


def trimmed(strategy: IStrategy) -> int:
    """How many of each pair's first candles the backtester drops before it trades."""
    config, freqai = strategy.config, strategy.config["freqai"]
    periods = freqai["feature_parameters"]["indicator_periods_candles"]
    training = freqai["train_period_days"] * 86400 / seconds_of(strategy.timeframe)
    return int(max(config["startup_candle_count"], *periods) + training)


def check_trimming(data: dict[str, DataFrame], strategy: IStrategy) -> None:
    """freqtrade finds that nothing is left only once every window has trained."""
    days, dropped = strategy.config["freqai"]["train_period_days"], trimmed(strategy)
    advice = (
        f"freqtrade drops each pair's first {dropped:,} candles, for train_period_days ({days}) "
        "and the warm-up. Download earlier ones, or lower train_period_days: "
        "rl_config.history_days trains on more history at no such cost."
    )
    firsts = [frame["date"].iat[dropped] for frame in data.values() if len(frame) > dropped]
    if not firsts:
        raise UserError(f"No candle would be left to trade. {advice}")
    asked = TimeRange.parse_timerange(strategy.config.get("timerange")).startdt
    if asked and min(firsts) > asked + timedelta(days=1):
        logger.warning("Trading begins only on %s: %s", moment(min(firsts)), advice)


def first_signals(
    data: dict[str, DataFrame], strategy: IStrategy, *, shared: bool
) -> dict[str, int]:
    """By pair, the Unix time of the first candle that the backtester keeps."""
    dropped, paddings = trimmed(strategy), _paddings(data, strategy)
    step = seconds_of(strategy.timeframe)
    return {
        pair: int(frame["date"].iat[0].timestamp()) + step * (dropped - shared * paddings[pair])
        for pair, frame in data.items()
    }


def padded(frames: dict[str, DataFrame], strategy: IStrategy) -> dict[str, DataFrame]:
    """A pair that is listed late gets idle rows in front, for the backtester to drop.

    A shared agent can trade it at once, and would else wait for train_period_days.
    """

    def pad(frame: DataFrame, late: int) -> DataFrame:
        rows = frame.iloc[[0] * late].assign(do_predict=0.0)
        rows["date"] -= pd.to_timedelta(range(late, 0, -1), "s") * seconds_of(strategy.timeframe)
        return pd.concat([rows.astype(frame.dtypes), frame], ignore_index=True) if late else frame

    return {pair: pad(frames[pair], late) for pair, late in _paddings(frames, strategy).items()}


def _paddings(frames: dict[str, DataFrame], strategy: IStrategy) -> dict[str, int]:
    step = pd.Timedelta(seconds=seconds_of(strategy.timeframe))
    starts = {pair: frame["date"].iat[0] for pair, frame in frames.items()}
    first = min(starts.values())
    return {pair: min((own - first) // step, trimmed(strategy)) for pair, own in starts.items()}
