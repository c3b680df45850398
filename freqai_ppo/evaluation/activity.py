"""What a bot says of itself. `storage/bot_status.py` says how it is stored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from freqai_ppo.agent.reasons import Reason, Reasons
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
