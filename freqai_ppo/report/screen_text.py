"""What is said of a screen."""

import math
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from freqai_ppo.market.candles import timeframe_name
from freqai_ppo.report.next_step import after_screen
from freqai_ppo.screening.screen import FOUND_AT, Relation, Screen
from freqai_ppo.text import Rows, block, columns, count, day, listed, wrapped


def screen_text(screen: Screen, kind: str, top: int | None) -> str:
    """Return what `freqai-ppo screen` prints, for the top groups of this kind."""
    by_horizon = horizon_rows(screen, kind, top)
    by_year = year_rows(screen, kind, top)
    left_out = len(screen.strongest(kind)) - len(by_horizon[1:])

    lines = [*wrapped(answer(screen)), "", "Correlation with the return over the next:"]
    lines += columns(by_horizon, "<<" + ">" * (len(screen.horizons) + 1) + "<")
    if left_out:
        lines.append(f"{left_out} weaker ones are left out. --by {kind} lists all.")
    lines += ["", "At its strongest horizon, by year:"]
    lines += columns(by_year, "<" + ">" * (len(by_year[0]) - 1))
    lines += ["", *wrapped(method(screen)), "", *wrapped(after_screen(screen))]
    return block(f"Screen  {title(screen)}", lines)


def title(screen: Screen, between: str = "  ") -> str:
    """Return the screen's numbers of pairs and columns, and its dates."""
    sizes = f"{count(screen.pairs, 'pair')}, {count(len(screen.relations), 'column')}"
    return f"{sizes}{between}{day(screen.start)} to {day(screen.end)}"


def answer(screen: Screen) -> str:
    """Say which indicators are related to later returns, or how strong one would have to be."""
    relations = screen.informative
    if not relations:
        return (
            "NOTHING FOUND: no column is related to later returns by more than luck. These candles "
            f"would show one that gives a yearly Sharpe ratio of {screen.detectable_sharpe:.1f}."
        )
    names = listed(list(dict.fromkeys(relation.indicator for relation in relations)))
    paying = sum(map(screen.pays, relations))
    return (
        f"FOUND: {count(len(relations), 'column')} related to later returns, of {names}. "
        f"{paying or 'None'} of them could pay a fee of {screen.fee:.3%}."
    )


def method(screen: Screen) -> str:
    """Say how to read the p-values, and what a screen cannot see."""
    tests = len(screen.relations) * len(screen.horizons)
    return (
        f"p allows for all {tests:,} columns and horizons, and must be {FOUND_AT} or less. A hint "
        "would pass only if nothing else had been tried. A U shape, or what works only together "
        "with another feature, is not seen."
    )


def horizon_rows(screen: Screen, kind: str, top: int | None) -> Rows:
    """Return a table of the top groups' correlations at each horizon."""
    spans = [_span(screen, horizon) for horizon in screen.horizons]
    rows: Rows = [(kind, "" if kind == "column" else "strongest", *spans, "p", "reading")]
    for name, relation in list(screen.strongest(kind).items())[:top]:
        strongest = {"column": "", "indicator": relation.detail}.get(kind, relation.indicator)
        correlations = map(_correlation_text, relation.correlations)
        rows.append((name, strongest, *correlations, _p_text(relation), _reading(screen, relation)))
    return rows


def year_rows(screen: Screen, kind: str, top: int | None) -> Rows:
    """Return a table of the top groups' correlations in each year, at their strongest horizon."""
    rows: Rows = [(kind, "over", *map(str, screen.years), "alike", "break-even fee")]
    for name, relation in list(screen.strongest(kind).items())[:top]:
        correlations = map(_correlation_text, relation.by_year)
        alike, years = relation.years_alike
        # What luck has earned pays for nothing.
        fee = f"{relation.break_even_fee:.3%}" if relation.hinted else ""
        rows.append((name, _span(screen, relation.horizon), *correlations, f"{alike}/{years}", fee))
    return rows


def screen_entries(screen: Screen, kind: str) -> list[dict[str, Any]]:
    """Return a row for each group of this kind, for JSON, CSV and pandas."""
    entries = []
    for name, relation in screen.strongest(kind).items():
        alike, years = relation.years_alike
        entry = {
            "kind": kind,
            "feature": name,
            "column": relation.column,
            "horizon": relation.horizon,
            "score": relation.score,
            "p_value": relation.p_value,
            "informative": relation.informative,
            "break_even_fee": relation.break_even_fee,
            "pays_fees": screen.pays(relation),
            "years_alike": alike,
            "years": years,
        }
        for horizon, correlation in zip(screen.horizons, relation.correlations, strict=True):
            entry[f"correlation_{horizon}"] = correlation
        for year, yearly in zip(screen.years, relation.by_year, strict=True):
            entry[f"year_{year}"] = yearly
        entries.append(entry)
    return entries


def screen_json(screen: Screen, entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Return what `freqai-ppo screen --format json` prints, around these entries."""
    about = asdict(screen)
    del about["relations"]
    about["start"] = datetime.fromtimestamp(screen.start, UTC).isoformat()
    about["end"] = datetime.fromtimestamp(screen.end, UTC).isoformat()
    return {"version": 1, **about, "features": entries, "next": after_screen(screen)}


def _reading(screen: Screen, relation: Relation) -> str:
    """Sum a relation up in a word or three."""
    if relation.informative:
        return "informative" if screen.pays(relation) else "informative, below fees"
    return "a hint" if relation.hinted else "noise"


def _span(screen: Screen, horizon: int) -> str:
    """Return a number of candles as a length of time, such as "4d"."""
    return timeframe_name(horizon * screen.candle_seconds)


def _correlation_text(value: float | None) -> str:
    if value is None:
        return ""
    return f"{round(value, 3) + 0.0:+.3f}"  # the sum turns -0.0 into 0.0


def _p_text(relation: Relation) -> str:
    """Return the p-value rounded up, so that none seems to pass that does not."""
    return f"{math.ceil(1000 * relation.p_value) / 1000:.3f}"
