"""Whatever goes wrong stops the run, with its cause."""

import os
import re
import signal

import psutil

from harness.bots import bot_trades, run_bot
from harness.user_dir import STRATEGY
from tests.processes import wait_for, wait_until_gone

STOCK_TARGETS = """
    def set_freqai_targets(self, dataframe, **kwargs):
        return dataframe.assign(**{"&-action": 0})
"""


def test_a_wrong_setting_stops_the_run_before_anything_is_written(user):
    log = user.backtest(eval_cyles=2, status=2)
    assert "rl_config.eval_cyles is not a setting. Did you mean eval_cycles?" in log
    assert not user.models.exists()


def test_an_identifier_that_leads_elsewhere_is_refused_before_a_file_there_is_touched(user):
    elsewhere = user.folder / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "historic_predictions.pkl").write_text("not ours")
    user.models.parent.mkdir()
    assert "leads out of" in user.backtest({"freqai": {"identifier": "../../elsewhere"}}, status=2)
    assert [path.name for path in elsewhere.iterdir()] == ["historic_predictions.pkl"]


def test_a_target_that_is_left_over_from_the_stock_learner_does_no_harm(user):
    user.write_strategy(source=STRATEGY + STOCK_TARGETS)
    user.configure(agents=1)
    assert "WARNING" not in run_bot(user, range(8))
    assert len(bot_trades(user)) > 0


def test_a_failed_training_exits_non_zero_and_stores_nothing(user):
    user.models.mkdir(parents=True)
    (user.models / "tensorboard").write_text("a file where a worker needs a folder")
    log = user.backtest({"freqai": {"activate_tensorboard": True}}, status=2)
    assert "Training BTC/USDT:USDT up to 2024-03-10 failed" in log
    assert re.search(r"(?s)Traceback.*in train_member.*NotADirectoryError", log)
    assert user.model_files() == user.records() == []


def test_ctrl_c_leaves_no_process_behind(user):
    user.configure(train_cycles=100_000, cpu_count=2)
    backtest = user.start_backtest(process_group=0)
    try:
        parent = psutil.Process(backtest.pid)
        wait_for(lambda: len(parent.children(recursive=True)) >= 2, "the workers")
        children = parent.children(recursive=True)
    finally:
        os.killpg(backtest.pid, signal.SIGINT)
        log = backtest.communicate(timeout=120)[0]
    assert backtest.returncode == 130
    assert wait_until_gone(children) == []
    assert "Traceback" not in log
