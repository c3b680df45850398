"""A track record's pooled importance, and the advice that follows from it."""

from collections.abc import Callable
from typing import Any

from freqai_ppo.agent.record import Importance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import USED, Pooled, idle, pooled, relations_of
from freqai_ppo.screening.screen import Relation
from freqai_ppo.text import Rows, columns, count, day, interval, listed, share_bar, wrapped

_VALUE = ("value", "value_low", "value_high", "significant", "gross", "fees")
_FIGURES = ("columns", "reliance", *_VALUE, "direction")
_OPINIONS = ("try_deleting", "informative", "second_opinion")
ENTRY_KEYS = ("kind", "feature", *_FIGURES, "used_in", "windows", *_OPINIONS)
_LISTS = {
    "period": "indicator_periods_candles",
    "timeframe": "include_timeframes",
    "pair": "include_corr_pairlist",
}
POOLED = "on the candles after each training, traded or on paper"


def second_opinion(result: Pooled, relation: Relation | None) -> str | None:
    """`relation` is of its strongest column in the screen."""
    if not relation:
        return None
    if relation.found:
        return "used and informative" if result.used_in else "informative and unused"
    if result.entry.significant:
        return "helps, though not alone"
    if relation.hinted:
        return "used, and a hint" if result.used_in else "a hint, and unused"
    return "used but noise" if result.used_in else "unused, and noise"


def reading(result: Pooled, relation: Relation | None) -> str:
    alone = "used, no proven help" if result.used_in else "hardly used"
    return second_opinion(result, relation) or ("helps" if result.entry.significant else alone)


def push(entry: Importance) -> str:
    """Where a high reading pushes the agent."""
    return "long" if entry.direction > 0.5 else "short" if entry.direction < -0.5 else "mixed"


def pooled_rows(
    track: TrackRecord, kind: str, top: int | None, share: Callable[[float], str] = share_bar
) -> Rows:
    """What is used; and past the top, too, what the screen finds."""
    results, relations = pooled(track, kind), relations_of(track, kind)
    used = [result for result in results if result.entry.reliance][:top]
    found = {name for name, relation in relations.items() if relation.found}
    more = [r for r in results if r not in used and r.entry.feature in found][:top]
    rows: Rows = [(kind, "used in", "reliance", "value (profit lost)", "high is", "reading")]
    for result in used + more:
        entry, directed = result.entry, kind in ("indicator", "column", "correlation")
        value = interval(entry.value, entry.value_low, entry.value_high) + "*" * entry.significant
        rows.append(
            (
                entry.feature,
                f"{result.used_in}/{result.windows}",
                share(entry.reliance),
                value if entry.reliance else "",
                push(entry) if directed and entry.reliance else "",
                reading(result, relations.get(entry.feature)),
            )
        )
    return rows


def pooled_table(track: TrackRecord, kind: str, top: int | None) -> list[str]:
    results, rows = pooled(track, kind), pooled_rows(track, kind, top)
    if len(rows) == 1:
        return ["No feature changed a decision, so there is nothing to rank."]
    notes = ["* helps by more than luck."] * any(result.entry.significant for result in results)
    shown = {row[0] for row in rows[1:]}
    if rest := [result for result in results if result.entry.feature not in shown]:
        unused = sum(not result.entry.reliance for result in rest)
        notes.append(f"{len(rest)} more, of which {unused} changed no decision.")
    return [*columns(rows, "<><<<<"), *wrapped(" ".join(notes))]


def opinion_lines(track: TrackRecord) -> list[str]:
    if not (screen := track.screen):
        return []
    return wrapped(
        f"Informative or noise is by the screen, with no agent, from {day(screen.start)} to "
        f"{day(screen.end)}. It can find a Sharpe ratio from {screen.detectable_sharpe:.1f}."
    )


def importance_entries(track: TrackRecord, kind: str) -> list[dict[str, Any]]:
    """For JSON, CSV and pandas."""
    unused, relations = {r.entry.feature for r in idle(track, kind)}, relations_of(track, kind)

    def entry(result: Pooled) -> dict[str, Any]:
        relation = relations.get(name := result.entry.feature)
        figures = (getattr(result.entry, figure) for figure in _FIGURES)
        opinions = name in unused, relation and relation.found, second_opinion(result, relation)
        values = kind, name, *figures, result.used_in, result.windows, *opinions
        return dict(zip(ENTRY_KEYS, values, strict=True))

    return list(map(entry, pooled(track, kind)))


def advice(track: TrackRecord, most: int = 12) -> list[str]:
    title, tips = advice_of(track, most)
    return wrapped(title) * bool(tips) + [f"  {part}" for tip in tips for part in wrapped(tip)]


def advice_of(track: TrackRecord, most: int) -> tuple[str, list[str]]:
    lines = []
    if unused := idle(track, "indicator"):
        before = sum(result.entry.columns for result in pooled(track, "indicator"))
        after = before - sum(result.entry.columns for result in unused)
        names = listed([result.entry.feature for result in unused], most)
        lines.append(
            f"delete, or list in exclude_features ({before} columns become {after}): {names}"
        )
    for kind, setting in _LISTS.items():
        values = [result.entry.feature.removeprefix(f"{kind} ") for result in idle(track, kind)]
        # FreqAI needs the traded pair and timeframe.
        needed = ("own", track.windows[0].record.timeframe)
        if values := [value for value in values if value not in needed]:
            lines.append(f"{setting}: remove {listed(values, most)}")
    shifts = {result.entry.feature for result in pooled(track, "shift")}
    kept = shifts - {result.entry.feature for result in idle(track, "shift")}
    longest, enough = (
        max((int(s.split()[1]) for s in found), default=0) for found in (shifts, kept)
    )
    if enough < longest:
        lines.append(f"include_shifted_candles: {longest} -> {enough}")
    title = (
        f"To save time: these changed under {USED:.0%} of decisions in each of "
        f"{count(len(track.trainings), 'window')}, and the screen has no hint of them."
    )
    return title, lines
