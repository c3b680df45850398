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
    tables = [
        horizon_rows(screen, kind)[: top and top + 1],
        year_rows(screen, kind)[: top and top + 1],
    ]
    lines = [*wrapped(answer(screen)), "", "Correlation with the return over the next:"]
    lines += columns(tables[0], "<<" + ">" * (len(screen.horizons) + 1) + "<")
    if (rest := len(screen.strongest(kind)) - len(tables[0]) + 1) > 0:
        lines.append(f"{rest} weaker ones are left out. --by {kind} lists all.")
    lines += ["", "At its strongest horizon, by year:"]
    lines += columns(tables[1], "<" + ">" * (len(tables[1][0]) - 1))
    lines += ["", *wrapped(method(screen)), "", *wrapped(after_screen(screen))]
    return block(f"Screen  {title(screen)}", lines)


def title(screen: Screen, between: str = "  ") -> str:
    sizes = f"{count(screen.pairs, 'pair')}, {count(len(screen.relations), 'column')}"
    return f"{sizes}{between}{day(screen.start)} to {day(screen.end)}"


def answer(screen: Screen) -> str:
    if found := screen.found:
        names = listed(list(dict.fromkeys(relation.indicator for relation in found)))
        paying = sum(map(screen.pays, found))
        return (
            f"FOUND: {count(len(found), 'column')} related to later returns, of {names}. "
            f"{paying or 'None'} of them could pay a fee of {screen.fee:.3%}."
        )
    return (
        "NOTHING FOUND: no column is related to later returns by more than luck. These candles "
        f"would show one that gives a yearly Sharpe ratio of {screen.detectable_sharpe:.1f}."
    )


def method(screen: Screen) -> str:
    tests = len(screen.relations) * len(screen.horizons)
    return (
        f"p allows for all {tests:,} columns and horizons, and must be {FOUND_AT} or less. A hint "
        "would pass only if nothing else had been tried. A U shape, or what works only together "
        "with another feature, is not seen."
    )


def horizon_rows(screen: Screen, kind: str) -> Rows:
    spans = [span(screen, horizon) for horizon in screen.horizons]
    rows: Rows = [(kind, "strongest" * (kind != "column"), *spans, "p", "reading")]
    for name, own in screen.strongest(kind).items():
        detail = {"column": "", "indicator": own.detail}.get(kind, own.indicator)
        figures = map(_correlation, own.correlations)
        rows.append((name, detail, *figures, _p(own), reading(screen, own)))
    return rows


def year_rows(screen: Screen, kind: str) -> Rows:
    rows: Rows = [(kind, "over", *map(str, screen.years), "alike", "break-even fee")]
    for name, own in screen.strongest(kind).items():
        years, alike = map(_correlation, own.by_year), "{}/{}".format(*own.years_alike)
        # What luck has earned pays for nothing.
        fee = f"{own.break_even_fee:.3%}" if own.hinted else ""
        rows.append((name, span(screen, own.horizon), *years, alike, fee))
    return rows


def reading(screen: Screen, relation: Relation) -> str:
    if relation.found:
        return "informative" if screen.pays(relation) else "informative, below fees"
    return "a hint" if relation.hinted else "noise"


def span(screen: Screen, horizon: int) -> str:
    return timeframe_name(horizon * screen.candle_seconds)


def screen_entries(screen: Screen, kind: str) -> list[dict[str, Any]]:
    """For JSON, CSV and pandas."""
    return [
        {
            "kind": kind,
            "feature": name,
            **{key: getattr(own, key) for key in ("column", "horizon", "score", "p_value")},
            "informative": own.found,
            "break_even_fee": own.break_even_fee,
            "pays_fees": screen.pays(own),
            **dict(zip(("years_alike", "years"), own.years_alike, strict=True)),
            **{
                f"correlation_{h}": c
                for h, c in zip(screen.horizons, own.correlations, strict=True)
            },
            **{f"year_{year}": c for year, c in zip(screen.years, own.by_year, strict=True)},
        }
        for name, own in screen.strongest(kind).items()
    ]


def screen_json(screen: Screen, entries: list[dict[str, Any]]) -> dict[str, Any]:
    about = {key: value for key, value in asdict(screen).items() if key != "relations"}
    about |= {k: datetime.fromtimestamp(about[k], UTC).isoformat() for k in ("start", "end")}
    return {"version": 1, **about, "features": entries, "next": after_screen(screen)}


def _correlation(value: float | None) -> str:
    return "" if value is None else f"{round(value, 3) + 0.0:+.3f}"


def _p(relation: Relation) -> str:
    """Rounded up, so that none seems to pass that does not."""
    return f"{math.ceil(1000 * relation.p_value) / 1000:.3f}"
