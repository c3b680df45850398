"""Rules that are code, in freqtrade's own backtester: the headline, the gate and the trials."""

import json

import pandas as pd
import pytest

from freqai_ppo.storage.track_store import TrackStore
from harness.user_dir import BTC, ETH, SOL, UNSAVED
from tests.drawn import CONTRARY, IMPORTS

THREE = {
    "exchange": {"pair_whitelist": [BTC, ETH, SOL]},
    "max_open_trades": 2,
    "freqai": {"train_period_days": 20, "backtest_period_days": 35},
}
LONG_RANGE = "20240125-20240404"
CALLBACKS = """
protections = [{"method": "CooldownPeriod", "stop_duration_candles": 2}]
    minimal_roi = {"0": 0.01}

    def custom_exit(self, trade, current_time, **kwargs):
        return "tired" if (current_time - trade.open_date_utc).seconds >= 3 * 3600 else None

    def custom_stake_amount(self, current_time, proposed_stake, **kwargs):
        return proposed_stake * (0.5 if current_time.day % 2 else 1)

    def confirm_trade_entry(self, current_time, **kwargs):
        return current_time.hour % 3 > 0

    def order_filled(self, **kwargs):
        pass  # it does not call its base's
""".lstrip()
# It looks at the candle to come, and enters only if that goes against the agent.
SABOTAGE = """
def confirm_trade_entry(self, pair, side, current_time, **kwargs):
        if pair not in self.moves:
            candles = self.dp.historic_ohlcv(pair, "1h").set_index("date")
            self.moves[pair] = candles["close"] - candles["open"]
        return (self.moves[pair][current_time] < 0) == (side == "long")

    def custom_exit(self, trade, current_time, **kwargs):
        return current_time > trade.open_date_utc

    moves = {}
""".lstrip()
NAMING = """
from freqtrade.strategy import IntParameter

    hours = [3, 4]
    unused = 1
    least = IntParameter(0, 9, default=5, space="buy")

    def bot_start(self, **kwargs):
        self.hours.append(9)

    def is_late(self, hour):
        return hour > 10 + self.least.value

    def confirm_trade_entry(self, current_time, **kwargs):
        return current_time.hour not in self.hours and not self.is_late(current_time.hour)
""".lstrip()
SMALL_STAKES = """
def custom_stake_amount(self, proposed_stake, **kwargs):
        return proposed_stake / self.config.get("divisor", 10)
""".lstrip()


def backtest(user, rules="", *changes, **options):
    user.write_strategy(source=UNSAVED + rules)
    model = user.write_model(CONTRARY, IMPORTS)
    log = user.backtest(THREE, model, *changes, refit=False, **options)
    return log, json.loads(user.ours("report", "--format", "json"))


def test_with_callbacks_and_protections_the_headline_is_freqtrades_also_with_no_export(user):
    log, figures = backtest(user, CALLBACKS, flags=["--enable-protections"])
    result = user.result()
    reasons = user.trades()["exit_reason"]
    assert figures["trades"] == result["total_trades"] != figures["paper"]["trades"]
    assert figures["profit_abs"] == pytest.approx(result["profit_total_abs"], abs=1e-6)
    assert figures["freqtrade"]["drawdown"] == pytest.approx(result["max_drawdown_account"])
    assert figures["freqtrade"]["sharpe"] == pytest.approx(result["wallet_stats"]["sharpe"], 1e-3)

    lead = log.partition("Summary  3 pairs")[2].partition("\n\n")[0].splitlines()
    assert len(lead) <= 10
    assert f"{result['profit_total_abs']:+,.2f} USDT ({result['profit_total']:+.2%})" in lead[1]
    closed = reasons.isin(["roi", "tired"]).sum()
    assert f"ROI and custom_exit closed {closed} of {len(reasons)} trades. Without" in log
    assert "nothing of custom_exit, custom_stake_amount, confirm_trade_entry or protections" in (
        " ".join(log.split())
    )

    _, again = backtest(user, CALLBACKS, flags=["--enable-protections", "--export", "none"])
    assert again == figures


def test_a_callback_that_turns_the_edge_into_a_loss_closes_the_gate_and_is_never_proven(user):
    _, plain = backtest(user, timerange=LONG_RANGE, trade_when="record")
    assert plain["gate"]["share_open"] > 0.6
    assert max(map(abs, TrackStore(user.kept).backtest().shortfall.missed)) < 1e-6

    _, gated = backtest(user, SABOTAGE, timerange=LONG_RANGE, trade_when="record")
    assert gated["paper"] == plain["paper"]
    assert gated["profit_abs"] < 0 < gated["gate"]["share_open"] < 0.3
    # The stored gate is the one that held.
    track = TrackStore(user.kept).backtest()
    trades = user.trades()
    assert track.gate.allows(trades["open_timestamp"].to_numpy() // 1000).all()
    opened, closed, *_ = (pd.Timestamp(change["date"]) for change in gated["gate"]["changes"])
    assert opened <= trades["open_date"].min() < opened + pd.Timedelta(hours=12)
    assert not ((trades["open_date"] < closed) & (trades["close_date"] > closed)).any()

    _, always = backtest(user, SABOTAGE, timerange=LONG_RANGE)
    assert max(gated["evidence"], always["evidence"]) < 2 < plain["evidence"]
    assert [run["trials"] for run in (plain, gated, always)] == [1, 2, 2]


def test_smaller_stakes_are_a_trial_and_compare_in_the_wallets_units_and_keep_the_gate(user):
    dates = {"timerange": "20240125-20240301", "trade_when": "record"}
    _, plain = backtest(user, **dates)
    (first_result,) = user.user_data.glob("backtest_results/*.zip")
    _, small = backtest(user, SMALL_STAKES, **dates)
    assert small["gate"]["changes"] == plain["gate"]["changes"]
    assert small["evidence"] == pytest.approx(plain["evidence"], 1e-3)
    assert small["profit_abs"] == pytest.approx(plain["profit_abs"] / 10, 1e-3)

    returns = [
        run["as_traded"] for run in json.loads(user.ours("runs", "--format", "json"))["runs"]
    ]
    for first in ("ppo@1", first_result, f"{first_result}:Mine"):
        comparison = json.loads(user.ours("compare", first, "ppo@2", "--format", "json"))
        assert comparison["totals"] == pytest.approx(returns)
    assert "the strategy's signals or callbacks changed" in user.ours("compare", "ppo@1", "ppo")
    assert "Name one, as in" in user.ours("compare", f"{first_result}:Other", "ppo", status=2)
    assert "no backtest result" in user.ours("compare", "config.json", "ppo", status=2)

    _, commented = backtest(user, SMALL_STAKES + "        # a comment\n", **dates)
    _, configured = backtest(user, SMALL_STAKES, {"divisor": 2}, **dates)
    assert [run["trials"] for run in (plain, small, commented, configured)] == [1, 2, 2, 3]
    assert [run["run"] for run in (commented, configured)] == ["ppo@2", "ppo@3"]


def test_an_edit_to_what_a_callback_names_changes_the_digest_and_no_other_edit_does(local_user):
    def digest(*edit):
        local_user.write_strategy(source=(UNSAVED + NAMING).replace(*edit))
        with local_user.opened() as backtest:
            return backtest.strategy.rules_digest

    same = digest("", "")
    assert digest("unused = 1", "unused = 2") == digest("hours.append(9)", "hours.clear()") == same
    edits = [("[3, 4]", "[3, 5]"), ("default=5", "default=6"), ("hour > 1", "hour > 2")]
    assert same not in {digest(*edit) for edit in edits}


LIMITS = """
order_types = AgentStrategy.order_types | {"entry": "limit", "exit": "limit"}

    def custom_entry_price(self, proposed_rate, side, **kwargs):
        return proposed_rate * (0.999 if side == "long" else 1.001)
""".lstrip()


@pytest.mark.parametrize(
    ("rules", "flags"),
    [(LIMITS, []), ("", ["--enable-position-stacking"])],
    ids=["resting limit orders", "position stacking"],
)
def test_a_gated_run_ends_with_freqtrades_trades_whatever_is_left_open(user, rules, flags):
    dates = {"timerange": "20240125-20240220", "trade_when": "record"}
    _, figures = backtest(user, rules, flags=flags, **dates)
    assert figures["trades"] == user.result()["total_trades"] > 20
    assert figures["profit_abs"] == pytest.approx(user.result()["profit_total_abs"], abs=1e-6)
