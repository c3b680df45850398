"""What makes a track record no evidence, however well it did."""

from collections.abc import Sequence
from typing import NamedTuple

from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.text import count, listed, moment

LEAK_ALARM = "leak alarm"
SEEN_DATES = "seen dates"


class Doubt(NamedTuple):
    name: str
    sentence: str
    next_step: str


def doubts_of(windows: Sequence[OutOfSample]) -> list[Doubt]:
    """Return why these windows can prove nothing. Most runs have no such reason."""
    return [doubt for doubt in (_leak_alarm(windows), _seen_dates(windows)) if doubt]


def _leak_alarm(windows: Sequence[OutOfSample]) -> Doubt | None:
    alarmed = {w.record.fingerprint: w.record for w in windows if w.record.has_leak_alarm}
    if not alarmed:
        return None
    worst = max(alarmed.values(), key=lambda record: record.validation.foresight)
    columns = (entry for window in windows for entry in window.groups.get("column", []))
    leading = max(columns, key=lambda entry: entry.value, default=None)
    suspect = listed([leading.feature]) if leading else "a feature"
    return Doubt(
        LEAK_ALARM,
        f"LEAK ALARM in {count(len(alarmed), 'window')}: the agent's position correlates up to "
        f"{worst.validation.foresight:.2f} with the coming return. No bot could make these trades.",
        f"check whether {suspect} holds a later candle, as by shift(-1) or a centred window.",
    )


def _seen_dates(windows: Sequence[OutOfSample]) -> Doubt | None:
    # A bot's agent may decide on its training's last candle: that order is still in the future.
    ends = [
        window.record.window.end
        for window in windows
        if window.times[0] + window.step < window.record.window.end.timestamp()
    ]
    if not ends:
        return None
    end = moment(max(ends))
    return Doubt(
        SEEN_DATES,
        f"SEEN DATES: the frozen agent was trained on candles up to {end}, so its results before "
        "then say nothing of its skill.",
        f"backtest the frozen agent from {end} on.",
    )
