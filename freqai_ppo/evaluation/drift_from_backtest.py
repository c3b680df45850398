"""Whether a bot is on course: its result against its backtest's, and its fills against opens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from freqai_ppo.evaluation.activity import Fill
from freqai_ppo.evaluation.alternatives import ungated
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Account, Wallet, account_of

LEAST_CANDLES = 30  # on which a backtest held a trade, for it to give a range
LEAST_FILLS = 10  # candles with an order, for a slippage to be advised


@dataclass(frozen=True)
class Course:
    profit: float  # with open trades at their worth
    trades: int
    expected: tuple[float, float] | None  # 95%, for as many candles with a trade open


@dataclass(frozen=True)
class Slippage:
    orders: int
    mean: float  # share of an order's value. Above zero, fills were worse than the open.
    margin: float | None  # half of its 95% interval. None while there are too few.


def courses(bot: TrackRecord, backtest: TrackRecord | None) -> dict[str, Course]:
    """As traded, and with no gate. The backtest's decisions are booked in the bot's wallet."""
    wallet, found = replace(bot.wallets[-1], since=0), {}
    for name, parts in (("as_traded", lambda track: track.stretches), ("no_gate", ungated)):
        if own := parts(bot):
            account = account_of(own, bot.wallets)
            before = _gains(parts(backtest), wallet) if backtest else np.zeros(0)
            expected = _range(before, int(np.count_nonzero(account.gains)))
            found[name] = Course(account.profit, len(account.trades), expected)
    return found


def slippage_of(fills: Sequence[Fill], bot: TrackRecord) -> Slippage | None:
    """Of the orders that followed a signal, against the open at which they are booked."""
    opens: dict[tuple[str, int], float] = {}
    for window in sorted(bot.windows, key=lambda window: window.start):
        keys = ((window.record.pair, time) for time in window.times.tolist())
        opens.update(zip(keys, window.prices.opens.tolist(), strict=True))
    step, by_candle = bot.windows[-1].step, defaultdict(list)
    for fill in fills:
        if fill.candle and (assumed := opens.get((fill.pair, fill.candle + step))):
            by_candle[fill.candle].append((fill.price / assumed - 1) * (1 if fill.buys else -1))
    if not (orders := sum(map(len, by_candle.values()))):
        return None
    mean, candles = sum(map(sum, by_candle.values())) / orders, len(by_candle)
    if candles < LEAST_FILLS:
        return Slippage(orders, mean, None)
    # Pairs move together, so the orders of one candle are one draw.
    error = np.linalg.norm([sum(own) - mean * len(own) for own in by_candle.values()]) / orders
    return Slippage(orders, mean, float(stats.t.isf(0.025, candles - 1) * error))


def _gains(parts: Sequence[Stretch], wallet: Wallet) -> NDArray:
    """On each candle with a trade open, at the wallet's starting stakes."""
    if not parts:
        return np.zeros(0)
    account: Account = account_of(parts, [wallet])
    grown = 1 if wallet.stake else (account.worth - account.gains) / account.balance
    return (account.gains / grown)[account.gains != 0].to_numpy()


def _range(gains: NDArray, candles: int) -> tuple[float, float] | None:
    """A prediction interval for the sum of so many more. The backtest's own mean is uncertain."""
    if len(gains) < LEAST_CANDLES or not candles:
        return None
    spread = gains.std(ddof=1) * math.sqrt(candles * (1 + candles / len(gains)))
    middle, margin = candles * gains.mean(), stats.t.isf(0.025, len(gains) - 1) * spread
    return float(middle - margin), float(middle + margin)
