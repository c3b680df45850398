"""A track record's pooled importance, and the advice that follows from it."""

from collections.abc import Callable, Sequence
from typing import Any

from freqai_ppo.agent.record import Importance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import USED, Pooled, idle, pooled, relations_of
from freqai_ppo.screening.screen import Relation
from freqai_ppo.text import Rows, columns, count, day, interval, listed, share_bar, wrapped

POOLED = "on the candles after each training, traded or on paper"
_FIGURES = (  # the fields of `Importance` that an entry has
    "columns",
    "reliance",
    "value",
    "value_low",
    "value_high",
    "significant",
    "gross",
    "fees",
    "direction",
)
ENTRY_KEYS = (
    "kind",
    "feature",
    *_FIGURES,
    "used_in",
    "windows",
    "try_deleting",
    "informative",
    "second_opinion",
)
_KINDS_WITH_DIRECTION = ("indicator", "column", "correlation")
_LIST_SETTINGS = {  # by kind of group, FreqAI's setting that lists them
    "period": "indicator_periods_candles",
    "timeframe": "include_timeframes",
    "pair": "include_corr_pairlist",
}


def second_opinion(result: Pooled, relation: Relation | None) -> str | None:
    """Say how the agents' use of a feature fits with the screen, or None without a screen.

    `relation` is of the feature's strongest column.
    """
    if not relation:
        return None
    if relation.informative:
        return "used and informative" if result.used_in else "informative and unused"
    if result.entry.significant:
        return "helps, though not alone"
    if relation.hinted:
        return "used, and a hint" if result.used_in else "a hint, and unused"
    return "used but noise" if result.used_in else "unused, and noise"


def reading(result: Pooled, relation: Relation | None) -> str:
    """Sum a feature up in a few words, with the screen's opinion if there is one."""
    opinion = second_opinion(result, relation)
    if opinion:
        return opinion
    if result.entry.significant:
        return "helps"
    return "used, no proven help" if result.used_in else "hardly used"


def push(entry: Importance) -> str:
    """Return the side to which a high reading pushes the agent."""
    if entry.direction > 0.5:
        return "long"
    if entry.direction < -0.5:
        return "short"
    return "mixed"


def value_text(entry: Importance) -> str:
    """Return a feature's value with its interval, and a star if it is more than luck."""
    text = interval(entry.value, entry.value_low, entry.value_high)
    return f"{text}*" if entry.significant else text


def pooled_rows(
    track: TrackRecord,
    kind: str,
    results: Sequence[Pooled],
    top: int | None,
    share_text: Callable[[float], str] = share_bar,
) -> Rows:
    """Return a table of the top results that are used, and then of others that the screen finds."""
    relations = relations_of(track, kind)
    used = [result for result in results if result.entry.reliance][:top]
    informative = {name for name, relation in relations.items() if relation.informative}
    others = [
        result for result in results if result.entry.feature in informative and result not in used
    ]
    rows: Rows = [(kind, "used in", "reliance", "value (profit lost)", "high is", "reading")]
    for result in used + others[:top]:
        entry = result.entry
        rows.append(
            (
                entry.feature,
                f"{result.used_in}/{result.windows}",
                share_text(entry.reliance),
                value_text(entry) if entry.reliance else "",
                push(entry) if entry.reliance and kind in _KINDS_WITH_DIRECTION else "",
                reading(result, relations.get(entry.feature)),
            )
        )
    return rows


def pooled_table(track: TrackRecord, kind: str, top: int | None) -> list[str]:
    """Return the lines of the ranking by this kind of group, with a note on what is left out."""
    results = pooled(track, kind)
    rows = pooled_rows(track, kind, results, top)
    if len(rows) == 1:
        return ["No feature changed a decision, so there is nothing to rank."]
    notes = []
    if any(result.entry.significant for result in results):
        notes.append("* helps by more than luck.")
    shown = {row[0] for row in rows[1:]}
    rest = [result for result in results if result.entry.feature not in shown]
    if rest:
        unused = sum(not result.entry.reliance for result in rest)
        notes.append(f"{len(rest)} more, of which {unused} changed no decision.")
    return [*columns(rows, "<><<<<"), *wrapped(" ".join(notes))]


def opinion_lines(track: TrackRecord) -> list[str]:
    """Return the note on where the ranking's second opinion comes from, if there is a screen."""
    screen = track.screen
    if not screen:
        return []
    return wrapped(
        f"Informative or noise is by the screen, with no agent, from {day(screen.start)} to "
        f"{day(screen.end)}. It can find a Sharpe ratio from {screen.detectable_sharpe:.1f}."
    )


def importance_entries(track: TrackRecord, kind: str) -> list[dict[str, Any]]:
    """Return the ranking as rows with the keys ENTRY_KEYS, for JSON, CSV and pandas."""
    unused = {result.entry.feature for result in idle(track, kind)}
    relations = relations_of(track, kind)
    entries = []
    for result in pooled(track, kind):
        name = result.entry.feature
        relation = relations.get(name)
        entries.append(
            {
                "kind": kind,
                "feature": name,
                **{figure: getattr(result.entry, figure) for figure in _FIGURES},
                "used_in": result.used_in,
                "windows": result.windows,
                "try_deleting": name in unused,
                "informative": relation.informative if relation else None,
                "second_opinion": second_opinion(result, relation),
            }
        )
    return entries


def advice(track: TrackRecord, most: int = 12) -> list[str]:
    """Return the lines that say which features to delete. Each tip names at most so many."""
    tips = advice_tips(track, most)
    if not tips:
        return []
    return wrapped(advice_title(track)) + [f"  {line}" for tip in tips for line in wrapped(tip)]


def advice_title(track: TrackRecord) -> str:
    """Return the sentence that says why the tips are given."""
    return (
        f"To save time: these changed under {USED:.0%} of decisions in each of "
        f"{count(len(track.trainings), 'window')}, and the screen has no hint of them."
    )


def advice_tips(track: TrackRecord, most: int) -> list[str]:
    """Return the changes of settings that would drop only what no agent used."""
    tips = []
    unused = idle(track, "indicator")
    if unused:
        before = sum(result.entry.columns for result in pooled(track, "indicator"))
        after = before - sum(result.entry.columns for result in unused)
        names = listed([result.entry.feature for result in unused], most)
        tips.append(
            f"delete, or list in exclude_features ({before} columns become {after}): {names}"
        )

    # FreqAI needs the traded pair and timeframe.
    needed = ("own", track.windows[0].record.timeframe)
    for kind, setting in _LIST_SETTINGS.items():
        values = [value for value in _values(idle(track, kind), kind) if value not in needed]
        if values:
            tips.append(f"{setting}: remove {listed(values, most)}")

    shifts = set(map(int, _values(pooled(track, "shift"), "shift")))
    idle_shifts = set(map(int, _values(idle(track, "shift"), "shift")))
    longest = max(shifts, default=0)
    enough = max(shifts - idle_shifts, default=0)
    if enough < longest:
        tips.append(f"include_shifted_candles: {longest} -> {enough}")
    return tips


def _values(results: Sequence[Pooled], kind: str) -> list[str]:
    """Return the groups' names without their kind: "4h" for "timeframe 4h"."""
    return [result.entry.feature.removeprefix(f"{kind} ") for result in results]
