"""What is said of a running bot."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.activity import Decision, Fill, Status
from freqai_ppo.evaluation.drift_from_backtest import (
    LEAST_FILLS,
    Course,
    Slippage,
    courses,
    slippage_of,
)
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT
from freqai_ppo.report.gate_text import lost_sentence, state_sentence
from freqai_ppo.report.reason_text import SIDES, reason_lines
from freqai_ppo.report.result import mode_name
from freqai_ppo.text import Rows, block, columns, count, duration, money, printable, when, wrapped

_NAMES = {"as_traded": "as traded", "no_gate": "with no gate"}
_MOST_SLIPPAGE = 0.05  # that the setting takes


@dataclass(frozen=True)
class Standing:
    """Of a bot, at one moment."""

    name: str
    status: Status
    fills: Sequence[Fill]
    settled: TrackRecord  # what the gate is judged on
    track: TrackRecord | None  # up to the last candle. None before any agent has decided.
    backtest: TrackRecord | None
    other_setup: str  # what differs in that backtest
    now: float  # Unix time
    rehearsal: bool = False

    @cached_property
    def courses(self) -> dict[str, Course]:
        return courses(self.track, self.backtest) if self.track else {}

    @cached_property
    def slippage(self) -> Slippage | None:
        return slippage_of(self.fills, self.track) if self.track else None


def state_of(status: Status, now: float) -> str:
    """A kill leaves no word, so it shows only once a candle has been missed."""
    step = seconds_of(status.timeframe)
    if status.stopped:
        return "stopped"
    last = max((own.candle + step for own in status.decisions), default=status.written)
    return "silent" if now > last + step + max(step / 4, 120) else "running"


def status_text(bot: Standing) -> str:
    status, state = bot.status, state_of(bot.status, bot.now)
    kind = "REHEARSAL" if bot.rehearsal else mode_name(status.mode)
    ago = duration(max(bot.now - status.written, 0))
    health = {
        "running": f"It is running, and was last heard from {ago} ago.",
        "stopped": f"It was STOPPED on {when(status.written)}.",
        "silent": f"It has MISSED A CANDLE, and was last heard from {ago} ago. Read its log.",
    }[state]
    parts = [
        [health, *(line for each in _gate_sentences(bot) for line in wrapped(each))],
        _pair_lines(status),
        _result_lines(bot),
        wrapped(_fills_sentence(bot)),
    ]
    lines = [line for part in parts for line in ("", *part)][1:]
    return block(f"Status  {printable(bot.name)}  {kind}  {status.timeframe}", lines)


def status_json(bot: Standing) -> dict[str, Any]:
    status, gate, step = bot.status, bot.settled.gate, seconds_of(bot.status.timeframe)

    def pair(own: Decision) -> dict[str, Any]:
        return {
            "pair": own.pair,
            "candle": datetime.fromtimestamp(own.candle, UTC).isoformat(),
            "position": SIDES[own.position],
            "action": None if own.action is None else SIDES[own.action],
            "obstacle": own.obstacle or None,
            "reasons": [reason._asdict() for reason in own.reasons],
            "agent_age_hours": own.trained_until and (own.candle + step - own.trained_until) / 3600,
            "verdict": own.verdict,
        }

    opened = bool(gate.opened[-1]) and not bot.settled.lost
    return {
        "version": 1,
        "state": state_of(status, bot.now),
        "mode": "rehearsal" if bot.rehearsal else status.mode,
        "trade_when": status.trade_when,
        "gate": {"open": opened, "score": gate.scores[-1]} if status.trade_when == RECORD else None,
        "pairs": list(map(pair, status.decisions)),
        "result": {name: asdict(own) for name, own in bot.courses.items()},
        "backtest": bot.backtest and bot.backtest.label,
        "closed_profit_abs": sum(fill.profit or 0 for fill in bot.fills),
        "fills": bot.slippage and asdict(bot.slippage),
        "slippage_to_set": _to_set(bot.slippage),
    }


def _gate_sentences(bot: Standing) -> list[str]:
    rule, settled = bot.status.trade_when, bot.settled
    if rule == "always":
        return ['There is no gate: trade_when is "always".']
    if rule != RECORD:
        return [f'Each agent\'s verdict decides whether it trades: trade_when is "{rule}".']
    if settled.lost:
        return [lost_sentence(settled)]
    return [state_sentence(settled.gate, settled.wallets[-1])]


def _pair_lines(status: Status) -> list[str]:
    if not status.decisions:
        return ["It is starting, and has not decided on a candle yet."]
    step = seconds_of(status.timeframe)
    rows: Rows = [("pair", "position", "agent's age", "verdict", "why")]
    for own in status.decisions:
        age = duration(own.candle + step - own.trained_until) if own.trained_until else ""
        first, *more = _why(own)
        rows.append(
            (own.pair, SIDES[own.position], age, (own.verdict or "").replace("_", " "), first)
        )
        rows += [("", "", "", "", line) for line in more]
    last = max(own.candle for own in status.decisions) + step
    every = status.retrain_hours
    retrains = (
        "are frozen" if every is None else f"retrain every {duration(max(3600 * every, step))}"
    )
    return [*columns(rows, "<<><<"), f"Decided at {when(last)} UTC. Agents {retrains}."]


def _why(own: Decision) -> list[str]:
    if own.action is None or (own.obstacle and own.action == FLAT):
        return textwrap.wrap(own.obstacle, 48) or [""]
    if own.obstacle:
        return [
            f"not allowed to trade; it would go {SIDES[own.action]}:",
            *reason_lines(own.reasons),
        ]
    if own.action != own.position:
        wish = f"the agent chose {SIDES[own.action]}, and freqtrade is not:"
        return [wish, *reason_lines(own.reasons)]
    return reason_lines(own.reasons)


def _result_lines(bot: Standing) -> list[str]:
    if not (bot.track and bot.courses):
        return ["There is no result yet."]
    wallet = bot.track.wallets[-1]

    def cash(amount: float) -> str:
        return money(amount, wallet.balance)

    since = when(min(int(window.fills[0]) for window in bot.track.windows))
    rows: Rows = [(f"since {since}", "trades", f"profit, {wallet.currency}", "expected, 95%", "")]
    for name, own in bot.courses.items():
        span = reading = ""
        if own.expected:
            (low, high), span = own.expected, " to ".join(map(cash, own.expected))
            reading = (
                "BELOW IT" if own.profit < low else "above it" if own.profit > high else "within it"
            )
        rows.append((_NAMES[name], str(own.trades), cash(own.profit), span, reading))
    closed = [fill.profit for fill in bot.fills if fill.profit is not None]
    notes = [
        "Those are at the candles' opens, with open trades at their worth. freqtrade has booked "
        f"{cash(sum(closed))} in {count(len(closed), 'closed trade')}."
    ]
    if not bot.backtest:
        notes.append("There is no backtest under this identifier to expect anything from.")
    elif any(own.expected for own in bot.courses.values()):
        notes.append(f"The range is from {bot.backtest.label}, for as many candles in a trade.")
        notes += [f"THAT BACKTEST HAD ANOTHER SETUP: {bot.other_setup}."] * bool(bot.other_setup)
    else:
        notes.append("A range needs a trade of the bot's, and some of the backtest's.")
    shown = rows[:2] if bot.status.trade_when == "always" else rows
    return [*columns(shown, "<>>><"), *wrapped(" ".join(notes))]


def _fills_sentence(bot: Standing) -> str:
    if not (found := bot.slippage):
        return "No order has followed a signal yet, so there are no fills to measure."
    cost = f"{abs(found.mean):.3%} {'better' if found.mean < 0 else 'worse'}"
    text = f"{count(found.orders, 'order')} filled {cost} than the assumed open"
    simulated = " A dry-run's fills are simulated, and real ones may be worse."
    simulated *= bot.status.mode != "live"
    if found.margin is None:
        return f"{text}. A slippage to set takes orders on {LEAST_FILLS} candles.{simulated}"
    advised, now = _to_set(found), bot.status.slippage
    advice = f'Set "slippage": {advised:.5f} in rl_config, which has {now:g}.'
    if abs(max(found.mean, 0) - now) <= max(found.margin, 5e-6):
        advice = f'That fits "slippage": {now:g}, as it is set.'
    return f"{text} (±{found.margin:.3%}). {advice}{simulated}"


def _to_set(found: Slippage | None) -> float | None:
    if not found or found.margin is None:
        return None
    return round(min(max(found.mean, 0), _MOST_SLIPPAGE), 5)
