"""freqtrade's own bot loop, against the replay exchange."""

import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import requests

from freqai_ppo import load_agent
from freqai_ppo.storage.bot_status import load_fills
from freqai_ppo.storage.track_store import TrackStore
from harness.bots import (
    BY_DAY,
    DAILY,
    DAY_TRADER,
    STOPPED,
    bot_trades,
    hours_of,
    launch_bot,
    run_bot,
    stored_predictions,
)
from harness.driver import RESTING
from harness.user_dir import BTC, ETH, SOL, STRATEGY
from tests.processes import wait_for

SPOT = {"trading_mode": "spot", "margin_mode": "", "exchange": {"pair_whitelist": ["BTC/USDT"]}}
COLUMNS = ["pair", "is_short", "open_date", "close_date", "exit_reason"]


def frozen_in_both(user, changes, hours, **rl_config):
    """The closed trades of a backtest and of a bot, which share one exported agent."""
    user.backtest(changes, timerange="20240310-20240311", **rl_config)
    user.ours("export", "-o", "agent.zip")
    log = user.backtest(changes, timerange="20240310-20240319", frozen="agent.zip", **rl_config)
    assert "a frozen agent" in log
    assert "WARNING" not in log
    user.log = run_bot(user, range(1, hours), extremes=True)
    assert not user.model_files("bot")
    _, said, later = user.log.partition("frozen agent, trained up to 2024-03-10")
    assert said
    assert "WARNING - " not in later
    traded = bot_trades(user).query("not is_open")
    return user.trades().head(len(traded)), traded


@pytest.mark.parametrize(
    ("conv_width", "mode", "hours"), [(1, SPOT, 50), (10, {}, 160)], ids=["spot", "futures"]
)
def test_a_frozen_agent_makes_the_backtests_trades_and_says_why(user, conv_width, mode, hours):
    changes = mode | {"stoploss": -0.006, "freqai": {"conv_width": conv_width}}
    booked, traded = frozen_in_both(user, changes, hours)
    assert traded[COLUMNS].to_numpy().tolist() == booked[COLUMNS].to_numpy().tolist()
    assert hours_of(traded)[-1][1] > hours - 25
    assert {"stop_loss", "agent_flat" if mode else "reversal"} <= set(traded["exit_reason"])
    np.testing.assert_allclose(traded["open_rate"], booked["open_rate"])

    stops = (traded["exit_reason"] == "stop_loss").sum()
    assert user.log.count("not by its agent's signal (stop_loss)") == stops
    assert user.log.count(". Why:\n") == len(bot_trades(user)) + len(traded) - stops
    status = json.loads(user.ours("status", "--format", "json"))
    assert status["closed_profit_abs"] == pytest.approx(traded["close_profit_abs"].sum())
    # The replay exchange fills at the open. The spot run has too few fills to tell.
    assert status["slippage_to_set"] == (None if mode else 0)
    backtest = TrackStore(user.kept).backtest()
    expected = {
        (time, held): window.reasons.of(number)
        for window in backtest.windows
        for number, (time, held) in enumerate(
            zip(window.reasons.times, window.reasons.held, strict=True)
        )
    }
    for fill in (fill for fill in load_fills(user.kept) if fill.candle):
        for given, other in zip(fill.reasons, expected[fill.candle, fill.held], strict=True):
            assert (given.feature, given.high) == (other.feature, other.high)
            assert given[1:3] == pytest.approx(other[1:3], rel=1e-3)
    user.ours("report", "--bot")
    assert "% of the push" in (user.models / "report_bot.html").read_text("utf-8")


def test_a_frozen_sized_agent_makes_the_backtests_orders(user):
    booked, traded = frozen_in_both(user, {}, 60, sizing={"risk_aversion": 0.3}, agents=1)
    assert hours_of(traded) == hours_of(booked)
    np.testing.assert_allclose(traded["close_profit_abs"], booked["profit_abs"], atol=0.001)
    np.testing.assert_allclose(traded["max_stake_amount"], booked["max_stake_amount"], atol=0.01)
    assert len(traded) > 3


def test_a_bot_trains_trades_and_retrains_between_two_backtests(user):
    both = {"exchange": {"pair_whitelist": [BTC, ETH]}, "freqai": {"purge_old_models": 1}}
    user.backtest(both, DAILY, timerange="20240310-20240312")
    booked = user.trades()
    files = {path: path.read_bytes() for path in user.model_files()}

    log = run_bot(user, range(50))
    for pair in (BTC, ETH):
        assert log.count(f"Feature importance  {pair}") == 3
        assert log.count(f"{pair} is idle: no model yet") == 1
        assert bot_trades(user).query("pair == @pair and not is_open").shape[0] > 1
    assert "ERROR" not in log
    assert len(user.model_files("bot")) == 2
    assert [record["mode"] for record in user.records()].count("dry_run") == 6

    # The bot's life so far is judged on what it really did.
    text = user.ours("report", "--bot")
    assert "2 pairs, 6 windows  2024-03-10 to 2024-03-12 01:00" in text
    trades = bot_trades(user)
    assert f"in {len(trades)} trades" in text

    user.configure(both, DAILY)
    user.freqtrade("backtesting", "-d", user.datadir, "--freqai-backtest-live-models")
    assert hours_of(user.trades(BTC))[:3] == hours_of(trades[trades["pair"] == BTC])[:3]

    assert "0 trained, 2 reused" in user.backtest(both, DAILY, timerange="20240310-20240312")
    assert {path: path.read_bytes() for path in user.model_files()} == files
    pd.testing.assert_frame_equal(user.trades(), booked)


def test_a_shared_agent_makes_the_backtests_trades_across_a_retrain_and_a_restart(user):
    features = {"include_corr_pairlist": [ETH], "indicator_periods_candles": [12]}
    freqai = {"train_period_days": 20, "backtest_period_days": 1, "feature_parameters": features}
    changes = {"exchange": {"pair_whitelist": [BTC, ETH, SOL]}, "freqai": freqai}
    expanded = """
    def feature_engineering_expand_all(self, dataframe, period, metadata, **kwargs):
        return dataframe.assign(**{"%-change": np.log(dataframe["close"]).diff(period // 2)})
"""
    user.write_strategy(source=STRATEGY + expanded)
    shared = {"train_on": "whitelist", "history_days": "all", "train_cycles": 15}
    user.backtest(changes, timerange="20240310-20240313", **shared)

    run_bot(user, range(31))
    log = run_bot(user, range(31, 57))
    assert "whitelist: going on with the agent of 2024-03-11." in log
    assert not re.search("ERROR|WARNING - (?!No hist)", log.partition("going on")[2])
    keys = [[load_agent(p).policy.key for p in user.model_files(m)] for m in ("backtest", "bot")]
    assert keys[0][1:] == keys[1]  # the bot keeps its last two
    for pair in (BTC, ETH, SOL):
        traded = bot_trades(user).query("pair == @pair and not is_open")
        booked = user.trades(pair).query("close_date <= '2024-03-12 08:00Z'")
        assert traded[COLUMNS].to_numpy().tolist() == booked[COLUMNS].to_numpy().tolist()
        assert len(traded) > 3
    assert "3 pairs, 3 windows  2024-03-10 to 2024-03-12 08:00" in user.ours("report", "--bot")


def test_the_log_says_why_a_pair_is_idle_each_time_that_the_reason_changes(user):
    missing = 'dataframe["date"].between("2024-03-10 09:00Z", "2024-03-10 10:00Z")'
    hole = f'dataframe.loc[{missing}, "%%-volume"] = np.nan'
    user.write_strategy(hole, BY_DAY)
    hours = {"freqai": {"live_retrain_hours": 100, "expiration_hours": 14}}
    user.configure(user.write_model(DAY_TRADER), hours)
    log = run_bot(user, range(17))
    assert re.findall(r"is idle: ([^.,(]*\w)", log) == [
        "no model yet",
        "the agent chooses flat",
        "rows rejected",
        "its model has expired",
    ]
    assert "as %%-volume is NaN" in log
    assert hours_of(bot_trades(user)) == [(7, 10), (12, 15)]
    assert stored_predictions(user)["do_predict"].tolist() == [0, *[1] * 9, 0, 0, 1, 1, 1, 2, 2]


def test_a_failed_retrain_keeps_the_agent_spares_other_pairs_and_pauses(user):
    # ETH's reward turns to NaN in the rows of later trainings.
    poison = (
        'dataframe["bonus"] = np.where((dataframe["date"] >= "2024-02-26 18:00Z") & '
        '(metadata["pair"] == "ETH/USDT:USDT"), np.nan, 0.0)'
    )
    user.write_strategy(poison)
    model = user.write_model(
        "    reward_columns = ['bonus']\n"
        "    def reward(step):\n        return step.log_return + step.columns['bonus']"
    )
    user.configure(
        model,
        {"exchange": {"pair_whitelist": [BTC, ETH]}, "freqai": {"live_retrain_hours": 12}},
        agents=1,
    )
    log = run_bot(user, range(15))
    pauses = re.findall(
        rf"ERROR - {ETH}: retraining failed, and is tried again in (\d+ \w+). The last agent", log
    )
    assert pauses == ["60 s", "2 min", "4 min", "8 min"]
    assert log.count(f"rpc strategy_msg: {ETH}: retraining failed") == 1
    assert "The reward is NaN" in log
    assert (log.count(f"Feature importance  {BTC}"), log.count(f"Feature importance  {ETH}")) == (
        2,
        1,
    )
    assert stored_predictions(user, ETH)["do_predict"].tolist()[1:] == [1] * 14


def test_a_strategy_that_runs_in_every_loop_and_keeps_state_trades_as_any_other(user):
    stateful = """
    process_only_new_candles = False
    seen = []

    def populate_indicators(self, dataframe, metadata):
        dataframe = self.freqai.start(dataframe, metadata, self)
        self.seen.append(dataframe["do_predict"].iat[-1])
        return dataframe.assign(noted=self.noted, loops=len(self.seen))
"""
    user.write_strategy('self.noted = dataframe["date"].iat[-1]', BY_DAY + stateful)
    user.configure(user.write_model(DAY_TRADER), agents=1)
    run_bot(user, [5, 5.01, 6, 7, 7.01, 8])
    assert hours_of(bot_trades(user)) == [(7, None)]
    assert stored_predictions(user)["do_predict"].tolist() == [1] * 4  # the first on a second try
    last = user.frame().iloc[-1]
    assert (last["noted"], last["loops"]) == (last["date"], 6)


def test_a_mistake_in_the_features_stops_a_bot_at_its_start(user):
    user.configure(exclude_features=["momentun"])
    assert "Did you mean momentum?" in run_bot(user, range(3), status=2)


def test_memory_files_and_processes_stay_level_over_20_retrains(user):
    user.configure(
        {"freqai": {"live_retrain_hours": 0, "activate_tensorboard": True}}, train_cycles=2
    )
    log = run_bot(user, range(24), usage=True)
    assert log.count("Feature importance") == 24
    usage = np.array([json.loads(line) for line in re.findall(r"Usage (\[.*\])", log)])
    early = np.median(usage[3:8], axis=0)
    late = np.median(usage[-5:], axis=0)
    assert late[0] < 1.03 * early[0]
    assert (late[1:] - early[1:] <= [1, 0, 1]).all()  # a request may be under way
    assert len(user.model_files("bot")) == 2
    assert len(list(user.models.glob("tensorboard/*/*"))) == 2 * 2  # windows, and members


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        self.send_response(200)
        self.end_headers()


def test_frequi_and_a_webhook_hear_from_the_running_bot(user):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    api = {"enabled": True, "listen_ip_address": "127.0.0.1", "listen_port": port}
    api |= {"username": "me", "password": "secret", "jwt_secret_key": "0" * 40}
    with HTTPServer(("127.0.0.1", 0), Inbox) as inbox:
        inbox.messages = []
        threading.Thread(target=inbox.serve_forever, daemon=True).start()
        webhook = {
            "enabled": True,
            "url": f"http://127.0.0.1:{inbox.server_port}",
            "format": "json",
        }
        webhook |= {"allow_custom_messages": True, "strategy_msg": {"text": "{msg}"}}
        user.write_strategy(source=STRATEGY.replace("%%-momentum", "%-my_{momentum}"))
        user.configure({"api_server": api, "webhook": webhook}, keep_features=["my_{momentum}"])
        launch_bot(user, range(4), end="rest", spares=True)
        wait_for(lambda: RESTING in user.output.read_text(), "the bot's candles")

        with requests.Session() as session:
            session.trust_env = False
            session.auth = ("me", "secret")
            url = f"http://127.0.0.1:{port}/api/v1"
            plots = session.get(f"{url}/plot_config").json()["subplots"]
            query = {"pair": BTC, "timeframe": "1h", "limit": 3}
            candles = session.get(f"{url}/pair_candles", params=query).json()
        user.launcher.terminate()
        user.wait(STOPPED)
        inbox.shutdown()

    shown = [column for plot in plots.values() for column in plot]
    assert shown == ["&-action_if_flat", "&-confidence", "&-verdict", "do_predict"]
    frame = pd.DataFrame(candles["data"], columns=candles["columns"])
    np.testing.assert_allclose(frame[shown], stored_predictions(user)[shown].tail(3))
    assert frame["&-confidence"].between(0.2, 1).all()
    assert frame["%-my_{momentum}"].notna().all()
    (message,) = inbox.messages
    assert re.fullmatch(
        rf"{BTC} retrained. EDGE: .*\n.*Top features: my_\{{momentum\}}.*", message["text"]
    )
