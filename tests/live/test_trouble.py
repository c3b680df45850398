"""What a bot tells its user, and what it does not wait for."""

import shutil
import tempfile
import threading
from contextlib import closing

import pytest

from freqai_ppo.errors import StoppedError, TrainingError, UserError
from freqai_ppo.live import gatekeeper
from freqai_ppo.training.trainer import Trainer
from freqai_ppo.workers.pool import Pool
from tests import tasks
from tests.rules import fit_follower
from tests.stand_in import SWING, A, B, recorded


def fail(_):
    raise TrainingError("No luck." + "!" * 9000)


def told(running, words):
    return [text for text in running.told if words in text]


def test_a_failing_retrain_and_an_overdue_agent_each_send_one_message_until_it_passes(bot):
    running = bot()
    running.run(range(12))
    running.fit = fail
    running.run(range(12, 37))
    (message,) = told(running, "retraining failed")
    assert "The last agent goes on trading. Training A/X" in message
    assert len(message) < 2000
    assert told(running, "overdue") == []
    running.run(range(37, 45))
    assert told(running, "overdue") == [
        "A/X: retraining is long overdue. Its agent is still that of 2024-01-13 12:00. The log "
        "says what holds it up."
    ]
    running.fit = fit_follower
    running.run(range(45, 48))
    running.fit = fail
    running.run(range(57, 60))
    assert (len(told(running, "retraining failed")), len(told(running, "overdue"))) == (2, 1)


def test_a_bot_that_was_away_retrains_without_calling_its_agent_overdue(bot):
    bot().run(range(2))
    running = bot()
    running.run(range(200, 203))
    assert (running.announced, told(running, "overdue")) == ([(A, 200)], [])


@pytest.mark.parametrize("held", [False, True])
def test_an_idle_pair_sends_one_message_if_it_has_a_trade(bot, held):
    running = bot(pairs=(A, B))
    running.run(range(2))
    running.open_trades = held
    running.features = lambda pair, c: {"%-swing": "up" if pair == A else SWING[c.index]}
    assert running.run(range(2, 5)) == [0, 1] * 3
    assert [text[:75] for text in running.told if " retrained. " not in text] == (
        ["A/X has no prediction, so its trade is closed: The feature %-swing is not o"]
        if held
        else []
    )


def test_a_download_that_hangs_at_midnight_holds_up_no_decision(bot, monkeypatch):
    running = bot(trade_when="record", freqai={"live_retrain_hours": 100})
    release = threading.Event()
    running.run(range(12))
    monkeypatch.setattr(gatekeeper, "PATIENCE", 0.01)
    prices = running.prices
    running.prices = lambda *span: release.wait(60) and prices(*span)
    running.trader.scheduler.run_due = lambda: None  # that thread would wait too
    assert running.run(range(12, 15)) == [1, 1, 1]
    assert not running.trader._gatekeeper._recording.done()
    release.set()
    running.trader._gatekeeper._recording.result()


@pytest.mark.parametrize("error", [StoppedError(), UserError("It does not answer.")])
def test_a_record_that_cannot_be_added_to_after_a_retrain_has_no_hole(bot, error):
    def hours():
        return [h for first, n, *_ in recorded(running.folder) for h in range(first, first + n)]

    def refuse(*_):
        raise error

    running = bot(freqai={"live_retrain_hours": 4})
    running.run(range(5))
    prices = running.prices
    running.prices = refuse
    running.run([5])
    assert hours() == [0, 1, 2, 3]
    running.prices = prices
    running.run([6])
    assert hours() == [0, 1, 2, 3, 4, 5]


def test_a_deleted_temporary_folder_ends_no_training(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    with closing(Trainer(lambda: Pool(1))) as trainer:
        for _ in range(2):
            pool = trainer.pool()
            assert pool.submit(tasks.total_by_file, pool.share(SWING[:3])).result() == 3
            shutil.rmtree(tmp_path / "temporary")


def test_purging_takes_only_this_bots_old_curves_of_that_pair(tmp_path):
    names = [
        f"{mode}_{pair}_2024010{day}T000000Z_{member}"
        for mode, pair in (("live", "A_X"), ("backtest", "A_X"), ("live", "A_X_X"))
        for day in (1, 2, 3)
        for member in ("agent1", "refit1")
    ]
    for name in names:
        (tmp_path / "A" / name).mkdir(parents=True)
    trainer = Trainer(None, mode="live", tensorboard=tmp_path)
    for keep, left in ((0, names), (2, names[2:])):
        trainer.purge_curves(A, keep)
        assert {path.name for path in tmp_path.glob("A/*")} == set(left)
