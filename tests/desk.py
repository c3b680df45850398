"""A user's folder, and the real `freqtrade` command run in it against the replay exchange."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd

from freqai_ppo.cli.example import example_config, merged, write_config
from freqai_ppo.market.generated import reverting_prices
from freqai_ppo.replay.folder import candles_of, write_pair

BTC, ETH, SOL = "BTC/USDT:USDT", "ETH/USDT:USDT", "SOL/USDT:USDT"
FIRST_CANDLE = pd.Timestamp("2024-01-01", tz="UTC")
TIMERANGE = "20240310-20240330"  # two windows
QUICK = {
    "max_open_trades": 10,
    "exchange": {"pair_whitelist": [BTC]},
    "freqai": {
        "train_period_days": 50,
        "backtest_period_days": 10,
        "activate_tensorboard": False,
        "rl_config": {"agents": 2, "cpu_count": 1, "trade_when": "always"},
    },
}
# Its features stay in the frame, and the frame is saved, so that a test sees what it traded on.
STRATEGY = """
import numpy as np
from freqai_ppo import AgentStrategy

class Mine(AgentStrategy):
    startup_candle_count = 30

    def feature_engineering_standard(self, dataframe, metadata, **kwargs):
        dataframe["%%-momentum"] = np.log(dataframe["close"]).diff(12)
        dataframe["%%-volume"] = np.log1p(dataframe["volume"])
        dataframe["%%-hour"] = dataframe["date"].dt.hour
        # more features
        return dataframe

    def populate_exit_trend(self, dataframe, metadata):
        dataframe = super().populate_exit_trend(dataframe, metadata)
        dataframe.to_pickle(self.config["user_data_dir"] / (metadata["pair"][:3] + ".pkl"))
        return dataframe
"""


def generate(folder, pairs=(BTC, ETH), timeframe="1h", candles=2400, seed=0, start=FIRST_CANDLE):
    for offset, pair in enumerate(pairs):
        prices = reverting_prices(seed + offset, candles, correlation=0.45)
        write_pair(folder, pair, timeframe, candles_of(prices, start, timeframe, 99 + offset))
    return folder


class Desk:
    def __init__(self, folder, exchange, datadir):
        self.folder, self.exchange, self.datadir = Path(folder), exchange, datadir
        self.user_data = self.folder / "user_data"
        self.models = self.user_data / "models" / "ppo"
        self.write_strategy()

    def write_strategy(self, more="", source=STRATEGY):
        (self.user_data / "strategies").mkdir(parents=True, exist_ok=True)
        text = source.replace("# more features", more)
        (self.user_data / "strategies" / "Mine.py").write_text(text, "utf-8")

    def configure(self, *changes, **rl_config):
        own = {"strategy": "Mine", "freqai": {"rl_config": rl_config}}
        config = merged(example_config(), self.exchange.config, QUICK, own, *changes)
        write_config(self.folder / "config.json", config)

    def start(self, *arguments, module="freqtrade", **options):
        command = [sys.executable, "-m", module, *map(str, arguments), "-c", "config.json"]
        root = str(Path(__file__).parents[1])
        # Under PYTEST_VERSION, freqtrade leaves its logging unconfigured.
        env = {k: v for k, v in os.environ.items() if k != "PYTEST_VERSION"}
        env |= {"COLUMNS": "1000", "PYTHONPATH": root} | options.pop("env", {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        return subprocess.Popen(command, cwd=self.folder, env=env, text=True, **options)

    def start_backtest(self, timerange=TIMERANGE, **options):
        return self.start("backtesting", "-d", self.datadir, "--timerange", timerange, **options)

    def finish(self, process, status=0):
        with process:
            try:
                log = process.communicate(timeout=600)[0]
            finally:
                process.kill()
        assert process.returncode == status, log[-5000:]
        return log

    def backtest(self, *changes, timerange=TIMERANGE, status=0, **rl_config):
        """Returns the log."""
        self.configure(*changes, **rl_config)
        return self.finish(self.start_backtest(timerange), status)

    def trades(self, pair=None):
        path = max((self.user_data / "backtest_results").glob("*.zip"))
        with zipfile.ZipFile(path) as archive:
            (result,) = json.loads(archive.read(f"{path.stem}.json"))["strategy"].values()
        trades = pd.DataFrame(result["trades"]).drop(columns="orders")
        for column in ("open_date", "close_date"):
            trades[column] = pd.to_datetime(trades[column], utc=True)
        return trades[trades["pair"] == pair] if pair else trades

    def frame(self, pair=BTC):
        return pd.read_pickle(self.user_data / f"{pair[:3]}.pkl")

    def records(self):
        return [json.loads(p.read_text()) for p in sorted(self.models.glob("reports/*/*.json"))]

    def model_files(self, mode="backtest"):
        return sorted(self.models.glob(f"{mode}/*/*/best_model.zip"))
