"""A pair's entries and exits, each with the features that decided it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.report.figures import GREEN, GREY, RED, Figure, dates, figure, line, text
from freqai_ppo.report.reason_text import reason_text

_MARKS = {
    "exit": ("circle-open", "#333", 5),
    "long": ("triangle-up", GREEN, 7),
    "short": ("triangle-down", RED, 7),
}
_SIDES = {"long": LONG, "short": SHORT}


def trade_chart(parts: Sequence[Stretch], windows: Sequence[OutOfSample]) -> Figure:
    known: dict[tuple[int, int], tuple[Reasons, int]] = {
        decision: (own, number)
        for own in filter(None, (window.reasons for window in windows))
        for number, decision in enumerate(zip(own.times.tolist(), own.held.tolist(), strict=True))
    }
    marks: dict[str, list[tuple[int, float, str]]] = {name: [] for name in _MARKS}

    def mark(name: str, part: Stretch, row: int, title: str, *held: int) -> None:
        found = next(filter(None, (known.get((part.times[row], side)) for side in held)), None)
        why = [text(reason_text(reason)) for reason in found[0].of(found[1])] if found else []
        fill = part.times[row + 1], float(part.prices.opens[row + 1])
        marks[name].append((*fill, "<br>".join([title, *why])))

    for part in parts:
        ledger, before = part.ledger, (-1, FLAT)  # the last exit by a signal, and from which side
        for entry, end, ratio, forced in zip(
            ledger.entries, ledger.exits, ledger.ratios, ledger.forced, strict=True
        ):
            side = "long" if ledger.exposure[entry] > 0 else "short"
            mark(
                side, part, entry, f"enters {side}", before[1] if before[0] == entry else FLAT, FLAT
            )
            before = (-1, FLAT) if forced else (end, _SIDES[side])
            title = f"{'stopped out of' if forced else 'exits'} its {side} at {ratio:+.2%}"
            mark("exit", part, end, title, *[_SIDES[side]] * (not forced))

    times = np.concatenate([part.times for part in parts])
    opens = np.concatenate([part.prices.opens for part in parts])
    price = line("price", times, opens, {"color": GREY, "width": 1}) | {"hoverinfo": "skip"}
    traces: list[dict[str, Any]] = [
        {
            "name": name,
            "mode": "markers",
            "x": dates([time for time, _, _ in marks[name]]),
            "y": [fill for _, fill, _ in marks[name]],
            "hovertext": [hover for *_, hover in marks[name]],
            "hovertemplate": "%{x|%Y-%m-%d %H:%M}, at %{y}<br>%{hovertext}<extra></extra>",
            "marker": {"symbol": symbol, "color": colour, "size": size},
        }
        for name, (symbol, colour, size) in _MARKS.items()
    ]
    label = {"align": "left", "bgcolor": "white", "font": {"size": 11}}
    return figure([price, *traces], hovermode="closest", hoverlabel=label)
