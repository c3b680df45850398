"""A bot that continues its backtest's track record, or says why it does not."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import StoppedError, TrainingError, UserError
from freqai_ppo.evaluation.gate import GateRule
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.walkforward.paper import walked
from harness.arrays import hour
from tests.stand_in import FIRST, SWING, A, B, candles_with

PERIOD = 72  # hours
TURN = FIRST + 24 * 13
CANDLES = candles_with(np.where(np.arange(len(SWING)) < TURN, 0.004, -0.008))
# A stored backtest is known by its candles' digest, and their last digits depend on the processor.
CANDLES = CANDLES.round(dict.fromkeys(("open", "high", "low", "close"), 4))
CONTINUES = "The track record continues the backtest's"
WITHOUT_BACKTEST = "a track record of its own"
# Release ebe160c left it: two backtests of the bot's dates, the second with its settings and
# up to hour 216, and a bot that continued that one from hour 220 until it was killed at 245.
STOPPED = Path(__file__).parents[1] / "formats" / "v1" / "stopped"


@pytest.fixture
def gated(bot):
    def start(days=PERIOD / 24, **options):
        freqai = {"backtest_period_days": days, "live_retrain_hours": None}
        running = bot(freqai=freqai, trade_when="record", **options)
        running.candles = CANDLES
        running.loop.trainer.sb3_zip = lambda *_: b""  # no test here reads SB3's file
        return running

    return start


def key_of(window):
    return f"{window.record.fingerprint}{len(window.table)}"


def backtest(running, hours):
    """From FIRST on, with this bot's settings."""
    loop = replace(running.loop, store=Store(running.folder, bot=False), hooks=())
    last = FIRST + hours
    panels = [Panel(running.load(running.spec(p), hour(0), hour(last + 1))) for p in running.pairs]
    splits = [
        Split(loop.settings.window_start(hour(end)), hour(end), hour(min(end + PERIOD, last)))
        for end in range(FIRST, last, PERIOD)
    ]
    windows = walked(loop, running.fit, [(panel, split) for panel in panels for split in splits])
    tracks = TrackStore(running.folder)
    paths = [tracks.traded_path(w.record.pair, w.start, key_of(w)) for w in windows]
    for path, window in zip(paths, windows, strict=True):
        tracks.save_traded(path, window)
    return tracks.save_backtest(TrackRecord("", windows, "record"), paths)[0]


def test_it_catches_up_and_has_the_backtests_scores_across_a_restart(gated, tmp_path):
    backtest(gated(pairs=(A, B)), 100)
    first = gated(pairs=(A, B))
    assert first.run([*range(230, 260), *range(264, 300, 6)])[:2] == [1, 1]
    assert first.told[0].startswith(CONTINUES)
    second = gated(pairs=(A, B))
    second.run([*range(310, 318), *range(318, 24 * 26, 6)])
    whole = backtest(second, 24 * 26 - 1).gate
    scores = BotRecord(tmp_path).recorded().gate.scores
    assert len(whole.changes) == 2
    np.testing.assert_allclose(scores, whole.scores[: len(scores)], atol=1e-9)
    assert len(scores) >= 26
    said = [text for text in second.told if text.startswith("The gate")]
    closed = f"The gate CLOSED on {whole.date(whole.changes[1]):%Y-%m-%d}: its score is"
    assert [text[:16] for text in said[:1]] == ["The gate is open"]
    assert said[1].startswith(closed)
    assert "It opens above 0.7, which takes about +" in said[1]


def failing(work, error, is_faulty):
    def attempt(*arguments):
        if is_faulty():
            raise error
        return work(*arguments)

    return attempt


@pytest.mark.parametrize(
    ("part", "error", "hours"),
    [
        ("load", UserError("The exchange does not answer."), 1),
        ("load", UserError("The exchange does not answer."), 8),
        ("load", RuntimeError("It is none of ours."), 1),
        ("fit", TrainingError("A worker was killed."), 2),
    ],
)
def test_after_a_fault_that_passes_it_still_has_the_backtests_scores(
    gated, tmp_path, part, error, hours
):
    backtest(gated(pairs=(A, B)), 100)
    running = gated(pairs=(A, B))
    faulty = failing(getattr(running, part), error, lambda: running.now < 230 + hours)
    setattr(running, part, faulty)
    running.run([*range(230, 240), *range(240, 300, 6)])
    told = "\n".join(running.told)
    assert told.count("Taking over the backtest's track record failed, and is tried again") == 1
    assert told.count("has now been taken over") == 1
    assert WITHOUT_BACKTEST not in told
    expected = backtest(gated(pairs=(A, B)), 299).gate.scores
    scores = BotRecord(tmp_path).recorded().gate.scores
    assert len(scores) >= 12
    np.testing.assert_allclose(scores, expected[: len(scores)], atol=1e-9)


def test_a_single_failed_download_holds_up_the_bots_own_first_training(gated):
    backtest(gated(), 100)
    running = gated()
    faults = iter([True])
    running.load = failing(running.load, UserError("No answer."), lambda: next(faults, False))
    assert running.run([230, 231, 232]) == [0, 0, 1]
    assert running.trader.scheduler.agents[A].agent.record.window.end == hour(FIRST + 3 * PERIOD)


def test_a_fault_that_lasts_lets_the_bot_train_and_the_backtest_goes_in_front_later(
    gated, tmp_path
):
    backtest(gated(), 100)
    running = gated()
    record = running.trader._recorder.record
    full = OSError("No space left on device")
    record.save_earlier = failing(record.save_earlier, full, lambda: running.now < 240)
    assert running.run(range(230, 240))[-1] == 1
    assert not BotRecord(tmp_path).earlier
    running.run(range(240, 243))
    track = BotRecord(tmp_path).track()
    assert min(window.start for window in track.earlier) == hour(FIRST)
    assert max(window.until for window in track.earlier) == track.windows[0].start


def test_a_stop_during_the_handover_is_no_failure(gated):
    backtest(gated(), 100)
    running = gated()

    def stop(*_):
        running.trader.interrupt()
        raise TrainingError("Training was stopped.")

    running.fit = stop
    with pytest.raises(StoppedError):
        running.run([230])
    assert [text[: len(CONTINUES)] for text in running.told] == [CONTINUES]


def test_a_bot_whose_codes_fingerprint_changes_retrains_and_keeps_its_record_and_gate(
    gated, tmp_path, caplog
):
    backtest(gated(), 240)
    gated().run(range(240, 270, 3))
    before = BotRecord(tmp_path).recorded().gate
    upgraded = gated()
    upgraded.loop.code = "another"
    with caplog.at_level("INFO"):
        assert upgraded.run(range(270, 320, 3)) == [1] * 17
    after = BotRecord(tmp_path).recorded().gate
    assert "retraining, since the model's fit or callbacks changed" in caplog.text
    assert upgraded.told[0].startswith("The gate is open")
    assert len(after.scores) > len(before.scores)
    np.testing.assert_allclose(after.scores[: len(before.scores)], before.scores)


def test_a_late_retrain_keeps_the_backtests_date(gated, tmp_path):
    backtest(gated(), 100)
    gated().run([130])
    gated().run([150])
    assert Store(tmp_path, bot=True).records()[-1].window.end == hour(FIRST + 144)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"fee": 0.002}, "the fee changed"),
        ({"agents": 3}, "the settings changed"),
        ({"pairs": (A, B)}, f"only one of the two trades {B}"),
        ({"days": 4}, "backtest_period_days changed"),
        ({}, "the values of %-swing differ"),
    ],
)
def test_another_setup_starts_a_record_of_its_own_and_says_why(gated, tmp_path, options, reason):
    assert backtest(gated(), 24 * 10).gate.opened[-1]
    running = gated(**options)
    if not options:
        running.features = lambda _, candles: {"%-swing": 2 * SWING[candles.index]}
    running.run([240, 241])
    assert running.told[0].startswith(f"This bot starts {WITHOUT_BACKTEST}")
    assert reason in running.told[0]
    assert not BotRecord(tmp_path).track().gate.opened.any()


def test_a_backtest_with_a_leak_alarm_opens_no_gate(gated, tmp_path):
    def foreseeing():
        running = gated()
        running.candles = candles_with(0.02)
        return running

    assert backtest(foreseeing(), 24 * 10).gate.opened[-1]
    running = foreseeing()
    running.run([240, 241])
    assert "the backtest is no evidence, for its leak alarm" in running.told[0]
    assert not BotRecord(tmp_path).track().gate.opened.any()


def test_a_backtest_that_is_run_later_goes_in_front_and_replaces_none_of_the_bots_own(
    gated, tmp_path
):
    running = gated()
    running.run(range(200, 230))
    assert "its identifier holds no backtest" in running.told[0]
    before = BotRecord(tmp_path).track().windows
    backtest(running, 228)
    gated().run([230])
    track = BotRecord(tmp_path).track()
    assert max(window.until for window in track.earlier) == before[0].start
    assert track.windows[0].followed.any(axis=1).tolist() == [False] * 30 + [True]


def test_an_agent_that_arrives_while_the_gate_waits_decides_that_candle(gated):
    running = gated()
    running.run(range(2))
    state = running.trader.scheduler.agents[A]
    agent = state.agent
    state.agent = None
    gatekeeper = running.trader._gatekeeper
    allows = gatekeeper.allows

    def slowly(now):
        state.agent = agent
        return allows(now)

    gatekeeper.allows = slowly
    assert running.run([2]) == [1]


@pytest.fixture
def old_backtests(tmp_path):
    for name in ("runs", "backtest", "traded/backtest"):
        shutil.copytree(STOPPED / name, tmp_path / name)


def test_a_bot_that_a_release_stopped_goes_on_with_its_agent_its_record_and_its_gate(
    gated, tmp_path, caplog
):
    shutil.copytree(STOPPED, tmp_path, dirs_exist_ok=True)
    running = gated()
    running.open_trades = True
    running.fit = failing(running.fit, TrainingError("Not yet."), lambda: running.now < 249)
    assert running.run(range(246, 249)) == [1, 1, 1]
    old = Store(STOPPED, bot=True).newest_agent(A).record
    assert running.trader.scheduler.agents[A].agent.record.fingerprint == old.fingerprint
    assert f"{A}: retraining, since the release of freqai-ppo changed." in caplog.messages

    assert running.run(range(249, 300, 3)) == [1] * 17
    assert running.trader.scheduler.agents[A].agent.record.fingerprint != old.fingerprint
    assert running.told[0].startswith("The gate is open")
    assert WITHOUT_BACKTEST not in "".join(running.told)
    record = BotRecord(tmp_path).recorded()
    assert record.trials == 2
    # As that release had them under its own gate, when it went on itself
    scores = replace(record, gate_rule=GateRule(1.3, 0.3)).gate.scores
    assert scores[-4:] == pytest.approx([2.043708, 2.119140, 2.280800, 2.384563])


def test_a_first_bot_continues_the_backtest_that_a_release_ran(gated, tmp_path, old_backtests):
    running = gated()
    running.run([220, 228, 229])
    assert running.told[0].startswith(CONTINUES)
    record = BotRecord(tmp_path).recorded()
    assert record.trials == 2
    np.testing.assert_allclose(record.gate.scores, BotRecord(STOPPED).recorded().gate.scores)


@pytest.mark.parametrize(("options", "code"), [({"agents": 2}, ""), ({}, "a fit of one's own")])
def test_a_releases_backtest_that_may_have_had_another_setup_is_to_be_run_once_more(
    gated, old_backtests, options, code
):
    def start():
        running = gated(**options)
        running.loop.code = code
        return running

    running = start()
    running.run([220])
    assert "another release of freqai-ppo ran the backtest" in running.told[0]
    assert running.told[0].endswith("run it once more as it is, and restart the bot.")
    backtest(start(), 216)
    running = start()
    running.run([221])
    assert running.told[0].startswith(CONTINUES)


def test_rerunning_a_releases_backtest_is_no_further_try_and_an_edit_is_one(gated, old_backtests):
    runs = [
        backtest(gated(), 216),
        backtest(gated(), 216),
        backtest(gated(), 144),
        backtest(gated(agents=2), 216),
    ]
    # The edit meets the release's first run, the rerun, and the rerun's shorter range.
    assert [(run.origin.number, run.trials) for run in runs] == [(3, 2), (3, 2), (4, 2), (5, 4)]


@pytest.mark.parametrize("edit", ["fee", "settings", "features"])
def test_an_edit_that_comes_with_the_upgrade_is_a_further_try(gated, old_backtests, edit):
    running = gated(**{"fee": {"fee": 0.002}, "settings": {"agents": 2}, "features": {}}[edit])
    if edit == "features":
        running.features = lambda _, candles: {"%-swing": 2 * SWING[candles.index]}
    assert backtest(running, 216).trials == 3
