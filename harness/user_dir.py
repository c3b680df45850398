"""A user's folder, and the real `freqtrade` command run in it against the replay exchange."""

import json
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd

from freqai_ppo.cli.example import example_config
from freqai_ppo.config.fields import merged
from freqai_ppo.files import write_config
from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from harness.launcher import environment

BTC = "BTC/USDT:USDT"
ETH = "ETH/USDT:USDT"
SOL = "SOL/USDT:USDT"
FIRST_CANDLE = pd.Timestamp("2024-01-01", tz="UTC")
STRATEGIES = Path(__file__).parent / "strategies"
TIMERANGE = "20240310-20240330"  # two windows


def hourly_config():
    """The example's config, turned to an agent for each of two pairs on 180 days of 1h candles."""
    features = {
        "include_timeframes": ["1h"],
        "include_corr_pairlist": [],
        "indicator_periods_candles": [12, 48],
    }
    changes = {
        "strategy": "HourlyStrategy",
        "strategy_path": str(STRATEGIES),
        "timeframe": "1h",
        "dry_run_wallet": 10000,
        "exchange": {"pair_whitelist": [BTC, ETH]},
        "freqai": {"backtest_period_days": 30, "feature_parameters": features},
    }
    config = merged(example_config(), changes)
    config["freqai"]["rl_config"] = {"trade_when": "promising"}
    return config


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
UNSAVED = STRATEGY.partition("def populate_exit")[0]  # for a count of what the bot itself writes


def generate(folder, pairs=(BTC, ETH), timeframe="1h", candles=2400, seed=0, start=FIRST_CANDLE):
    for offset, pair in enumerate(pairs):
        prices = reverting_prices(seed + offset, candles, correlation=0.45)
        write_pair(folder, pair, timeframe, candles_of(prices, start, timeframe, 99 + offset))
    return folder


class UserDir:
    def __init__(self, folder, exchange, datadir, launcher):
        self.launcher = launcher
        self.output = Path(folder) / "output.log"
        self.folder = Path(folder)
        self.exchange = exchange
        self.datadir = datadir
        self.user_data = self.folder / "user_data"
        self.models = self.user_data / "models" / "ppo"
        self.env = {}
        self.spares = True  # whether a command's first workers are forked, which saves seconds
        self.write_strategy()

    @property
    def kept(self):
        """The identifier's other folder: its runs, its studies and its bot's files."""
        return self.user_data / "ppo-records" / self.models.name

    def write_strategy(self, more="", source=STRATEGY):
        (self.user_data / "strategies").mkdir(parents=True, exist_ok=True)
        text = source.replace("# more features", more)
        (self.user_data / "strategies" / "Mine.py").write_text(text, "utf-8")

    def configure(self, *changes, **rl_config):
        mine = {"strategy": "Mine", "freqai": {"rl_config": rl_config}}
        config = merged(hourly_config(), self.exchange.config, QUICK, mine, *changes)
        write_config(self.folder / "config.json", config)

    def write_model(self, body, imports=""):
        """A model file of the user's own, as `Own`."""
        (self.user_data / "freqaimodels").mkdir(exist_ok=True)
        text = f"import freqai_ppo\n{imports}\n\nclass Own(freqai_ppo.PPOModel):\n{body}\n"
        (self.user_data / "freqaimodels" / "Own.py").write_text(text, "utf-8")
        return {"freqaimodel": "Own"}

    def write_class(self, folder, text):
        """A whole file of a strategy or a model. Returns the config that chooses its last class."""
        name = re.findall(r"^class (\w+)", text, re.MULTILINE)[-1]
        (self.user_data / folder).mkdir(exist_ok=True)
        (self.user_data / folder / f"{name}.py").write_text(text, "utf-8")
        return {"strategy" if folder == "strategies" else "freqaimodel": name}

    def launch(self, module, *arguments):
        self.output.write_text("")
        self.launcher.start(self.folder, self.output, module, arguments, self.env, self.spares)

    def wait(self, status=0):
        """Returns the log."""
        actual = self.launcher.wait()
        log = self.output.read_text("utf-8")
        assert actual == status, log[-6000:]
        assert "Exception ignored in atexit" not in log, log[-6000:]  # it changes no status
        return log

    def freqtrade(self, command, *arguments, status=0):
        self.launch("freqtrade", command, "-c", "config.json", *arguments)
        return self.wait(status)

    def ours(self, *arguments, status=0):
        self.launch("freqai_ppo", *arguments)
        return self.wait(status)

    def dates(self, timerange=TIMERANGE):
        return "-d", str(self.datadir), "--timerange", timerange

    def backtest(self, *changes, timerange=TIMERANGE, status=0, flags=(), **rl_config):
        self.configure(*changes, **rl_config)
        return self.freqtrade("backtesting", *self.dates(timerange), *flags, status=status)

    def start_backtest(self, timerange=TIMERANGE, env=None, **options):
        """From a fresh interpreter, for a test of what the process itself does."""
        command = [sys.executable, "-m", "freqtrade", "backtesting", "-c", "config.json"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        env = environment() | (env or {})
        # A test run in the background inherits an ignored SIGINT.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(
            [*command, *self.dates(timerange)], cwd=self.folder, env=env, **options
        )

    def result(self):
        """freqtrade's own figures of the last backtest."""
        path = max((self.user_data / "backtest_results").glob("*.zip"))
        with zipfile.ZipFile(path) as archive:
            (result,) = json.loads(archive.read(f"{path.stem}.json"))["strategy"].values()
        return result

    def trades(self, pair=None, orders=False):
        trades = pd.DataFrame(self.result()["trades"]).drop(columns=[] if orders else "orders")
        for column in ("open_date", "close_date"):
            trades[column] = pd.to_datetime(trades[column], utc=True)
        return trades[trades["pair"] == pair] if pair else trades

    def frame(self, pair=BTC):
        return pd.read_pickle(self.user_data / f"{pair[:3]}.pkl")

    def records(self):
        return [json.loads(p.read_text()) for p in sorted(self.models.glob("reports/*/*.json"))]

    def model_files(self, mode="backtest"):
        folder = self.kept if mode == "bot" else self.models
        return sorted(folder.glob(f"{mode}/*/*/best_model.zip"))
