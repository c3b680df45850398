"""A bot's decisions and fills, and how far its results have drifted from its backtest's."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from freqai_ppo.agent.reasons import Reason, Reasons
from freqai_ppo.agent.vote import Ballot
from freqai_ppo.evaluation.account import Account, account_of
from freqai_ppo.evaluation.performance import ungated
from freqai_ppo.evaluation.track_record import TrackRecord


@dataclass(frozen=True)
class Decision:
    """What a bot last decided for one pair, and why."""

    pair: str
    candle: int  # Unix time of the one that it was made on
    position: int  # flat, long or short: freqtrade's, now
    held: int  # the same, when it decided
    action: int | None  # the agent's side, allowed or not. None without a prediction.
    obstacle: str  # why it may not trade, if it may not
    trained_until: int | None  # Unix time
    verdict: str | None
    reasons: Sequence[Reason] = ()
    ballots: Sequence[Ballot] = ()  # if there are voters


@dataclass(frozen=True)
class Status:
    """A bot's main settings and latest decisions, as it last wrote them."""

    mode: str  # dry_run or live
    timeframe: str
    trade_when: str
    retrain_hours: float | None  # None for a frozen agent
    slippage: float
    written: int  # Unix time
    stopped: bool
    decisions: Sequence[Decision]


@dataclass(frozen=True)
class Fill:
    """One of a bot's orders that was filled."""

    pair: str
    order: str  # freqtrade's id
    time: int  # Unix time at which it was placed
    side: int  # of its trade: long or short
    buys: bool
    price: float
    kind: str  # entry, exit, or resize
    tag: str  # freqtrade's entry tag or exit reason
    profit: float | None = None  # of the trade that it closed
    # If it followed a signal: the candle of that, the position before, and the agent's reasons
    candle: int | None = None
    held: int = 0
    reasons: Sequence[Reason] = ()
    mode: str = ""  # dry_run or live
    ballots: Sequence[Ballot] = ()  # on that candle, if there are voters


def with_reasons(track: TrackRecord, fills: Sequence[Fill]) -> TrackRecord:
    """Return a bot's track record with its fills' reasons, all on each pair's first window."""
    decisions = defaultdict(list)
    for fill in fills:
        if fill.candle:
            decisions[fill.pair].append((fill.candle, fill.held, fill.reasons))
    reasons = {pair: Reasons.listing(entries) for pair, entries in decisions.items()}
    windows = [
        replace(window, reasons=reasons.pop(window.record.pair, None)) for window in track.windows
    ]
    return replace(track, windows=windows)


LEAST_CANDLES = 30  # on which a backtest held a trade, for it to give a range
LEAST_FILLS = 10  # candles with an order, for a slippage to be advised


@dataclass(frozen=True)
class BotResult:
    """A bot's profit so far, and the range that its backtest led one to expect."""

    profit: float  # with open trades at their worth
    trades: int
    expected: tuple[float, float] | None  # 95%, for as many candles with a trade open


@dataclass(frozen=True)
class Slippage:
    """How much worse than the next candle's open a bot's orders were filled."""

    orders: int
    mean: float  # share of an order's value. Above zero, fills were worse than the open.
    margin: float | None  # half of its 95% interval. None while there are too few.


def bot_results(bot: TrackRecord, backtest: TrackRecord | None) -> dict[str, BotResult]:
    """Return a bot's result "as_traded" and with "no_gate", each beside its backtest's range.

    The backtest's gains are scaled to the bot's stake.
    """
    stake = bot.wallets[-1].usual_stake
    expectations = _accounts(backtest) if backtest else {}
    results = {}
    for name, account in _accounts(bot).items():
        expected = None
        if backtest and name in expectations:
            gains = stake * _gains_in_trades(expectations[name], backtest)
            expected = _prediction_interval(gains, int(np.count_nonzero(account.gains)))
        results[name] = BotResult(account.profit, len(account.trades), expected)
    return results


def _accounts(track: TrackRecord) -> dict[str, Account]:
    if not track.account:
        return {}
    return {"as_traded": track.account, "no_gate": account_of(ungated(track), track.wallets)}


def slippage_of(fills: Sequence[Fill], bot: TrackRecord) -> Slippage | None:
    """Measure the orders that followed a signal against the open at which they are booked.

    Return None if there is no such order.
    """
    opens: dict[tuple[str, int], float] = {}  # by pair and Unix time
    for window in sorted(bot.windows, key=lambda window: window.start):
        keys = ((window.record.pair, time) for time in window.times.tolist())
        opens.update(zip(keys, window.prices.opens.tolist(), strict=True))

    step = bot.windows[-1].step
    losses = defaultdict(list)  # by candle, for each of its orders
    for fill in fills:
        assumed = opens.get((fill.pair, fill.candle + step)) if fill.candle else None
        if assumed:
            above = fill.price / assumed - 1
            losses[fill.candle].append(above if fill.buys else -above)
    if not losses:
        return None

    orders = sum(map(len, losses.values()))
    mean = sum(map(sum, losses.values())) / orders
    if len(losses) < LEAST_FILLS:
        return Slippage(orders, mean, None)
    # Pairs move together, so the orders of one candle are one draw.
    residuals = [sum(values) - mean * len(values) for values in losses.values()]
    error = np.linalg.norm(residuals) / orders
    return Slippage(orders, mean, float(stats.t.isf(0.025, len(losses) - 1) * error))


def _gains_in_trades(account: Account, track: TrackRecord) -> NDArray:
    """Return the gain on each candle with a trade open, in its wallet's usual stakes."""
    wallet = track.wallets[0]
    growth = 1 if wallet.stake else (account.worth - account.gains) / account.balance
    return (account.gains / growth)[account.gains != 0].to_numpy() / wallet.usual_stake


def _prediction_interval(gains: NDArray, candles: int) -> tuple[float, float] | None:
    """Return the 95% range of the sum of so many more such gains, or None if too few are known."""
    if len(gains) < LEAST_CANDLES or not candles:
        return None
    # The second factor is there because the known gains' own mean is uncertain.
    spread = gains.std(ddof=1) * math.sqrt(candles * (1 + candles / len(gains)))
    middle = candles * gains.mean()
    margin = stats.t.isf(0.025, len(gains) - 1) * spread
    return float(middle - margin), float(middle + margin)
