"""A bot's memory of its rule's signals."""

import pandas as pd

from freqai_ppo.freqai.rule_memory import RULE_SIGNALS, RuleMemory

DATES = pd.date_range("2024-01-01", periods=10, freq="h", tz="UTC")


def frame(first, stop, signal):
    columns = dict.fromkeys(["open", "high", "low", *RULE_SIGNALS.values()], float(signal))
    return pd.DataFrame({"date": DATES[first:stop], **columns})


def test_remembered_signals_stand_and_the_newest_candle_is_the_frames():
    memory = RuleMemory()
    memory.keep("A", frame(0, 5, signal=1))
    assert memory.extended("A", frame(2, 5, 0))["rule_enter_long"].tolist() == [1, 1, 1, 1, 0]
    assert memory.extended("A", frame(3, 7, 2))["rule_enter_long"].tolist() == [1] * 4 + [0, 2, 2]


def test_after_a_gap_or_a_failed_download_the_history_is_asked_for_again():
    memory = RuleMemory()
    memory.keep("A", frame(0, 5, 1))
    assert not memory.reaches("A", DATES[6])
    memory.keep("A", pd.DataFrame())
    assert memory.reaches("A", DATES[6])
    assert len(memory.extended("A", frame(6, 9, 0))) == 3
    assert not memory.reaches("A", DATES[7])
