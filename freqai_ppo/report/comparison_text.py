"""What is said of two runs side by side."""

import math
from dataclasses import replace
from typing import Any

from freqai_ppo.evaluation.comparison import Comparison, compare
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.report.runs_text import differences
from freqai_ppo.text import block, columns, count, interval, percent, printable, wrapped

_ANSWERS = {
    "same": "NO DIFFERENCE: they earned the same in every window.",
    "better": "B IS BETTER on these dates.",
    "worse": "B IS WORSE on these dates.",
    "unknown": "CANNOT TELL: luck or another seed could give this difference.",
}


def comparison_text(first: TrackRecord, second: TrackRecord) -> str:
    """Return what `freqai-ppo compare` prints: whether B beat A, and what differs between them."""
    result = compare(first, second)
    rows = [
        (f"A  {first.label}", percent(result.totals[0])),
        (f"B  {second.label}", percent(result.totals[1])),
        ("B - A", _difference_text(result)),
        ("seeds alone", "unknown" if result.seeds is None else f"±{result.seeds:.1%}"),
    ]
    title = _ANSWERS[_answer(result)]
    lines = columns(rows, "<<")
    lines += wrapped(
        f"B is ahead in {result.better} and behind in {result.worse} of "
        f"{count(result.windows, 'window')}. Figures are profits after costs, over one stake for "
        "each pair. Each edit that you try on the same dates is another chance for luck."
    )

    paper = _compared_on_paper(first, second)
    if paper:
        answer = _ANSWERS[_answer(paper)]
        lines += wrapped(f"With no gate, B - A is {_difference_text(paper)}. {answer}")
        if not any(result.totals) and any(paper.totals):
            title = "NEITHER TRADED on these dates, so only their paper trades can differ."

    for letter, track in (("A", first), ("B", second)):
        for doubt in track.doubts:
            title = f"CANNOT TELL: run {letter} is no evidence."
            lines += wrapped(f"{letter}: {doubt.sentence}")

    lines += ["", "What differs, from A to B:"]
    for change in differences(first, second) or ["nothing that is stored"]:
        lines += [f"  {line}" for line in wrapped(printable(change))]
    return block(title, lines)


def comparison_json(first: TrackRecord, second: TrackRecord) -> dict[str, Any]:
    """Return what `freqai-ppo compare --format json` prints."""

    def figures(result: Comparison) -> dict[str, Any]:
        margin = result.margin if math.isfinite(result.margin) else None
        answer = "unknown" if first.doubts or second.doubts else _answer(result)
        return {"b_is": answer, **vars(result), "margin": margin}

    result = compare(first, second)
    return {
        "version": 1,
        "runs": [first.label, second.label],
        **figures(result),
        "no_gate": figures(_compared_on_paper(first, second) or result),
        "differences": differences(first, second),
    }


def _compared_on_paper(first: TrackRecord, second: TrackRecord) -> Comparison | None:
    """Compare the runs with no gate, or return None if neither had one.

    A closed gate would hide what an edit did to the agents.
    """
    if first.trade_when == second.trade_when == "always":
        return None
    return compare(replace(first, trade_when="always"), replace(second, trade_when="always"))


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
