"""What makes a track record no evidence, however well it did."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freqai_ppo.agent.record import LEAK, LEAK_ERRORS
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.market.table import steps_of
from freqai_ppo.text import count, listed, moment

LEAK_ALARM = "leak alarm"
SEEN_DATES = "seen dates"


class Doubt(NamedTuple):
    """A reason why a track record is no evidence, however well it did."""

    name: str
    sentence: str
    next_step: str


def doubts_about(windows: Sequence[OutOfSample]) -> list[Doubt]:
    """Return the reasons why these windows can prove nothing. Most have none."""
    doubts = _leak_alarm(windows) or _leaking_signals(windows), _seen_dates(windows)
    return [doubt for doubt in doubts if doubt]


def _leak_alarm(windows: Sequence[OutOfSample]) -> Doubt | None:
    """Return a doubt if an agent foresaw its validation rows better than any market allows."""
    records = (window.record for window in windows)
    alarmed = {record.fingerprint: record for record in records if record.has_leak_alarm}
    if not alarmed:
        return None
    foresight = max(record.validation.foresight for record in alarmed.values())
    columns = (entry for window in windows for entry in window.groups.get("column", []))
    leading = max(columns, key=lambda entry: entry.value, default=None)
    suspect = listed([leading.feature]) if leading else "a feature"
    return Doubt(
        LEAK_ALARM,
        f"LEAK ALARM in {count(len(alarmed), 'window')}: the agent's position correlates up to "
        f"{foresight:.2f} with the coming return. No bot could make these trades.",
        f"check whether {suspect} holds a later candle, as by shift(-1) or a centred window.",
    )


def _leaking_signals(windows: Sequence[OutOfSample]) -> Doubt | None:
    """Return a doubt if the strategy overrules its agent better than any market allows."""
    gains = []  # for each action that it changed, what that gained on the coming candle
    for window in windows:
        if window.signals is not None:
            returns = candle_returns(window.prices.opens)[: len(window.table)]
            agents = np.sign(steps_of(window.table[: len(returns), :3]))
            changes = np.sign(steps_of(window.signals[: len(returns), :3]) - agents)
            leaning = np.sign(changes.sum(axis=1))
            gains += (leaning * returns)[leaning != 0].tolist()
    if not any(gains):
        return None
    foresight = np.mean(gains) / np.sqrt(np.mean(np.square(gains)))
    if foresight < max(LEAK, LEAK_ERRORS / np.sqrt(len(gains))):
        return None
    return Doubt(
        LEAK_ALARM,
        f"LEAK ALARM: where the strategy's signals overrule the agent, they correlate "
        f"{foresight:.2f} with the coming return. No bot could make these trades.",
        "check whether your signals read a later candle, as by shift(-1) or a centred window.",
    )


def _seen_dates(windows: Sequence[OutOfSample]) -> Doubt | None:
    """Return a doubt if an agent traded candles that it was trained on."""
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
