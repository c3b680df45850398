import os
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import Origin, TrackRecord
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.walkforward.dictionary import dictionary_of
from harness.arrays import PAIR, config_of, data_from, hour, window_from
from tests.rules import fit_follower
from tests.track_records import random_market, track_of

DATA = data_from(np.random.default_rng(0).standard_normal((400, 2)), np.arange(1.0, 401))


def agent_of(end, fingerprint="a", **record):
    agent = fit_follower(dictionary_of(window_from(DATA, end, config_of())))
    return replace(agent, record=replace(agent.record, fingerprint=fingerprint, **record))


def test_the_newest_sound_agent_is_found_and_a_bot_sees_none_of_a_backtests(tmp_path):
    store = Store(tmp_path, bot=True)
    agents = [agent_of(end) for end in (200, 300, 400)]
    for agent in agents:
        store.save(agent, b"")
    os.truncate(store.path_of(agents[2].record), 100)
    assert store.newest_agent(PAIR).record.window.end == hour(300)
    assert Store(tmp_path, bot=False).newest_agent(PAIR) is None
    store.purge(PAIR, keep=2)
    assert [store.path_of(agent.record).exists() for agent in agents] == [False, True, True]


def test_an_agent_is_loaded_with_its_own_fuller_record_and_a_replaced_one_is_kept(tmp_path):
    store = Store(tmp_path, bot=False)
    agent = agent_of(200)
    store.save(agent, b"")
    store.save_record(replace(agent.record, importance_method="measured"))
    assert store.newest_agent(PAIR).record.importance_method == "measured"
    store.save_record(agent_of(200, "b", importance_method="another's").record)
    assert store.newest_agent(PAIR).record.importance_method == ""
    (kept,) = tmp_path.glob("reports/*/superseded/*_a.json")
    assert '"measured"' in kept.read_text()


def test_a_pairs_name_is_never_a_path(tmp_path):
    store = Store(tmp_path / "models", bot=False)
    agent = agent_of(200, pair="../../up")
    store.save(agent, b"")
    store.save_record(agent.record)
    assert [path.name for path in tmp_path.iterdir()] == ["models"]
    assert store.newest_agent("../../up").record.pair == "../../up"


def test_a_chart_gets_the_backtest_of_its_own_strategy_file_and_dates(tmp_path):
    tracks = TrackStore(tmp_path)
    windows = track_of(*random_market(0, windows=2)).windows
    paths = [tracks.traded_path("A/B", w.start, "key") for w in windows]
    for path, window in zip(paths, windows, strict=True):
        tracks.save_traded(path, window)
    for rule, size, source in (("always", 2, "old"), ("edge", 1, "old"), ("promising", 2, "new")):
        track = TrackRecord("", windows[:size], rule, origin=Origin(source=source))
        tracks.save_backtest(track, paths[:size])

    def charted(source, hours):
        return tracks.charted(source, hour(0).timestamp(), hour(hours).timestamp()).trade_when

    assert [charted("old", hours) for hours in (400, 200, 100)] == ["always", "edge", "edge"]
    assert charted("edited since", 200) == "promising"


def test_a_repeated_backtest_is_one_run_and_only_other_rules_are_a_trial(tmp_path):
    tracks = TrackStore(tmp_path)
    windows = track_of(*random_market(0, windows=2)).windows
    paths = {tracks.traded_path("A/B", w.start, "key"): w for w in windows}
    for path, window in paths.items():
        tracks.save_traded(path, window)
    plain = TrackRecord("", windows, "always")
    backtests = [
        plain,
        plain,
        replace(plain, trade_when="edge"),
        replace(plain, origin=Origin(rules="a filter")),
        replace(plain, known_wallets=[replace(plain.wallets[0], stake=0.5)]),
        replace(plain, trade_when="record"),
    ]
    runs = [tracks.save_backtest(track, list(paths)) for track in backtests]
    assert [track.trials for track, _ in runs] == [1, 1, 1, 2, 3, 3]
    assert [tracks.backtest(back).trade_when for back in (3, 4)] == ["edge", "always"]
    with pytest.raises(UserError, match="holds 5 finished backtests"):
        tracks.backtest(5)

    tracks.save_backtest(replace(plain, origin=Origin(epochs=100)), list(paths))
    assert tracks.save_backtest(plain, list(paths))[0].trials == 103

    os.truncate(next(iter(paths)), 100)
    with pytest.raises(UserError, match="is missing or damaged"):  # the rest might look better
        tracks.backtest()


def test_a_run_that_is_stored_again_replaces_its_draft_only_once_it_is_written(
    tmp_path, monkeypatch
):
    tracks = TrackStore(tmp_path)
    track = track_of(*random_market(0, windows=1))
    paths = [tracks.traded_path("A/B", track.start, "key")]
    tracks.save_traded(paths[0], track.windows[0])
    _, draft = tracks.save_backtest(track, paths)
    final = replace(track, trade_when="always")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", Mock(side_effect=OSError("The disk is full")))
        with pytest.raises(OSError, match="full"):
            tracks.save_backtest(final, paths, draft)
    assert tracks.backtest().trade_when == "promising"

    stored, _ = tracks.save_backtest(final, paths, draft)
    assert (tracks.numbers(), stored.trials, tracks.backtest().trade_when) == ([1], 1, "always")
