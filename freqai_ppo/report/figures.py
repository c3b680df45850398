"""The report's figures, as Plotly's JSON."""

from collections.abc import Sequence
from datetime import datetime
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.record import VERDICTS, Importance, Record
from freqai_ppo.evaluation.gate import CLOSES, OPENS, Gate
from freqai_ppo.evaluation.performance import Performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.candles import DAY
from freqai_ppo.text import moment, printable, when

Figure = dict[str, Any]

BLUE, GREEN, AMBER, RED, GREY = "#1f63b5", "#1b8a5a", "#e3a72f", "#c9403a", "#9aa3ad"
PURPLE = "#a782d6"
_VALUE = "profit lost without it"
_POINTS = 2500  # of a line
_SHARES = ".3~%"  # with as many decimals as tell the ticks apart


def equity(result: Performance, currency: str) -> Figure:
    lines = [
        ("holding", GREY, 1, result.holding),
        ("trend rule", AMBER, 1, result.trend),
        ("with no gate", PURPLE, 1.5, result.ungated),
        ("as traded", BLUE, 2.5, result.account),
    ]
    traces = [
        line(name, own.worth.index.to_numpy(), own.worth.to_numpy(), {"color": c, "width": width})
        for name, c, width, own in lines
    ]
    return figure(traces, yaxis={"title": {"text": f"wallet, {text(currency)}"}})


def scores(gate: Gate) -> Figure:
    times = DAY * (gate.first + np.arange(len(gate.scores)))
    shaded = {"fill": "tozeroy", "fillcolor": "rgba(27,138,90,0.25)"}
    traces = [
        line("gate open", times, gate.scores * gate.opened, {"width": 0}) | shaded,
        line("score", times, gate.scores, {"color": BLUE}),
        *(
            line(name, times[[0, -1]], np.full(2, level), {"color": c, "dash": "dash", "width": 1})
            for name, level, c in (("opens above", OPENS, GREEN), ("closes below", CLOSES, RED))
        ),
    ]
    return figure(traces, height=260, yaxis={"title": {"text": "score of the paper trades"}})


def verdicts(track: TrackRecord) -> Figure:
    windows, traces = [training[0] for training in track.trainings], []
    for verdict, colour in zip(VERDICTS, ("#d5d9de", AMBER, GREEN), strict=True):
        group = [w for w in windows if w.record.validation.verdict == verdict]
        traces.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": verdict.replace("_", " "),
                "y": [text(window.record.owner) for window in group],
                "base": dates([window.times[0] for window in group]),
                "x": [1000 * (window.until - window.start).total_seconds() for window in group],
                "hovertext": [
                    f"validation {w.record.validation.log_return:+.1%}, luck "
                    f"{w.record.validation.luck:+.1%}"
                    + f", next window {w.log_returns[0]:+.1%}"
                    * (not w.record.pairs)
                    for w in group
                ],
                "hoverinfo": "text",
                "marker": {"color": colour, "line": {"color": "white", "width": 1}},
            }
        )
    height = 110 + 30 * len({window.record.owner for window in windows})
    yaxis = {"type": "category", "autorange": "reversed"}
    return figure(traces, height=height, barmode="overlay", xaxis={"type": "date"}, yaxis=yaxis)


def importance(entries: Sequence[Importance]) -> Figure:
    bars = {"type": "bar", "orientation": "h", "y": [text(entry.feature) for entry in entries]}
    reliance = {"x": [entry.reliance for entry in entries], "marker": {"color": BLUE}}
    value = {
        "x": [entry.value for entry in entries],
        "xaxis": "x2",
        "error_x": {
            "array": [entry.value_high - entry.value for entry in entries],
            "arrayminus": [entry.value - entry.value_low for entry in entries],
            "thickness": 1,
        },
        "marker": {"color": [GREEN if entry.significant else GREY for entry in entries]},
    }
    found = figure(
        [bars | reliance, bars | value],
        height=110 + 26 * len(entries),
        showlegend=False,
        yaxis={"type": "category", "autorange": "reversed"},
        xaxis={"domain": [0, 0.38], "tickformat": _SHARES, "title": {"text": "decisions changed"}},
        xaxis2={"domain": [0.45, 1], "tickformat": _SHARES, "title": {"text": _VALUE}},
    )
    # A phone has no room for two panels beside the names. The table has the values.
    hidden = {"domain": [0.99, 1], "visible": False, "range": [1e6, 2e6]}
    whole = found["layout"]["xaxis"] | {"domain": [0, 0.98]}
    return found | {"phone": {"xaxis": whole, "xaxis2": hidden}}


def over_time(track: TrackRecord, names: Sequence[str]) -> Figure:
    starts = sorted({window.start for window in track.windows})
    cells: dict[tuple[str, datetime], list[float]] = {}
    for window in track.windows:
        for entry in window.groups.get("indicator", []):
            cells.setdefault((entry.feature, window.start), []).append(entry.reliance)
    trace = {
        "type": "heatmap",
        "x": list(map(moment, starts)),
        "y": list(map(text, names)),
        "z": [[float(np.mean(cells.get((n, start), 0.0))) for start in starts] for n in names],
        "zmin": 0,
        "xgap": 1,
        "ygap": 1,
        "colorscale": [[0, "#f3f6fa"], [1, BLUE]],
        "colorbar": {"tickformat": _SHARES, "thickness": 12},
    }
    yaxis = {"type": "category", "autorange": "reversed"}
    xaxis = {"type": "category", "nticks": 10}
    return figure([trace], height=130 + 24 * len(names), xaxis=xaxis, yaxis=yaxis)


def learning(record: Record) -> Figure:
    traces = [
        {"name": f"agent {n}", "x": [s for s, _ in a.curve], "y": [r for _, r in a.curve]}
        for n, a in enumerate(record.agents, 1)
    ]
    ends = [0, max(agent.curve[-1][0] for agent in record.agents)]
    luck = {"name": "luck alone", "mode": "lines", "line": {"color": "#333", "dash": "dash"}}
    return figure(
        [*traces, luck | {"x": ends, "y": [record.validation.luck] * 2}],
        xaxis={"title": {"text": "steps"}},
        yaxis={"title": {"text": "validation log return"}, "tickformat": _SHARES},
    )


def responses(record: Record) -> list[Figure]:
    ticks = {"range": [-1.1, 1.1], "tickvals": [-1, 0, 1], "ticktext": ["short", "flat", "long"]}
    return [
        figure(
            [{"x": response.readings, "y": response.exposure, "line": {"color": BLUE}}],
            height=210,
            xaxis={"title": {"text": text(response.feature), "font": {"size": 11}}},
            yaxis=ticks,
        )
        for response in record.responses
    ]


def figure(traces: Sequence[Any], height: int = 320, **layout: Any) -> Figure:
    for axis in ("xaxis", "yaxis"):
        layout[axis] = {"automargin": True} | layout.get(axis, {})
    margin = {"l": 30, "r": 10, "t": 30, "b": 30}
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
    layout = {"height": height, "margin": margin, "legend": legend, **layout}
    return {"data": traces, "layout": layout}


def line(name: str, times: NDArray, values: NDArray, style: dict[str, Any]) -> dict[str, Any]:
    rows = np.unique(np.linspace(0, len(times) - 1, _POINTS).astype(int))
    x, y = dates(times[rows]), values[rows].tolist()
    return {"name": name, "mode": "lines", "x": x, "y": y, "line": style}


def dates(times: Sequence[int] | NDArray) -> list[str]:
    return list(map(when, times))


def text(name: str) -> str:
    """Plotly reads some HTML tags in labels."""
    return escape(printable(name), quote=False)
