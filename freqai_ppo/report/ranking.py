"""A track record's pooled importance, and the advice that follows from it."""

from freqai_ppo.agent.record import Importance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import USED, Pooled, idle, pooled
from freqai_ppo.text import columns, count, interval, listed, share_bar, wrapped

_LISTS = {
    "period": "indicator_periods_candles",
    "timeframe": "include_timeframes",
    "pair": "include_corr_pairlist",
}


def reading(result: Pooled) -> str:
    if result.entry.significant:
        return "helps"
    return "used, no proven help" if result.used_in else "hardly used"


def push(entry: Importance) -> str:
    """Where a high reading pushes the agent."""
    return "long" if entry.direction > 0.5 else "short" if entry.direction < -0.5 else "mixed"


def pooled_table(track: TrackRecord, kind: str, top: int | None) -> list[str]:
    results = pooled(track, kind)
    used = [result for result in results if result.entry.reliance]
    if not used:
        return ["No feature changed a decision, so there is nothing to rank."]
    rows = [(kind, "used in", "reliance", "value (profit lost without it)", "high is", "reading")]
    for result in used[:top]:
        entry = result.entry
        rows.append(
            (
                entry.feature,
                f"{result.used_in}/{result.windows}",
                share_bar(entry.reliance),
                interval(entry.value, entry.value_low, entry.value_high),
                push(entry) if kind in ("indicator", "column", "correlation") else "",
                reading(result),
            )
        )
    lines = columns(rows, "<><<<<")
    if rest := len(results) - len(used[:top]):
        lines.append(f"{rest} more, of which {len(results) - len(used)} changed no decision.")
    return lines


def advice(track: TrackRecord, most: int = 12) -> list[str]:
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
    if not lines:
        return []
    windows = count(len(track.trainings), "window")
    title = f"Try next, and check it on later dates. These changed under {USED:.0%} of decisions in"
    tips = [f"  {part}" for line in lines for part in wrapped(line)]
    return wrapped(f"{title} each of {windows}:") + tips
