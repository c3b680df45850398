"""What is said of a whole backtest, of a bot's life so far, or of two runs side by side."""

import math
from collections.abc import Sequence

from freqai_ppo.agent.record import SIGNIFICANCE, VERDICTS
from freqai_ppo.evaluation.comparison import compare
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import Performance, foretold, performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Account
from freqai_ppo.report.ranking import advice, pooled_table
from freqai_ppo.report.result import Rows, result_lines
from freqai_ppo.text import block, columns, count, interval, moment, money, percent, wrapped


def summary(track: TrackRecord, top: int, *notes: str) -> str:
    result = performance(track)
    lines = [*result_lines(track, result), ""]
    if result:
        lines += [*columns(verdict_rows(track, result), "<>>>>"), *luck_lines(track)]
    if result and len(track.pairs) > 1:
        lines += ["", *columns(rows := pair_rows(track, result), "<" + ">" * (len(rows[0]) - 1))]
    lines += ["", "Feature importance, pooled over the traded windows"]
    lines += pooled_table(track, "indicator", top)
    if tips := advice(track):
        lines += ["", *tips]
    return block(f"Summary  {title(track)}", [*lines, *notes])


def title(track: TrackRecord) -> str:
    first = min(window.start for window in track.windows)
    last = max(window.until for window in track.windows)
    return (
        f"{count(len(track.pairs), 'pair')}, {count(len(track.trainings), 'window')}  "
        f"{moment(first)} to {moment(last)}"
    )


def verdict_rows(track: TrackRecord, result: Performance) -> Rows:
    """A trade belongs to the window that opened it."""
    rows: Rows = [("verdict", "windows", "trades", "profit", "with no gate")]
    for verdict in reversed(VERDICTS):
        group = [t for t in track.trainings if t[0].record.validation.verdict == verdict]
        windows = [window for pairs in group for window in pairs]
        made, unhindered = (_opened_in(windows, own) for own in (result.account, result.ungated))
        profits = (money(sum(own), result.account.balance) for own in (made, unhindered))
        rows.append((verdict.replace("_", " "), str(len(group)), str(len(made)), *profits))
    return rows


def luck_lines(track: TrackRecord) -> list[str]:
    lines = [
        f"With nothing to find, up to {SIGNIFICANCE:.0%} of windows are called edge: "
        f"{SIGNIFICANCE * len(track.trainings):.1f} of these."
    ]
    results = [window.record.validation for window, *_ in track.trainings]
    if stayed := [bool(result.stayed) for result in results if result.verdict == "no_edge"]:
        lines.append(
            f"Of those with no edge, {sum(stayed)} learned nothing, and "
            f"{len(stayed) - sum(stayed)} learned something that failed."
        )
    if found := foretold(track):
        verb = "foretold" if found[1] <= SIGNIFICANCE else "is not shown to foretell"
        lines.append(
            f"Validation {verb} the next window (rank correlation {found[0]:+.2f}, "
            f"p {max(found[1], 0.001):.2g})."
        )
    return lines


def pair_rows(track: TrackRecord, result: Performance) -> Rows:
    figures = ("trades", "profit", "with no gate", "holding")
    rows: Rows = [("pair", "edge", "promising", "no edge", *figures)]
    for pair in track.pairs:
        verdicts = [w.record.validation.verdict for w in track.windows if w.record.pair == pair]
        counts = (str(verdicts.count(verdict)) for verdict in reversed(VERDICTS))
        own = [
            account.trades.loc[account.trades["pair"] == pair, "profit"]
            for account in (result.account, result.ungated, result.holding)
        ]
        profits = (money(each.sum(), result.account.balance) for each in own)
        rows.append((pair, *counts, str(len(own[0])), *profits))
    if all(window.record.pairs for window in track.windows):  # the verdicts are the same for all
        return [(row[0], *row[1 + len(VERDICTS) :]) for row in rows]
    return rows


def _opened_in(windows: Sequence[OutOfSample], account: Account) -> list[float]:
    """The profits of the trades that these windows opened."""
    trades, found = dict(iter(account.trades.groupby("pair"))), []
    for window in (window for window in windows if window.record.pair in trades):
        own, fills = trades[window.record.pair], window.own_times + window.step
        found += own["profit"][own["opened"].between(fills[0], fills[-1])].tolist()
    return found


def comparison_text(first: TrackRecord, second: TrackRecord) -> str:
    result = compare(first, second)
    gap, margin = result.difference, result.margin
    if not result.better + result.worse:
        answer = "NO DIFFERENCE: they earned the same in every window."
    elif abs(gap) > max(margin, 2 * (result.seeds or 0)):
        answer = f"B IS {'BETTER' if gap > 0 else 'WORSE'} on these dates."
    else:
        answer = "CANNOT TELL: luck or another seed could give this difference."
    known = math.isfinite(margin)
    rows = [
        (f"A  {first.name}", percent(result.totals[0])),
        (f"B  {second.name}", percent(result.totals[1])),
        ("B - A", interval(gap, gap - margin, gap + margin) if known else percent(gap)),
        ("seeds alone", "unknown" if result.seeds is None else f"±{result.seeds:.1%}"),
    ]
    tally = (
        f"B is ahead in {result.better} and behind in {result.worse} of "
        f"{count(result.windows, 'window')}. Figures are profits after costs, over one stake for "
        "each pair. Each edit that you try on the same dates is another chance for luck."
    )
    return block(answer, [*columns(rows, "<<"), *wrapped(tally)])
