"""The text of `compare`: which of two backtests did better."""

import math
from typing import Any

from freqai_ppo.evaluation.comparison import Comparison, Contender, compare
from freqai_ppo.evaluation.doubts import Doubt
from freqai_ppo.report.runs_text import differences
from freqai_ppo.text import block, columns, count, day, interval, percent, printable, wrapped

_ANSWERS = {
    "same": "NO DIFFERENCE: they earned the same in every period.",
    "better": "B IS BETTER on these dates.",
    "worse": "B IS WORSE on these dates.",
    "unknown": "CANNOT TELL: luck or another seed could give this difference.",
}


def comparison_text(first: Contender, second: Contender) -> str:
    """Return what `freqai-ppo compare` prints: whether B beat A, and what differs between them."""
    result = compare(first, second)
    rows = [
        (f"A  {_name(first)}", percent(result.totals[0])),
        (f"B  {_name(second)}", percent(result.totals[1])),
        ("B - A", _difference_text(result)),
        ("seeds alone", "unknown" if result.seeds is None else f"±{result.seeds:.1%}"),
    ]
    title = _ANSWERS[_answer(result)]
    lines = columns(rows, "<<")
    dates = f"{day(max(first.start, second.start))} to {day(min(first.end, second.end))}"
    lines += wrapped(
        f"Figures are profits over each wallet's starting balance, from {dates}. B is ahead in "
        f"{result.better} and behind in {result.worse} of {count(result.windows, 'period')}. Each "
        "edit that you try on the same dates is another chance for luck."
    )

    paper = _compared_on_paper(first, second)
    if paper and _answer(paper) == "same":
        lines.append("Their paper trades are the same, so only the gate or a callback can differ.")
    elif paper:
        answer = _ANSWERS[_answer(paper)]
        lines += wrapped(f"On paper with no gate, B - A is {_difference_text(paper)}. {answer}")
        if not any(result.totals) and any(paper.totals):
            title = "NEITHER TRADED on these dates, so only their paper trades can differ."

    for letter, side in (("A", first), ("B", second)):
        for doubt in _doubts(side):
            title = f"CANNOT TELL: run {letter} is no evidence."
            lines += wrapped(f"{letter}: {doubt.sentence}")

    if first.track and second.track:
        lines += ["", "What differs, from A to B:"]
        for change in differences(first.track, second.track) or ["nothing that is stored"]:
            lines += [f"  {line}" for line in wrapped(printable(change))]
    return block(title, lines)


def comparison_json(first: Contender, second: Contender) -> dict[str, Any]:
    """Return what `freqai-ppo compare --format json` prints."""

    def figures(result: Comparison) -> dict[str, Any]:
        margin = result.margin if math.isfinite(result.margin) else None
        answer = "unknown" if _doubts(first) or _doubts(second) else _answer(result)
        return {"b_is": answer, **vars(result), "margin": margin}

    result = compare(first, second)
    return {
        "version": 1,
        "runs": [first.label, second.label],
        **figures(result),
        "no_gate": figures(_compared_on_paper(first, second) or result),
        "differences": differences(first.track, second.track)
        if first.track and second.track
        else [],
    }


def _name(side: Contender) -> str:
    is_on_paper = side.track is not None and side.track.booked is None
    return f"{side.label}, on paper" if is_on_paper else side.label


def _doubts(side: Contender) -> list[Doubt]:
    return side.track.doubts if side.track else []


def _compared_on_paper(first: Contender, second: Contender) -> Comparison | None:
    """Compare two runs of ours with no gate, or return None if neither had one.

    A closed gate would hide what an edit did to the agents.
    """
    if not (first.track and second.track):
        return None
    if first.track.trade_when == second.track.trade_when == "always":
        return None
    return compare(first.ungated(), second.ungated())


def _difference_text(result: Comparison) -> str:
    """Return B - A, with its interval if there are periods enough for one."""
    gap = result.difference
    if math.isfinite(result.margin):
        return interval(gap, gap - result.margin, gap + result.margin)
    return percent(gap)


def _answer(result: Comparison) -> str:
    """Return the key of `_ANSWERS`. A difference must exceed both luck and the seeds' spread."""
    if result.better == 0 and result.worse == 0:
        return "same"
    if abs(result.difference) > max(result.margin, 2 * (result.seeds or 0)):
        return "better" if result.difference > 0 else "worse"
    return "unknown"
