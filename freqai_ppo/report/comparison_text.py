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
    result = compare(first, second)
    gap, margin = result.difference, result.margin
    known = math.isfinite(margin)
    rows = [
        (f"A  {first.label}", percent(result.totals[0])),
        (f"B  {second.label}", percent(result.totals[1])),
        ("B - A", interval(gap, gap - margin, gap + margin) if known else percent(gap)),
        ("seeds alone", "unknown" if result.seeds is None else f"±{result.seeds:.1%}"),
    ]
    tally = (
        f"B is ahead in {result.better} and behind in {result.worse} of "
        f"{count(result.windows, 'window')}. Figures are profits after costs, over one stake for "
        "each pair. Each edit that you try on the same dates is another chance for luck."
    )
    lines = [*columns(rows, "<<"), *wrapped(tally)]
    title = _ANSWERS[_answer(result)]
    if paper := _on_paper(first, second):
        gap, margin = paper.difference, paper.margin
        figure = interval(gap, gap - margin, gap + margin) if known else percent(gap)
        lines += wrapped(f"With no gate, B - A is {figure}. {_ANSWERS[_answer(paper)]}")
        if not any(result.totals) and any(paper.totals):
            title = "NEITHER TRADED on these dates, so only their paper trades can differ."
    for letter, track in (("A", first), ("B", second)):
        for doubt in track.doubts:
            title = f"CANNOT TELL: run {letter} is no evidence."
            lines += wrapped(f"{letter}: {doubt.sentence}")
    changes = differences(first, second) or ["nothing that is stored"]
    lines += ["", "What differs, from A to B:"]
    lines += [f"  {part}" for change in changes for part in wrapped(printable(change))]
    return block(title, lines)


def comparison_json(first: TrackRecord, second: TrackRecord) -> dict[str, Any]:
    def figures(result: Comparison) -> dict[str, Any]:
        margin = result.margin if math.isfinite(result.margin) else None
        answer = "unknown" if first.doubts or second.doubts else _answer(result)
        return {"b_is": answer, **vars(result), "margin": margin}

    result = compare(first, second)
    return {
        "version": 1,
        "runs": [first.label, second.label],
        **figures(result),
        "no_gate": figures(_on_paper(first, second) or result),
        "differences": differences(first, second),
    }


def _on_paper(first: TrackRecord, second: TrackRecord) -> Comparison | None:
    """A closed gate would hide what an edit did to the agents."""
    if first.trade_when == second.trade_when == "always":
        return None
    return compare(replace(first, trade_when="always"), replace(second, trade_when="always"))


def _answer(result: Comparison) -> str:
    if not result.better + result.worse:
        return "same"
    if abs(result.difference) > max(result.margin, 2 * (result.seeds or 0)):
        return "better" if result.difference > 0 else "worse"
    return "unknown"
