"""The first candles of each pair, which freqtrade's backtester drops before it trades."""

from datetime import timedelta

import pandas as pd
from freqtrade.configuration import TimeRange
from freqtrade.strategy import IStrategy

from freqai_ppo.errors import UserError, logger
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.text import moment

Frames = dict[str, pd.DataFrame]  # by pair


def check_trimming(candles: Frames, strategy: IStrategy) -> None:
    """Refuse a backtest with no candle left, which freqtrade finds only after the training."""
    days = strategy.config["freqai"]["train_period_days"]
    dropped = dropped_candles(strategy)
    advice = (
        f"freqtrade drops each pair's first {dropped:,} candles, for train_period_days ({days}) "
        "and the warm-up. Download earlier ones, or lower train_period_days: "
        "rl_config.history_days trains on more history at no such cost."
    )
    firsts = [frame["date"].iat[dropped] for frame in candles.values() if len(frame) > dropped]
    if not firsts:
        raise UserError(f"No candle would be left to trade. {advice}")
    asked = TimeRange.parse_timerange(strategy.config.get("timerange")).startdt
    if asked and min(firsts) > asked + timedelta(days=1):
        logger.warning("Trading begins only on %s: %s", moment(min(firsts)), advice)


def first_signals(candles: Frames, strategy: IStrategy, *, shared: bool) -> dict[str, int]:
    """Return, by pair, the Unix time of the first candle that the backtester keeps."""
    paddings = _paddings(candles, strategy) if shared else {}
    step = seconds_of(strategy.timeframe)
    firsts = {}
    for pair, frame in candles.items():
        lost_candles = dropped_candles(strategy) - paddings.get(pair, 0)
        firsts[pair] = int(frame["date"].iat[0].timestamp()) + step * lost_candles
    return firsts


def padded(frames: Frames, strategy: IStrategy) -> Frames:
    """Put idle rows in front of each pair that is listed late, for the backtester to drop.

    A shared agent can trade such a pair at once, and would else wait for `train_period_days`.
    """
    step = seconds_of(strategy.timeframe)
    result = dict(frames)
    for pair, count in _paddings(frames, strategy).items():
        if count:
            frame = frames[pair]
            rows = frame.iloc[[0] * count].assign(do_predict=0.0)
            rows["date"] -= pd.to_timedelta(range(count, 0, -1), "s") * step
            result[pair] = pd.concat([rows.astype(frame.dtypes), frame], ignore_index=True)
    return result


def dropped_candles(strategy: IStrategy) -> int:
    """Return how many of each pair's first candles the backtester drops."""
    freqai = strategy.config["freqai"]
    periods = freqai["feature_parameters"]["indicator_periods_candles"]
    warm_up = max(strategy.config["startup_candle_count"], *periods)
    training = freqai["train_period_days"] * DAY / seconds_of(strategy.timeframe)
    return int(warm_up + training)


def _paddings(frames: Frames, strategy: IStrategy) -> dict[str, int]:
    """Return, by pair, how many idle rows make up for its starting after the first pair."""
    step = pd.Timedelta(seconds=seconds_of(strategy.timeframe))
    starts = {pair: frame["date"].iat[0] for pair, frame in frames.items()}
    first = min(starts.values())
    dropped = dropped_candles(strategy)
    return {pair: min((start - first) // step, dropped) for pair, start in starts.items()}
