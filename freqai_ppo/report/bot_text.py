"""The text of `status`, and of the features that decided a bot's trade."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from freqai_ppo.agent.reasons import Reason
from freqai_ppo.agent.vote import Ballot
from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.bot_activity import (
    LEAST_FILLS,
    BotResult,
    Decision,
    Fill,
    Slippage,
    Status,
    bot_results,
    slippage_of,
)
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT
from freqai_ppo.report.gate_text import lost_sentence, state_sentence
from freqai_ppo.report.result import NO_GATE, account_name, mode_name
from freqai_ppo.report.vote_text import ballot_text
from freqai_ppo.text import Rows, block, columns, count, duration, money, printable, when, wrapped

SIDES = ("flat", "long", "short")  # by position
NO_SIGNAL = "not by its agent's signal"


def reason_text(reason: Reason) -> str:
    """Say what a feature read, and how much of a decision is due to it."""
    reading = f"{reason.reading:,.0f}" if abs(reason.reading) >= 1000 else f"{reason.reading:.3g}"
    level = "high" if reason.high else "low"
    return f"{printable(reason.feature)} is {level} at {reading}: {reason.share:.0%} of the push"


def reason_lines(reasons: Sequence[Reason], ballots: Sequence[Ballot]) -> list[str]:
    """Return a line for each voter and each reason, or one that says that there is none."""
    lines = [reason_text(reason) for reason in reasons]
    if not ballots:
        return lines or ["no reading stands out"]
    agents, *others = map(ballot_text, ballots)
    return [agents, *(f"  {line}" for line in lines), *others]


def fill_text(fill: Fill, cause: str) -> str:
    """Say that a bot entered or left a trade, and why.

    `cause` is NO_SIGNAL, or why the agent may not trade, or empty.
    """
    verb = "entered" if fill.kind == "entry" else "left its"
    title = f"{printable(fill.pair)} {verb} {SIDES[fill.side]} at {fill.price:.8g}"
    if not fill.candle:
        cause = cause or "on a decision that is no longer at hand"
        return f"{title}, {cause} ({printable(fill.tag) or 'no tag'})."
    if cause:
        return f"{title}, as {cause}"
    return block(f"{title}. Why:", reason_lines(fill.reasons, fill.ballots))


_MOST_SLIPPAGE = 0.05  # that the setting takes
_SLIPPAGE_DIGITS = 5  # to which one is advised
_LEAST_PATIENCE = 120  # seconds that a bot may take over a candle before it counts as missed


@dataclass(frozen=True)
class Standing:
    """All that is known of a bot at one moment."""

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
    def results(self) -> dict[str, BotResult]:
        """Its result as traded and with no gate, each beside its backtest's range."""
        return bot_results(self.track, self.backtest) if self.track else {}

    @cached_property
    def closed_profits(self) -> list[float]:
        """The profit of each closed trade: by its database or, until that is read, by its fills."""
        trades = self.track.booked if self.track else None
        profits = (each.profit for each in (self.fills if trades is None else trades))
        return [profit for profit in profits if profit is not None]

    @cached_property
    def slippage(self) -> Slippage | None:
        """Its fills against the opens that the ledger assumes, once an order followed a signal."""
        return slippage_of(self.fills, self.track) if self.track else None


def state_of(status: Status, now: float) -> str:
    """Return whether a bot is "running", "stopped" or "silent".

    A kill leaves no word, so it shows only once a candle has been missed.
    """
    if status.stopped:
        return "stopped"
    step = seconds_of(status.timeframe)
    decided = max((decision.candle + step for decision in status.decisions), default=status.written)
    patience = max(step / 4, _LEAST_PATIENCE)
    return "silent" if now > decided + step + patience else "running"


def status_text(bot: Standing) -> str:
    """Return what `freqai-ppo status` prints: the bot's health, gate, pairs, result and fills."""
    status = bot.status
    lines = [_health_sentence(bot), *wrapped(_gate_sentence(bot))]
    lines += ["", *_pair_lines(status)]
    lines += ["", *_result_lines(bot)]
    lines += ["", *wrapped(_fills_sentence(bot))]
    mode = "REHEARSAL" if bot.rehearsal else mode_name(status.mode)
    return block(f"Status  {printable(bot.name)}  {mode}  {status.timeframe}", lines)


def status_json(bot: Standing) -> dict[str, Any]:
    """Return what `freqai-ppo status --format json` prints."""
    status = bot.status
    step = seconds_of(status.timeframe)
    gate = None
    if status.trade_when == RECORD:
        is_open = bool(bot.settled.gate.opened[-1]) and not bot.settled.lost
        gate = {"open": is_open, "score": bot.settled.gate.scores[-1]}
    return {
        "version": 1,
        "state": state_of(status, bot.now),
        "mode": "rehearsal" if bot.rehearsal else status.mode,
        "trade_when": status.trade_when,
        "gate": gate,
        "pairs": [_decision_json(decision, step) for decision in status.decisions],
        "result": {name: asdict(result) for name, result in bot.results.items()},
        "backtest": bot.backtest.label if bot.backtest else None,
        "closed_profit_abs": sum(bot.closed_profits),
        "fills": asdict(bot.slippage) if bot.slippage else None,
        "slippage_to_set": _slippage_to_set(bot.slippage),
    }


def _decision_json(decision: Decision, step: int) -> dict[str, Any]:
    age = _agent_age(decision, step)
    return {
        "pair": decision.pair,
        "candle": datetime.fromtimestamp(decision.candle, UTC).isoformat(),
        "position": SIDES[decision.position],
        "action": None if decision.action is None else SIDES[decision.action],
        "obstacle": decision.obstacle or None,
        "reasons": [reason._asdict() for reason in decision.reasons],
        "votes": [ballot._asdict() for ballot in decision.ballots],
        "agent_age_hours": None if age is None else age / 3600,
        "verdict": decision.verdict,
    }


def _agent_age(decision: Decision, step: int) -> int | None:
    """Return the seconds from the end of the agent's training to this decision, if it has one."""
    return decision.candle + step - decision.trained_until if decision.trained_until else None


def _health_sentence(bot: Standing) -> str:
    written = bot.status.written
    ago = duration(max(bot.now - written, 0))
    return {
        "running": f"It is running, and was last heard from {ago} ago.",
        "stopped": f"It was STOPPED on {when(written)}.",
        "silent": f"It has MISSED A CANDLE, and was last heard from {ago} ago. Read its log.",
    }[state_of(bot.status, bot.now)]


def _gate_sentence(bot: Standing) -> str:
    rule = bot.status.trade_when
    if rule == "always":
        return 'There is no gate: trade_when is "always".'
    if rule != RECORD:
        return f'Each agent\'s verdict decides whether it trades: trade_when is "{rule}".'
    if bot.settled.lost:
        return lost_sentence(bot.settled)
    return state_sentence(bot.settled.gate, bot.settled.wallets[-1])


def _pair_lines(status: Status) -> list[str]:
    """Return a table of each pair's position and the reasons for it."""
    if not status.decisions:
        return ["It is starting, and has not decided on a candle yet."]
    step = seconds_of(status.timeframe)
    rows: Rows = [("pair", "position", "agent's age", "verdict", "why")]
    for decision in status.decisions:
        seconds = _agent_age(decision, step)
        age = "" if seconds is None else duration(seconds)
        verdict = (decision.verdict or "").replace("_", " ")
        first, *more = _why_lines(decision)
        rows.append((decision.pair, SIDES[decision.position], age, verdict, first))
        rows += [("", "", "", "", line) for line in more]

    decided = max(decision.candle for decision in status.decisions) + step
    if status.retrain_hours is None:
        schedule = "are frozen"
    else:
        schedule = f"retrain every {duration(max(3600 * status.retrain_hours, step))}"
    return [*columns(rows, "<<><<"), f"Decided at {when(decided)} UTC. Agents {schedule}."]


def _why_lines(decision: Decision) -> list[str]:
    """Return at least one line on why a pair has its position."""
    if decision.action is None or (decision.obstacle and decision.action == FLAT):
        return textwrap.wrap(decision.obstacle, 48) or [""]
    side = SIDES[decision.action]
    reasons = reason_lines(decision.reasons, decision.ballots)
    if decision.obstacle:
        return [f"not allowed to trade; it would go {side}:", *reasons]
    if decision.action != decision.position:
        return [f"the agent chose {side}, and freqtrade is not:", *reasons]
    return reasons


def _result_lines(bot: Standing) -> list[str]:
    """Return a table of the bot's profit against its backtest's range, with notes on both."""
    if not (bot.track and bot.results):
        return ["There is no result yet."]
    wallet = bot.track.wallets[-1]
    cash = partial(money, balance=wallet.balance)
    since = when(min(int(window.fills[0]) for window in bot.track.windows))
    rows: Rows = [(f"since {since}", "trades", f"profit, {wallet.currency}", "expected, 95%", "")]
    names = {"as_traded": account_name(bot.track), "no_gate": f"on paper, {NO_GATE}"}
    for name, result in bot.results.items():
        expected = " to ".join(map(cash, result.expected or ()))
        profit = cash(result.profit)
        rows.append((names[name], str(result.trades), profit, expected, _place(result)))
    if bot.status.trade_when == "always":  # with no gate, the second row repeats the first
        rows = rows[:2]

    closed = bot.closed_profits
    notes = (
        "Open trades count at the last close. freqtrade has booked "
        f"{cash(sum(closed))} in {count(len(closed), 'closed trade')}. {_range_sentence(bot)}"
    )
    return [*columns(rows, "<>>><"), *wrapped(notes)]


def _place(result: BotResult) -> str:
    """Say where the profit lies against the expected range, if there is one."""
    if not result.expected:
        return ""
    low, high = result.expected
    if result.profit < low:
        return "BELOW IT"
    return "above it" if result.profit > high else "within it"


def _range_sentence(bot: Standing) -> str:
    """Say where the expected range comes from, or why there is none."""
    if not bot.backtest:
        return "There is no backtest under this identifier to expect anything from."
    if not any(result.expected for result in bot.results.values()):
        return "A range needs a trade of the bot's, and some of the backtest's."
    source = f"The range is from {bot.backtest.label}, for as many candles in a trade."
    if bot.other_setup:
        return f"{source} THAT BACKTEST HAD ANOTHER SETUP: {bot.other_setup}."
    return source


def _fills_sentence(bot: Standing) -> str:
    """Say how much slippage the bot's orders had, and what to set for it."""
    slippage = bot.slippage
    if not slippage:
        return "No order has followed a signal yet, so there are no fills to measure."
    cost = f"{abs(slippage.mean):.3%} {'better' if slippage.mean < 0 else 'worse'}"
    text = f"{count(slippage.orders, 'order')} filled {cost} than the assumed open"
    if slippage.margin is None:
        text += f". A slippage to set takes orders on {LEAST_FILLS} candles."
    else:
        text += f" (±{slippage.margin:.3%})."
        setting = bot.status.slippage
        tolerance = max(slippage.margin, 10**-_SLIPPAGE_DIGITS / 2)
        if abs(max(slippage.mean, 0) - setting) <= tolerance:
            text += f' That fits "slippage": {setting:g}, as it is set.'
        else:
            advised = f"{_slippage_to_set(slippage):.{_SLIPPAGE_DIGITS}f}"
            text += f' Set "slippage": {advised} in rl_config, which has {setting:g}.'
    if bot.status.mode != "live":
        text += " A dry-run's fills are simulated, and real ones may be worse."
    return text


def _slippage_to_set(slippage: Slippage | None) -> float | None:
    """Return the value for `rl_config.slippage`, or None while there are too few fills."""
    if not slippage or slippage.margin is None:
        return None
    return round(min(max(slippage.mean, 0), _MOST_SLIPPAGE), _SLIPPAGE_DIGITS)
