"""What is said after a training."""

from collections.abc import Sequence

from freqai_ppo.agent.predictions import may_trade
from freqai_ppo.agent.record import PROMISING, VERDICTS, Baseline, Importance, Record, Validation
from freqai_ppo.config.keys import RECORD
from freqai_ppo.importance.engine import by_evidence
from freqai_ppo.importance.pooled import USED
from freqai_ppo.report.ranking import push, value_text
from freqai_ppo.report.vote_text import weights_sentence
from freqai_ppo.text import (
    Rows,
    block,
    columns,
    count,
    listed,
    moment,
    percent,
    printable,
    share_bar,
    wrapped,
)

RANKABLE = 5  # trades, below which an agent with no edge gets no ranking
FEW_TRADES = 30  # below which a ranking says what is used, and not what works


def window_table(record: Record, trade_when: str, top: int, label: str) -> str:
    """Return the log's long account of a training: its verdict, and its top features.

    Where the gate decides, the verdict has no say, and gets one line.
    """
    lines = [_verdict_line(record)] if trade_when == RECORD else _verdict_lines(record, trade_when)
    lines += wrapped(weights_sentence(record))
    lines += ["", *_ranking_lines(record, top)]
    if record.baseline:
        lines += ["", *wrapped(baseline_sentence(record, record.baseline))]
    return block(f"Feature importance  {printable(record.title)}  {label}".rstrip(), lines)


def _verdict_line(record: Record) -> str:
    """Return the validation dates, the verdict and its reason."""
    result = record.validation
    dates = f"{record.window.split:%Y-%m-%d} to {record.window.end:%Y-%m-%d}"
    return f"Validated {dates}: {result.verdict.replace('_', ' ')}, {_brief_reason(result)}."


def _verdict_lines(record: Record, trade_when: str) -> list[str]:
    """Return the window's dates, its verdict, what follows from that, and the figures behind it."""
    window = record.window
    result = record.validation
    returns = (
        f"log return {percent(result.log_return)} after fees   luck alone {percent(result.luck)}   "
        f"buy and hold {percent(result.buy_and_hold)}"
    )
    members = [member.log_return for member in record.agents]
    if len(members) > 1:
        returns += f"   {len(members)} agents {percent(min(members))} to {percent(max(members))}"

    lines = [
        f"trained from {moment(window.start)}   validated from {moment(window.split)}   "
        f"trades from {moment(window.end)}",
        *wrapped(f"{verdict_sentence(result)} {permission(result, trade_when)}"),
        returns,
        f"{count(result.trades, 'trade')}, long {result.long:.0%} and short {result.short:.0%} of "
        f"the time. These rows can detect a Sharpe ratio from {result.detectable_sharpe:.1f}.",
    ]
    if record.refitted and not record.restarted:
        lines.append("It then learned from these rows too. The figures are from before.")
    return lines


def window_line(record: Record, label: str) -> str:
    """Return the log's one line on a training: its verdict, the reason, and what it uses."""
    result = record.validation
    verdict = result.verdict.replace("_", " ")
    line = f"{printable(record.pair)} {label}: {verdict}, {_brief_reason(result)}"
    if record.baseline:
        line += f"; LightGBM {percent(record.baseline.log_return)}"
    if record.voters:
        line += f"; weights {'/'.join(f'{voter.weight:.0%}' for voter in record.voters)}"
    if leading(record) and (record.voters or not result.stayed):
        line += f"; uses {listed(leading(record), 3)}"
    return line


def message(record: Record, trade_when: str) -> str:
    """Return what a bot sends to Telegram or a webhook after a retrain."""
    result = record.validation
    return (
        f"{printable(record.title)} retrained. {verdict_sentence(result)} "
        f"{permission(result, trade_when)}\nValidation {percent(result.log_return)}, luck "
        f"{percent(result.luck)}. Top features: {listed(leading(record)) or 'none'}."
    )


def leading(record: Record) -> list[str]:
    """Return the indicators that an agent relies on most, up to three."""
    entries = sorted(record.groups.get("indicator", []), key=lambda entry: -entry.reliance)
    return [entry.feature for entry in entries[:3] if entry.reliance >= USED]


def change_of_lead(before: Record, record: Record) -> str | None:
    """Say that a retrained agent has another leading feature, or return None if it has not."""
    old = leading(before)[:1]
    new = leading(record)[:1]
    if not old or not new or old == new:
        return None
    pair = printable(record.title)
    return f"{pair}: the leading feature changed from {listed(old)} to {listed(new)}."


def leak_warning(record: Record) -> str | None:
    """Warn that an agent seems to see the future, or return None if it does not."""
    if not record.has_leak_alarm:
        return None
    suspect = listed([entry.feature for entry in record.importance[:1]])
    return (
        f"{printable(record.title)}: this is too good to be true. The agent's position correlates "
        f"{record.validation.foresight:.2f} with the coming return. Check whether {suspect} "
        "holds a later candle, as by shift(-1) or a centred window."
    )


def verdict_sentence(result: Validation) -> str:
    """Say what the verdict is, and why."""
    p_value = f"p {result.p_value:.2g}"
    if result.verdict == "edge":
        return f"EDGE: unlikely to be luck ({p_value})."
    if result.verdict == "promising":
        return f"PROMISING: better than luck, not proven ({p_value})."
    reasons = {
        "stayed": f"it learned nothing, and stayed {result.stayed}",
        "behind": "what it learned failed to beat luck",
        "rode": "what it learned only rode the market's direction",
        "narrow": f"its lead is one that luck often has ({p_value})",
    }
    return f"NO EDGE: {reasons[_failure(result)]}."


def permission(result: Validation, trade_when: str) -> str:
    """Say whether an agent with this verdict may trade."""
    if trade_when == RECORD:
        return "The track record decides whether it trades."
    if may_trade(trade_when, VERDICTS.index(result.verdict), gate_open=False):
        return "Trading is allowed."
    return f'Staying flat (trade_when is "{trade_when}").'


def baseline_sentence(record: Record, baseline: Baseline) -> str:
    """Say what LightGBM made on the same rows, and where it leans on other features."""
    theirs = [name for name, gain in baseline.gains.items() if gain][:3]
    ours = leading(record)
    sentence = (
        f"LightGBM on the same rows: {percent(baseline.log_return)} in "
        f"{count(baseline.trades, 'trade')}, the agent {percent(record.validation.log_return)} "
        f"(which was chosen on them). It leans on {listed(theirs) or 'nothing'}."
    )
    only_theirs = [name for name in theirs if name not in ours]
    if only_theirs:
        sentence += f" Only LightGBM leads with {listed(only_theirs)}."
    only_ours = [name for name in ours if name not in theirs]
    if only_ours:
        sentence += f" Only the agent leads with {listed(only_ours)}."
    return sentence


def _brief_reason(result: Validation) -> str:
    """Return the clause that follows the verdict in a training's one line."""
    made = percent(result.log_return)
    luck = percent(result.luck)
    p_value = f"p {result.p_value:.2g}"
    if result.verdict != "no_edge":
        return f"as its {made} beats luck's {luck} ({p_value})"
    reasons = {
        "stayed": f"as it learned nothing, and stayed {result.stayed}",
        "behind": f"as its {made} is behind luck's {luck}",
        "rode": f"as its {made} only rode the market ({percent(result.buy_and_hold)})",
        "narrow": f"as luck often matches its {made} ({p_value})",
    }
    return reasons[_failure(result)]


def _failure(result: Validation) -> str:
    """Return why an agent has no edge: "stayed", "behind", "rode" or "narrow"."""
    if result.stayed:
        return "stayed"
    luck = max(result.luck, 0)
    if result.log_return <= luck:
        return "behind"
    from_direction = (result.long - result.short) * result.buy_and_hold
    # With a p-value that would do, only the test of its timing can have failed it.
    if result.log_return - from_direction <= luck or result.p_value <= PROMISING:
        return "rode"
    return "narrow"


def _ranking_lines(record: Record, top: int) -> list[str]:
    """Return a table of the top indicators on the validation rows, or say why there is none."""
    result = record.validation
    entries = record.groups.get("indicator", [])
    used = [entry for entry in by_evidence(entries) if entry.reliance > 0]
    if not used:
        return ["No feature changes a decision, so there is nothing to rank."]
    # With voters, the verdict and its trades are the agents' alone, and the table is of the vote.
    if result.trades < RANKABLE and result.verdict == "no_edge" and not record.voters:
        trades = count(result.trades, "trade")
        uses = listed(leading(record)) or "nothing much"
        return wrapped(f"{trades} cannot rank features. The agent uses {uses}.")

    shown = used[:top]
    rest = used[top:]
    unused = [entry.feature for entry in entries if not entry.reliance]
    notes = []
    if rest:
        notes.append(f"{len(rest)} more, under {max(entry.reliance for entry in rest):.0%}.")
    if unused:
        notes.append(f"Unused: {listed(unused)}.")
    if any(entry.significant for entry in shown):
        notes.append("* more than luck.")
    if record.voters:
        notes.append("The table is of the vote, and the verdict of the agents alone.")
    if result.trades < FEW_TRADES and not record.voters:
        notes.append("With so few trades, this says what the agent uses, not what works.")
    elif result.verdict != "edge":
        notes.append("Without an edge, this says what the agent uses, not what works.")
    if record.restarted:
        notes.append("It is the agent that trades, trained anew on these rows too.")
    table = columns(_ranking_rows(shown, len(record.agents)), "<><<<><")
    return [*table, *wrapped(" ".join(notes))]


def _ranking_rows(entries: Sequence[Importance], members: int) -> Rows:
    strongest = "strongest" if any(entry.strongest for entry in entries) else ""
    rows: Rows = [
        ("indicator", "columns", "reliance", "value (profit lost)", "high is", "agents", strongest)
    ]
    for entry in entries:
        agreeing = ""
        if entry.agreement is not None:
            agreeing = f"{round(entry.agreement * members)}/{members}"
        rows.append(
            (
                entry.feature,
                str(entry.columns),
                share_bar(entry.reliance),
                value_text(entry),
                push(entry),
                agreeing,
                entry.strongest,
            )
        )
    return rows
