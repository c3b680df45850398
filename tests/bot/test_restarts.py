"""However a bot ends, the next one carries on with its trade."""

import os
import re
import signal

import pandas as pd
import psutil
import pytest

from harness.bots import (
    BY_DAY,
    DAY_TRADER,
    HOUR,
    STOPPED,
    bot_trades,
    hours_of,
    launch_bot,
    run_bot,
    stored_predictions,
)
from harness.driver import RESTING
from harness.user_dir import BTC, generate
from tests.processes import wait_for, wait_until_gone

TRAINED = "Feature importance"  # once for each training
DAMAGED = "is damaged"
OWN = {"freqaimodel": "Own", "freqai": {"live_retrain_hours": 8}}
SIGNALS = pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, STOPPED), (signal.SIGKILL, -9)], ids=["term", "kill"]
)


def prepare(user):
    user.write_strategy(source=BY_DAY)
    user.write_model(DAY_TRADER)
    user.configure(OWN, agents=1)


@pytest.fixture(scope="module")
def first(tmp_path_factory, new_user):
    """A bot was killed at 10:00, after a retrain and a candle, with a trade open since 07:00."""
    user = new_user(tmp_path_factory.mktemp("left"))
    prepare(user)
    launch_bot(user, range(11), end="rest", spares=True)
    wait_for(lambda: RESTING in user.output.read_text(), "the bot's candles")
    user.launcher.kill()
    assert hours_of(bot_trades(user)) == [(7, None)]
    assert len(user.model_files("bot")) == 2
    return user


def assert_carried_on(user):
    trades = bot_trades(user)
    stored = stored_predictions(user)
    assert (hours_of(trades), trades["exit_reason"][0]) == ([(7, 19)], "agent_flat")
    assert (stored["date_pred"].diff()[1:] == HOUR).all()


def test_after_a_kill_and_a_move_the_trade_runs_on_without_a_needless_retrain(again):
    log = run_bot(again, [10, 11, 13, 14, 15])
    assert "going on with the agent of 2024-03-10 08:00" in log
    assert TRAINED not in log
    assert max(map(float, re.findall(r"Page of .* from (\S+) days", log)), default=0) < 2
    assert run_bot(again, range(16, 21)).count(TRAINED) == 1
    assert_carried_on(again)


@SIGNALS
def test_a_signal_during_training_leaves_no_worker_and_costs_no_trade(again, number, status):
    again.configure(OWN, agents=2, cpu_count=2, train_cycles=100_000)
    launch_bot(again, [11], end="rest", patient=False)
    bot = psutil.Process(again.launcher.pid)
    wait_for(lambda: sum(child.nice() > bot.nice() for child in bot.children()) == 2, "the workers")
    workers = bot.children(recursive=True)
    os.kill(bot.pid, number)
    assert "Traceback" not in again.wait(status)
    assert wait_until_gone(workers) == []

    again.configure(OWN, agents=1)
    assert run_bot(again, range(12, 21)).count(TRAINED) == 1
    assert_carried_on(again)


def test_a_download_that_hangs_holds_up_no_stop_no_reload_and_no_end(again):
    again.configure(OWN, {"stoploss": -0.0001}, agents=1, history_days="all")
    hanging = {"serving": {"delay": 3000, "slow_from_days": 20}, "once_slowed": True}
    reload = {13: [["reload_config"]]}
    log = run_bot(again, range(11, 16), patient=False, extremes=True, commands=reload, **hanging)
    assert log.count("retraining, since") == 2
    assert TRAINED not in log
    assert not re.search("ERROR|Traceback", log)
    stopped = bot_trades(again).query("exit_reason == 'stop_loss'")
    assert max(closed for _, closed in hours_of(stopped)) >= 14


@SIGNALS
def test_a_signal_during_saving_leaves_the_last_agent_whole(again, number, status):
    run_bot(again, [15, 16], status, die=["best_model.zip", number])
    log = run_bot(again, range(17, 21))
    assert DAMAGED not in log
    assert_carried_on(again)
    assert list(again.user_data.rglob("*.partial")) == []


@pytest.mark.parametrize("share", [0.5, 0])
def test_cut_files_are_repaired_or_retrained_and_strand_no_trade(again, share):
    (again.models / "pair_dictionary.json").write_text(
        '{"BTC/USDT:USDT": {"trained_timestamp": 1}}'
    )
    cut = [
        *again.model_files("bot"),
        *again.models.glob("*.json"),
        *again.user_data.glob("*/ppo/historic_predictions.pkl"),
    ]
    cut += [] if share else [again.kept / "historic_predictions.backup.pkl"]
    for path in cut:
        os.truncate(path, int(share * path.stat().st_size))
    log = run_bot(again, range(11, 21))
    for name in ("best_model.zip", "pair_dictionary.json", "historic_predictions.pkl"):
        assert f"{name} {DAMAGED}" in log
    assert_carried_on(again)
    assert len(stored_predictions(again)) == (21 if share else 10)


def test_an_edited_formula_retrains_at_the_start_and_says_so(again):
    again.write_strategy(source=BY_DAY.replace("np.log1p(", "2 * np.log1p("))
    assert "retraining, since the values of %%-volume changed." in run_bot(again, range(11, 21))
    assert_carried_on(again)
    assert "in 1 trade" in again.ours("report", "--bot")  # unbroken, though its agent was dropped


def test_a_feature_that_depends_on_history_costs_no_agent_at_a_start(again):
    again.write_strategy('dataframe["%-total"] = dataframe["volume"].cumsum()', BY_DAY)
    warning = "the bot has other values of %-total than the training"
    assert run_bot(again, [11, 12]).count(warning) == 1
    log = run_bot(again, [13, 14])
    assert "going on with the agent of 2024-03-10 11:00" in log
    assert log.count(warning) == 1


def test_continual_learning_starts_afresh_when_the_features_differ(again):
    again.write_strategy('dataframe["%-new"] = dataframe["volume"]', BY_DAY)
    again.configure(OWN, {"freqai": {"continual_learning": True}}, agents=1)
    log = run_bot(again, range(11, 21))
    assert log.count("afresh, not from its last agent: it has not seen the features %-new.") == 1
    assert log.count(TRAINED) == 2
    assert_carried_on(again)


def test_the_stock_learners_history_is_kept_and_gains_our_columns(again):
    path = again.models / "historic_predictions.pkl"
    theirs = stored_predictions(again)[["date_pred", "do_predict"]].assign(**{"&-action": 3.0})
    theirs.attrs = {}
    for ours in again.kept.glob("historic_predictions.*"):
        ours.unlink()
    pd.to_pickle({BTC: theirs}, path)
    run_bot(again, range(11, 21))
    assert_carried_on(again)
    assert stored_predictions(again)["&-action"].count() == len(theirs)


def test_a_bot_goes_on_after_the_exchange_was_away_for_longer_than_the_candles_it_holds(user):
    user.datadir = generate(user.folder / "long", [BTC], candles=4000)
    prepare(user)
    later = 24 * 70
    log = run_bot(user, [*range(9), *range(later + 9, later + 21)])
    assert "ERROR" not in log
    assert hours_of(bot_trades(user)) == [(7, later + 19)]
    last = user.records()[-1]["window"]
    assert (last["start"], last["split"]) == (
        "2024-03-30T17:00:00+00:00",
        "2024-05-07T05:00:00+00:00",
    )
