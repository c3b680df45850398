"""What is said after a training."""

from collections.abc import Sequence

from freqai_ppo import text
from freqai_ppo.agent.record import PROMISING, Baseline, Importance, Record, Validation
from freqai_ppo.config.keys import RECORD
from freqai_ppo.importance.engine import by_evidence
from freqai_ppo.importance.pooled import USED
from freqai_ppo.report.ranking import push
from freqai_ppo.text import count, listed, moment, percent, printable, wrapped

RANKABLE, FEW_TRADES = 5, 30  # trades


def window_table(record: Record, trade_when: str, top: int, label: str) -> str:
    window, result = record.window, record.validation
    agents = sorted(agent.log_return for agent in record.agents)
    spread = f"   {len(agents)} agents {percent(agents[0])} to {percent(agents[-1])}"
    lines = [
        f"trained from {moment(window.start)}   validated from {moment(window.split)}   "
        f"trades from {moment(window.end)}",
        *wrapped(f"{verdict_sentence(result)} {permission(result, trade_when)}"),
        f"log return {percent(result.log_return)} after fees   luck alone {percent(result.luck)}   "
        f"buy and hold {percent(result.buy_and_hold)}{spread if len(agents) > 1 else ''}",
        f"{count(result.trades, 'trade')}, long {result.long:.0%} and short {result.short:.0%} of "
        f"the time. These rows can detect a Sharpe ratio from {result.detectable_sharpe:.1f}.",
        *["It then learned from these rows too. The figures are from before."] * record.refitted,
        "",
        *_ranking(record, top),
    ]
    if record.baseline:
        lines += ["", *baseline_lines(record, record.baseline)]
    return text.block(f"Feature importance  {printable(record.title)}  {label}".rstrip(), lines)


def window_line(record: Record, label: str) -> str:
    result = record.validation
    uses = f"; uses {listed(leading(record), 3)}" if leading(record) else ""
    other = f"; LightGBM {percent(record.baseline.log_return)}" if record.baseline else ""
    title = f"{printable(record.pair)} {label}: {result.verdict.replace('_', ' ')}"
    return f"{title}, {_brief_reason(result)}{other}{uses * (not result.stayed)}"


def _brief_reason(result: Validation) -> str:
    made, luck, p = percent(result.log_return), percent(result.luck), f"p {result.p_value:.2g}"
    if result.verdict != "no_edge":
        return f"as its {made} beats luck's {luck} ({p})"
    return {
        "stayed": f"as it learned nothing, and stayed {result.stayed}",
        "rode": f"as its {made} only rode the market ({percent(result.buy_and_hold)})",
        "narrow": f"as luck often matches its {made} ({p})",
        "behind": f"as its {made} is behind luck's {luck}",
    }[_failure(result)]


def message(record: Record, trade_when: str) -> str:
    """For Telegram, or a webhook."""
    result = record.validation
    return (
        f"{printable(record.title)} retrained. {verdict_sentence(result)} "
        f"{permission(result, trade_when)}\nValidation {percent(result.log_return)}, luck "
        f"{percent(result.luck)}. Top features: {listed(leading(record)) or 'none'}."
    )


def leading(record: Record) -> list[str]:
    """The three indicators that it relies on most."""
    entries = sorted(record.groups.get("indicator", []), key=lambda entry: -entry.reliance)
    return [entry.feature for entry in entries[:3] if entry.reliance >= USED]


def change_of_lead(before: Record, record: Record) -> str | None:
    old, new = leading(before), leading(record)
    if not old or not new or old[0] == new[0]:
        return None
    pair = printable(record.title)
    return f"{pair}: the leading feature changed from {listed(old[:1])} to {listed(new[:1])}."


def leak_warning(record: Record) -> str | None:
    if not record.has_leak_alarm:
        return None
    suspect = listed([entry.feature for entry in record.importance[:1]])
    return (
        f"{printable(record.title)}: this is too good to be true. The agent's position correlates "
        f"{record.validation.foresight:.2f} with the coming return. Check whether {suspect} "
        "holds a later candle, as by shift(-1) or a centred window."
    )


def verdict_sentence(result: Validation) -> str:
    if result.verdict == "edge":
        return f"EDGE: unlikely to be luck (p {result.p_value:.2g})."
    if result.verdict == "promising":
        return f"PROMISING: better than luck, not proven (p {result.p_value:.2g})."
    return (
        "NO EDGE: "
        + {
            "stayed": f"it learned nothing, and stayed {result.stayed}.",
            "rode": "what it learned only rode the market's direction.",
            "narrow": f"its lead is one that luck often has (p {result.p_value:.2g}).",
            "behind": "what it learned failed to beat luck.",
        }[_failure(result)]
    )


def _failure(result: Validation) -> str:
    """Why it has no edge."""
    luck = max(result.luck, 0)
    if result.stayed or result.log_return <= luck:
        return "stayed" if result.stayed else "behind"
    leaning = (result.long - result.short) * result.buy_and_hold
    return (
        "rode" if result.log_return - leaning <= luck or result.p_value <= PROMISING else "narrow"
    )


def permission(result: Validation, trade_when: str) -> str:
    if trade_when == RECORD:
        return "The track record decides whether it trades."
    if result.may_trade(trade_when):
        return "Trading is allowed."
    return f'Staying flat (trade_when is "{trade_when}").'


def baseline_lines(record: Record, baseline: Baseline) -> list[str]:
    theirs, ours = [name for name, gain in baseline.gains.items() if gain][:3], leading(record)
    sentence = (
        f"LightGBM on the same rows: {percent(baseline.log_return)} in "
        f"{count(baseline.trades, 'trade')}, the agent {percent(record.validation.log_return)} "
        f"(which was chosen on them). It leans on {listed(theirs) or 'nothing'}."
    )
    for who, own, other in (("LightGBM", theirs, ours), ("the agent", ours, theirs)):
        if only := [name for name in own if name not in other]:
            sentence += f" Only {who} leads with {listed(only)}."
    return wrapped(sentence)


def _ranking(record: Record, top: int) -> list[str]:
    entries, trades = record.groups.get("indicator", []), record.validation.trades
    used = [entry for entry in by_evidence(entries) if entry.reliance > 0]
    if not used:
        return ["No feature changes a decision, so there is nothing to rank."]
    if trades < RANKABLE and record.validation.verdict == "no_edge":
        uses = listed(leading(record)) or "nothing much"
        return wrapped(f"{count(trades, 'trade')} cannot rank features. The agent uses {uses}.")
    lines = text.columns(_rows(used[:top], len(record.agents)), "<><<<><")
    rest = []
    if len(used) > top:
        rest.append(f"{len(used) - top} more, under {max(e.reliance for e in used[top:]):.0%}.")
    if unused := [entry.feature for entry in entries if not entry.reliance]:
        rest.append(f"Unused: {listed(unused)}.")
    if any(entry.significant for entry in used[:top]):
        rest.append("* more than luck.")
    if trades < FEW_TRADES or record.validation.verdict != "edge":
        few = "With so few trades" if trades < FEW_TRADES else "Without an edge"
        rest.append(f"{few}, this says what the agent uses, not what works.")
    return [*lines, *wrapped(" ".join(rest))]


def _rows(entries: Sequence[Importance], agents: int) -> Sequence[Sequence[str]]:
    best = "strongest" if any(entry.strongest for entry in entries) else ""
    rows = [("indicator", "columns", "reliance", "value (profit lost)", "high is", "agents", best)]
    for e in entries:
        agree = "" if e.agreement is None else f"{round(e.agreement * agents)}/{agents}"
        value = text.interval(e.value, e.value_low, e.value_high) + "*" * e.significant
        bar = text.share_bar(e.reliance)
        rows.append((e.feature, str(e.columns), bar, value, push(e), agree, e.strongest))
    return rows
