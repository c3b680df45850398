"""`switch` on strategies with no FreqAI, against freqtrade's own backtest and bot."""

import json

import pandas as pd
import pytest

from freqai_ppo.config.fields import merged
from freqai_ppo.evaluation.performance import voting
from freqai_ppo.files import write_config
from freqai_ppo.replay.folder import write_pair
from freqai_ppo.storage.track_store import TrackStore
from harness.bots import bot_trades, run_bot
from harness.stock import TEMPLATES, stock_config, switch
from harness.user_dir import BTC, ETH, SOL, STRATEGIES, generate

DATES = "20240310-20240405"
QUICK = {"agents": 1, "train_cycles": 3, "cpu_count": 1, "trade_when": "always", "refit": False}
SPOT = {"trading_mode": "spot", "margin_mode": "", "exchange": {"pair_whitelist": ["BTC/USDT"]}}
# It enters once, long before the candles that a bot holds, and never leaves.
HOLDER = """
from freqtrade.strategy import IStrategy

class Holder(IStrategy):
    stoploss = -0.9

    def populate_indicators(self, dataframe, metadata):
        return dataframe

    def populate_buy_trend(self, dataframe, metadata):
        dataframe.loc[dataframe["date"] == "2024-01-03", "buy"] = 1
        return dataframe

    def populate_sell_trend(self, dataframe, metadata):
        return dataframe
"""


def configure(user, *changes):
    slots = {"max_open_trades": 2, "exchange": {"pair_whitelist": [BTC, ETH, SOL]}}
    config = stock_config(user.exchange.config, slots, *changes)
    del config["freqai"]
    write_config(user.folder / "config.json", config)


def switched(user, name, *flags):
    """Switch and backtest. Returns what `switch` says, with the run and the new config."""
    result = switch(user, "-s", name, *user.dates(DATES), *flags)
    path = user.user_data / f"config-{name}PPO.json"
    write_config(path, merged(json.loads(path.read_text()), {"freqai": {"rl_config": QUICK}}))
    user.launch("freqtrade", *result["commands"]["backtesting"])
    assert " - ERROR - " not in user.wait()
    track = TrackStore(user.user_data / "ppo-records" / f"{name}PPO").backtest()
    return result | {"track": track, "config": str(path)}


@pytest.fixture(scope="module")
def wild_candles(tmp_path_factory):
    """Three pairs that move enough for stops to fire, with daily candles too."""
    folder = generate(tmp_path_factory.mktemp("wild"), (BTC, ETH, SOL))
    how = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    for pair, path in zip((BTC, ETH, SOL), sorted(folder.glob("*/*1h-futures*")), strict=True):
        candles = pd.read_feather(path)
        prices = ["open", "high", "low", "close"]
        candles[prices] = (100 * (candles[prices] / 100) ** 3).round(3)
        write_pair(folder, pair, "1h", candles)
        days = candles.resample("1D", on="date").agg(how).reset_index()
        days.to_feather(path.with_name(path.name.replace("1h", "1d")))
    return folder


@pytest.mark.parametrize(
    ("name", "exits"),
    [
        ("Crossover", {"exit_signal"}),
        ("DipBuyer", {"roi", "stop_loss"}),
        ("Breakout", {"exit_signal", "trailing_stop_loss"}),
        ("SampleStrategy", {"roi"}),
    ],
)
def test_the_rules_paper_trades_are_freqtrades_backtest_of_the_original(
    user, wild_candles, name, exits
):
    user.datadir = wild_candles
    source = (STRATEGIES / "PlainStrategies.py").read_text()
    (user.user_data / "strategies" / "plain.py").write_text(source)
    tuned = {"buy": {"fast": 7, "width": 1.5}, "stoploss": {"stoploss": -0.02}}
    if name == "DipBuyer":
        tuned["roi"] = {"0": 0.03, "180": 0.01}
    if name in ("Crossover", "DipBuyer"):
        file = json.dumps({"strategy_name": name, "params": tuned})
        (user.user_data / "strategies" / "plain.json").write_text(file)
    configure(user, {"strategy_path": str(TEMPLATES)} if name == "SampleStrategy" else {})
    user.freqtrade("backtesting", "-s", name, *user.dates(DATES))
    original = user.trades().sort_values(["open_date", "pair"])
    assert exits <= set(original["exit_reason"])

    result = switched(user, name)
    assert result["lost"] == []
    paper = voting(result["track"]).alone[1].account.trades.sort_values(["opened", "pair"])
    expected = original[["pair", "is_short", "open_timestamp", "close_timestamp"]]
    paper[["opened", "closed"]] *= 1000
    # A trade that is open at the end is closed at the last open, and dated a candle later on paper.
    paper["closed"] = paper["closed"].clip(upper=original["close_timestamp"].max())
    assert paper[["pair", "short", "opened", "closed"]].values.tolist() == expected.values.tolist()
    assert paper["exit_price"].tolist() == pytest.approx(original["close_rate"].tolist())
    assert paper["ratio"].tolist() == pytest.approx(original["profit_ratio"].tolist(), abs=1e-7)
    assert not {"roi", "trailing_stop_loss"} & set(user.trades()["exit_reason"])
    assert len(user.trades()) > 3


def test_a_bot_makes_the_backtests_trades_and_knows_of_an_old_trade_of_the_rules(user):
    user.write_class("strategies", HOLDER)
    configure(user, SPOT)
    config = switched(user, "Holder")["config"]
    booked = user.trades()
    user.ours("export", "-c", config, "-o", "agent.zip")
    frozen = {"freqai": {"rl_config": {"frozen": "agent.zip"}}}
    log = run_bot(user, range(1, 30), config_file=config, config=frozen)
    assert " - ERROR - " not in log
    assert "freqai_ppo - WARNING" not in log
    traded = bot_trades(user)
    assert traded["open_date"].tolist() == booked["open_date"].head(len(traded)).tolist()
    assert "%-rule voted long (+1.00), with " in log.partition(" entered long at ")[2]
    (pair,) = json.loads(user.ours("status", "-c", config, "--format", "json"))["pairs"]
    assert {vote["voter"]: vote["side"] for vote in pair["votes"]}["%-rule"] == 1
    assert "the agents voted " in user.ours("status", "-c", config)


def test_a_block_that_is_there_stays_and_callbacks_are_named(user):
    tired = "\n    def custom_exit(self, **kwargs):\n        return 'tired'\n"
    user.write_class("strategies", HOLDER + tired)
    write_config(user.folder / "config.json", stock_config(user.exchange.config, SPOT))
    result = switch(user, "-s", "Holder", *user.dates(DATES))
    assert result["exits"] == ["custom_exit. To get it back, delete its line in HolderPPO.py."]
    assert "leave out custom_exit" in result["lost"][0]
    freqai = json.loads((user.user_data / "config-HolderPPO.json").read_text())["freqai"]
    assert "train_period_days" not in freqai
    assert (freqai["identifier"], freqai["rl_config"]["voters"]) == (
        "unique-id-HolderPPO",
        ["%-rule"],
    )


@pytest.mark.parametrize("theirs", [["lightgbm"], ["%-rule", "lightgbm"]])
def test_the_rule_joins_the_voters_that_are_there(user, theirs):
    user.write_class("strategies", HOLDER)
    voters = {"freqai": {"rl_config": {"voters": theirs}}}
    write_config(user.folder / "config.json", stock_config(user.exchange.config, SPOT, voters))
    switch(user, "-s", "Holder", *user.dates(DATES))
    freqai = json.loads((user.user_data / "config-HolderPPO.json").read_text())["freqai"]
    assert freqai["rl_config"]["voters"] == ["%-rule", "lightgbm"]
