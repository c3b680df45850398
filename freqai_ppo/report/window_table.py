"""What the log says after a training."""

from collections.abc import Sequence

from freqai_ppo.report.record import VERDICTS, Importance, Record, Validation
from freqai_ppo.report.text import block, columns, count, moment, percent, printable, share_bar
from freqai_ppo.settings import TRADE_WHEN, Settings
from freqai_ppo.training.verdict import MIN_TRADES

FEW_TRADES = 30


def window_table(record: Record, settings: Settings, label: str) -> str:
    window, result = record.window, record.validation
    lines = [
        f"trained from {moment(window.start)}   validated from {moment(window.split)}   "
        f"trades from {moment(window.end)}",
        f"{verdict_sentence(result)} {permission(result, settings.trade_when)}",
        f"log return {percent(result.log_return)} after fees   luck alone {percent(result.luck)}   "
        f"buy and hold {percent(result.buy_and_hold)}",
        f"{count(result.trades, 'trade')}, long {result.long:.0%} and short {result.short:.0%} "
        "of the time",
        "",
        # Without an edge, value is flattered by the choice of the winner.
        *ranking(record.importance, settings.importance.top, by_value=result.verdict == "edge"),
    ]
    if result.trades < FEW_TRADES and any(entry.reliance for entry in record.importance):
        lines.append("With so few trades, this says what the agent uses, not what works.")
    return block(f"Feature importance  {printable(record.pair)}  {label}".rstrip(), lines)


def verdict_sentence(result: Validation) -> str:
    if result.verdict == "edge":
        return f"EDGE: unlikely to be luck (p {result.p_value:.2g})."
    if result.verdict == "promising":
        return f"PROMISING: better than luck, not proven (p {result.p_value:.2g})."
    if result.trades < MIN_TRADES:
        return "NO EDGE: too few trades to judge."
    if result.log_return > result.luck:
        return "NO EDGE: it rode the market's direction."
    return "NO EDGE: no better than luck."


def permission(result: Validation, trade_when: str) -> str:
    if VERDICTS.index(result.verdict) >= TRADE_WHEN.index(trade_when):
        return "Trading is allowed."
    return f'Staying flat (trade_when is "{trade_when}").'


def ranking(entries: Sequence[Importance], top: int, *, by_value: bool) -> list[str]:
    used = [entry for entry in entries if entry.reliance > 0]
    if not used:
        return ["No feature changes a decision, so there is nothing to rank."]
    used.sort(key=lambda entry: -(entry.value if by_value else entry.reliance))
    header = ("feature", "reliance (decisions changed)", "value (profit lost)")
    rows = [(e.feature, share_bar(e.reliance), percent(e.value)) for e in used[:top]]
    lines = columns([header, *rows], "<<>")
    rest = []
    if len(used) > top:
        most = max(entry.reliance for entry in used[top:])
        rest.append(f"{len(used) - top} more, with reliance up to {most:.0%}.")
    if unused := len(entries) - len(used):
        rest.append(f"{unused} unused.")
    return [*lines, " ".join(rest)] if rest else lines
