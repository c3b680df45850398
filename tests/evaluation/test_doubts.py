"""What cannot be evidence is never proven, and says so wherever its figures stand."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from freqai_ppo.evaluation.comparison import Contender
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.report.comparison_text import comparison_json
from freqai_ppo.report.page import track_page
from freqai_ppo.report.result import result_json
from freqai_ppo.report.runs_text import runs_json, runs_text
from freqai_ppo.report.summary import summary
from freqai_ppo.report.window_table import leak_warning
from freqai_ppo.storage.track_store import TrackStore
from tests.track_records import random_market, record_of, track_of

PROVEN = "EDGE PROVEN"


def foreseeing(record, foresight=0.8, hours=500):
    window = replace(record.window, split=record.window.end - timedelta(hours=hours))
    validation = replace(record.validation, foresight=foresight)
    return replace(record, window=window, validation=validation)


def trained_later(record):
    return replace(record, window=replace(record.window, end=record_of(5).window.end))


def strong_track(change=lambda record: record):
    track = track_of(*random_market(0, skill=0.5))
    first, *later = track.windows
    return replace(track, windows=[replace(first, record=change(first.record)), *later])


@pytest.mark.parametrize(
    ("change", "name"), [(foreseeing, "leak alarm"), (trained_later, "seen dates")]
)
def test_a_doubt_ends_the_proof_and_is_marked_everywhere(tmp_path, change, name):
    sound = strong_track()
    assert sound.proven
    assert PROVEN in summary(sound, 3)
    assert result_json(sound)["doubts"] == []

    store = TrackStore(tmp_path)
    track = strong_track(change)
    paths = [store.traded_path("A/B", window.start, "key") for window in track.windows]
    for path, window in zip(paths, track.windows, strict=True):
        store.save_traded(path, window)
    store.save_backtest(track, paths)

    track = store.backtest()
    figures = result_json(track)
    assert (figures["proven"], figures["doubts"]) == (False, [name])
    assert figures["caveats"][0].startswith(name.upper())
    assert PROVEN not in summary(track, 3)
    assert name.upper() in summary(track, 3)
    assert name.upper() in track_page(track).decode()
    assert comparison_json(Contender.of(sound), Contender.of(track))["b_is"] == "unknown"
    listed = [("ppo", *run) for run in store.listing()]
    assert name.upper() in runs_text(listed)
    assert [run["doubt"] for run in runs_json(listed)["runs"]] == [name]


@pytest.mark.parametrize(
    ("foresight", "hours", "is_alarm"),
    [(0.46, 500, True), (0.44, 5000, False), (0.5, 30, False), (0.9, 30, True)],
)
def test_the_alarm_needs_more_foresight_than_markets_and_luck_allow(foresight, hours, is_alarm):
    assert bool(leak_warning(foreseeing(record_of(), foresight, hours))) == is_alarm


def test_a_filter_that_reads_the_coming_candle_raises_the_leak_alarm_and_an_honest_one_none():
    def filtered(lag):
        positions, returns = random_market(0, windows=15)
        track = track_of(positions, returns)
        agrees = np.roll(returns, lag) * np.array([0, 1, -1])[positions] > 0
        signals = np.tile((positions * agrees)[:, None], 4).reshape(15, -1, 4)
        windows = map(OutOfSample.with_signals, track.windows, signals)
        return replace(track, windows=list(windows))

    assert filtered(0).gate.evidence > 20
    assert [doubt.name for doubt in filtered(0).doubts] == ["leak alarm"]
    assert not filtered(0).proven
    assert filtered(1).doubts == []
