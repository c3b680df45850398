"""The page's figures, as Plotly's JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.agent.record import VERDICTS, Importance, Record
from freqai_ppo.evaluation.account import Account
from freqai_ppo.evaluation.gate import Gate
from freqai_ppo.evaluation.out_of_sample import OutOfSample, candles_of
from freqai_ppo.evaluation.performance import Performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.report.bot_text import SIDES, reason_text
from freqai_ppo.text import moment, printable, when

Figure = dict[str, Any]
Trace = dict[str, Any]

_BLUE = "#1f63b5"
_GREEN = "#1b8a5a"
_AMBER = "#e3a72f"
_RED = "#c9403a"
_GREY = "#9aa3ad"
_PURPLE = "#a782d6"
_POINTS = 2500  # the most in one line
_EXPOSURE_POINTS = 500
_SHARES = ".3~%"  # a format, with as many decimals as tell the ticks apart
_NAMES_AXIS = {"type": "category", "autorange": "reversed"}  # with the first name on top
_MARKERS = {
    "exit": {"symbol": "circle-open", "color": "#333", "size": 5},
    "long": {"symbol": "triangle-up", "color": _GREEN, "size": 7},
    "short": {"symbol": "triangle-down", "color": _RED, "size": 7},
}


def equity(result: Performance, name: str, currency: str) -> Figure:
    """Plot the wallet over time: under this name, with no gate, holding, and by the trend rule."""
    accounts = [
        ("holding", result.holding, {"color": _GREY, "width": 1}),
        ("trend rule", result.trend, {"color": _AMBER, "width": 1}),
    ]
    if not result.is_like(result.ungated):
        accounts.append(
            ("on paper, with no gate", result.ungated, {"color": _PURPLE, "width": 1.5})
        )
    accounts.append((name, result.account, {"color": _BLUE, "width": 2.5}))
    traces = [
        _line(label, account.worth.index.to_numpy(), account.worth.to_numpy(), style)
        for label, account, style in accounts
    ]
    return _figure(traces, yaxis={"title": {"text": f"wallet, {_label(currency)}"}})


def exposure(account: Account) -> Figure:
    """Plot the longs less the shorts over time. Each point is the mean since the one before."""
    shares = account.net_exposure
    points = np.arange(len(shares)) * _EXPOSURE_POINTS // len(shares)
    times = shares.index.to_series().groupby(points).first().to_numpy()
    means = shares.groupby(points).mean().to_numpy()
    style = {"color": _BLUE, "width": 1, "shape": "hv"}
    trace = _line("net exposure", times, means, style) | {"fill": "tozeroy"}
    yaxis = {"title": {"text": "long less short, of the wallet"}, "tickformat": _SHARES}
    return _figure([trace], height=240, yaxis=yaxis)


def scores(gate: Gate) -> Figure:
    """Plot the gate's score between its two thresholds, shaded where the gate is open."""
    times = DAY * (gate.first + np.arange(len(gate.scores)))

    def threshold(name: str, level: float, colour: str) -> Trace:
        style = {"color": colour, "dash": "dash", "width": 1}
        return _line(name, times[[0, -1]], np.full(2, level), style)

    shaded = {"fill": "tozeroy", "fillcolor": "rgba(27,138,90,0.25)"}
    traces = [
        _line("gate open", times, np.where(gate.opened, gate.scores, 0), {"width": 0}) | shaded,
        _line("score", times, gate.scores, {"color": _BLUE}),
        threshold("opens above", gate.rule.opens, _GREEN),
        threshold("closes below", gate.rule.closes, _RED),
    ]
    return _figure(traces, height=260, yaxis={"title": {"text": "score of the track record"}})


def verdicts(track: TrackRecord) -> Figure:
    """Plot each training's verdict as a bar over the dates that it traded."""

    def hover_text(window: OutOfSample) -> str:
        validation = window.record.validation
        text = f"validation {validation.log_return:+.1%}, luck {validation.luck:+.1%}"
        if window.record.pairs:  # a shared agent has a next window for each pair
            return text
        return f"{text}, next window {window.log_returns[0]:+.1%}"

    windows = [training[0] for training in track.trainings]
    traces = []
    for verdict, colour in zip(VERDICTS, ("#d5d9de", _AMBER, _GREEN), strict=True):
        group = [window for window in windows if window.record.validation.verdict == verdict]
        traces.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": verdict.replace("_", " "),
                "y": [_label(window.record.owner) for window in group],
                "base": [when(window.times[0]) for window in group],
                "x": [1000 * (window.until - window.start).total_seconds() for window in group],
                "hovertext": [hover_text(window) for window in group],
                "hoverinfo": "text",
                "marker": {"color": colour, "line": {"color": "white", "width": 1}},
            }
        )
    owners = {window.record.owner for window in windows}
    return _figure(
        traces,
        height=110 + 30 * len(owners),
        barmode="overlay",
        xaxis={"type": "date"},
        yaxis=_NAMES_AXIS,
    )


def importance(entries: Sequence[Importance]) -> Figure:
    """Plot each feature's reliance, and beside it its value with the interval."""
    bars = {"type": "bar", "orientation": "h", "y": [_label(entry.feature) for entry in entries]}
    reliance = {"x": [entry.reliance for entry in entries], "marker": {"color": _BLUE}}
    value = {
        "x": [entry.value for entry in entries],
        "xaxis": "x2",
        "error_x": {
            "array": [entry.value_high - entry.value for entry in entries],
            "arrayminus": [entry.value - entry.value_low for entry in entries],
            "thickness": 1,
        },
        "marker": {"color": [_GREEN if entry.significant else _GREY for entry in entries]},
    }
    figure = _figure(
        [bars | reliance, bars | value],
        height=110 + 26 * len(entries),
        showlegend=False,
        yaxis=_NAMES_AXIS,
        xaxis={"domain": [0, 0.38], "tickformat": _SHARES, "title": {"text": "decisions changed"}},
        xaxis2={
            "domain": [0.45, 1],
            "tickformat": _SHARES,
            "title": {"text": "profit lost without it"},
        },
    )
    # A phone has no room for two plots beside the names. The table has the values.
    figure["phone"] = {
        "xaxis": figure["layout"]["xaxis"] | {"domain": [0, 0.98]},
        "xaxis2": {"domain": [0.99, 1], "visible": False, "range": [1e6, 2e6]},
    }
    return figure


def over_time(track: TrackRecord, names: Sequence[str]) -> Figure:
    """Plot the reliance on these indicators in each window, as a heat map."""
    starts = sorted({window.start for window in track.windows})
    reliances = defaultdict(list)  # by indicator and start, for each pair
    for window in track.windows:
        for entry in window.groups.get("indicator", []):
            reliances[entry.feature, window.start].append(entry.reliance)
    means = [
        [float(np.mean(reliances.get((name, start), 0.0))) for start in starts] for name in names
    ]
    trace = {
        "type": "heatmap",
        "x": list(map(moment, starts)),
        "y": list(map(_label, names)),
        "z": means,
        "zmin": 0,
        "xgap": 1,
        "ygap": 1,
        "colorscale": [[0, "#f3f6fa"], [1, _BLUE]],
        "colorbar": {"tickformat": _SHARES, "thickness": 12},
    }
    xaxis = {"type": "category", "nticks": 10}
    return _figure([trace], height=130 + 24 * len(names), xaxis=xaxis, yaxis=_NAMES_AXIS)


def learning(record: Record) -> Figure:
    """Plot each member's validation result over its training, against what luck would give."""
    traces: list[Trace] = [
        {
            "name": f"agent {number}",
            "x": [steps for steps, _ in member.curve],
            "y": [log_return for _, log_return in member.curve],
        }
        for number, member in enumerate(record.agents, 1)
    ]
    luck = {
        "name": "luck alone",
        "mode": "lines",
        "line": {"color": "#333", "dash": "dash"},
        "x": [0, max(member.curve[-1][0] for member in record.agents)],
        "y": [record.validation.luck] * 2,
    }
    return _figure(
        [*traces, luck],
        xaxis={"title": {"text": "steps"}},
        yaxis={"title": {"text": "validation log return"}, "tickformat": _SHARES},
    )


def responses(record: Record) -> list[Figure]:
    """Plot for each leading feature the position that the agent takes at each reading."""
    ticks = {"range": [-1.1, 1.1], "tickvals": [-1, 0, 1], "ticktext": ["short", "flat", "long"]}
    return [
        _figure(
            [{"x": response.readings, "y": response.exposure, "line": {"color": _BLUE}}],
            height=210,
            xaxis={"title": {"text": _label(response.feature), "font": {"size": 11}}},
            yaxis=ticks,
        )
        for response in record.responses
    ]


class _Order(NamedTuple):
    """An entry or an exit on the chart of trades."""

    marker: str  # its key in _MARKERS
    decided: int  # Unix time of the candle that it was decided on
    filled: int  # and of the one in which it filled
    price: float
    title: str
    held: tuple[int, ...]  # the positions from which it may have been decided, likeliest first


def trades(made: DataFrame, windows: Sequence[OutOfSample]) -> Figure:
    """Plot a pair's price with its entries and exits, each with the features that decided it.

    `made` are the pair's rows of an account's trades, and `windows` the pair's, oldest first.
    """
    decisions: dict[tuple[int, int], tuple[Reasons, int]] = {}  # by candle and position held
    for reasons in (window.reasons for window in windows if window.reasons):
        keys = zip(reasons.times.tolist(), reasons.held.tolist(), strict=True)
        decisions |= {key: (reasons, number) for number, key in enumerate(keys)}

    def hover_text(order: _Order) -> str:
        for held in order.held:
            if (order.decided, held) in decisions:
                reasons, number = decisions[order.decided, held]
                lines = [_label(reason_text(reason)) for reason in reasons.of(number)]
                return "<br>".join([order.title, *lines])
        return order.title

    times, prices = candles_of(windows)
    opens = prices.opens
    traces = [_line("price", times, opens, {"color": _GREY, "width": 1}) | {"hoverinfo": "skip"}]
    orders = list(_orders(made, times))
    for name, marker in _MARKERS.items():
        group = [order for order in orders if order.marker == name]
        traces.append(
            {
                "name": name,
                "mode": "markers",
                "x": [when(order.filled) for order in group],
                "y": [order.price for order in group],
                "hovertext": [hover_text(order) for order in group],
                "hovertemplate": "%{x|%Y-%m-%d %H:%M}, at %{y}<br>%{hovertext}<extra></extra>",
                "marker": marker,
            }
        )
    label = {"align": "left", "bgcolor": "white", "font": {"size": 11}}
    return _figure(traces, hovermode="closest", hoverlabel=label)


def _orders(made: DataFrame, times: NDArray) -> Iterator[_Order]:
    """Yield each trade's entry and exit. `times` are those of the pair's candles."""
    made = made.sort_values("opened")
    before = np.append(0, times)  # by a candle's row, the time of the one before
    made["entry_decided"] = before[np.searchsorted(times, made["opened"])]
    made["exit_decided"] = before[np.searchsorted(times, made["closed"])]
    left: dict[int, int] = {}  # by the time of an exit, the position that it left
    for trade in made.to_dict("records"):
        position = SHORT if trade["short"] else LONG
        side = SIDES[position]
        opened = trade["opened"]
        # A reversal is one decision, made while the other side was still held.
        held: tuple[int, ...] = (left.get(opened, FLAT), FLAT)
        price = trade["entry_price"]
        yield _Order(side, trade["entry_decided"], opened, price, f"enters {side}", held)
        if trade["is_open"]:
            continue
        title = f"exits its {side} at {trade['ratio']:+.2%}"
        if trade["reason"]:
            title += f", by {_label(trade['reason'])}"
            held = ()
        else:
            left[trade["closed"]] = position
            held = (position,)
        yield _Order(
            "exit", trade["exit_decided"], trade["closed"], trade["exit_price"], title, held
        )


def _figure(traces: Sequence[Trace], height: int = 320, **layout: Any) -> Figure:
    """Return a figure of these traces, in the layout that all of the page's figures share."""
    for axis in ("xaxis", "yaxis"):
        layout[axis] = {"automargin": True} | layout.get(axis, {})
    margin = {"l": 30, "r": 10, "t": 30, "b": 30}
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
    layout = {"height": height, "margin": margin, "legend": legend, **layout}
    return {"data": traces, "layout": layout}


def _line(name: str, times: NDArray, values: NDArray, style: dict[str, Any]) -> Trace:
    """Return a line over Unix times, thinned to at most _POINTS."""
    rows = np.unique(np.linspace(0, len(times) - 1, _POINTS).astype(int))
    dates = list(map(when, times[rows]))
    return {"name": name, "mode": "lines", "x": dates, "y": values[rows].tolist(), "line": style}


def _label(name: str) -> str:
    """Escape a user's name for something, since Plotly reads some HTML tags in labels."""
    return escape(printable(name), quote=False)
