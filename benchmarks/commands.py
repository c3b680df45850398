"""The real `freqtrade backtesting` on real candles, timed and weighed."""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.common import CANDLES, require_candles
from freqai_ppo.config.fields import merged
from freqai_ppo.files import write_config
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import candles_of, write_pair
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.storage.track_store import TrackStore
from harness.faint import START, faint_market
from harness.user_dir import hourly_config

HERE = Path(__file__).parent
FUTURES = ["BTC/USDT:USDT", "ETH/USDT:USDT"]
OURS = {"freqaimodel": "TimedOurs", "freqaimodel_path": str(HERE / "freqaimodels")}
_PLAIN = "[A-Z]{3,4}/USDT:USDT"


def strategy(name):
    return {"strategy": name, "strategy_path": str(HERE / "strategies")}


def wide(timeframes, shifts, days=(180, 30)):
    """65 columns, or 375 on two timeframes with two shifts. A shared agent has 375 with three."""
    features = {"include_timeframes": timeframes, "include_shifted_candles": shifts}
    features |= {"include_corr_pairlist": FUTURES, "indicator_periods_candles": [10, 20]}
    freqai = {
        "feature_parameters": features,
        "train_period_days": days[0],
        "backtest_period_days": days[1],
    }
    return strategy("Wide") | {"timeframe": timeframes[0], "freqai": freqai}


def stock(name, model="TimedStock", *, cycles):
    rl_config = {"train_cycles": cycles, "cpu_count": psutil.cpu_count(), "progress_bar": False}
    rl_config["model_reward_parameters"] = {"rr": 1, "profit_aim": 0.025}
    return strategy(name) | OURS | {"freqaimodel": model, "freqai": {"rl_config": rl_config}}


def write_wallet(folder, pairs, years):
    """Futures at 1h with nothing to find. freqtrade needs names whose leverage tiers it knows."""
    tiers = files("freqtrade.exchange") / "binance_leverage_tiers.json"
    names = [n for n in json.loads(tiers.read_text("utf-8")) if re.fullmatch(_PLAIN, n)][:pairs]
    market = faint_market(0, timeframe="1h", pairs=pairs, columns=4, sharpe=0, years=(years, 0))
    for n, (pair, returns) in enumerate(zip(names, market.returns.T, strict=True)):
        prices = 1000 * np.cumprod(np.append(1, 1 + returns))
        write_pair(folder, pair, "1h", candles_of(prices, START, "1h", n))
    return names


@dataclass(frozen=True)
class Result:
    seconds: float
    memory: float  # bytes, at the peak of the process tree
    log: str
    trades: pd.DataFrame
    track: object
    figures: dict  # freqtrade's own

    @property
    def trainings(self):
        return [
            (int(n), float(s)) for n, s in re.findall(r"Trained (\d+) steps in (\S+) s", self.log)
        ]

    @property
    def training_seconds(self):
        return sum(seconds for _, seconds in self.trainings)

    @property
    def speed(self):
        return sum(steps for steps, _ in self.trainings) / self.training_seconds


@contextmanager
def peak_memory(pid, every=1.0):
    """A list whose last entry is the peak so far. Shared pages count once."""
    peaks = [0]
    ended = threading.Event()

    def watch():
        while not ended.is_set():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                family = [process, *process.children(recursive=True)]
                peaks.append(max(peaks[-1], sum(p.memory_full_info().pss for p in family)))
            ended.wait(every)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        ended.set()
        watcher.join()


def seconds_of_ours(name, timerange, *changes, base=hourly_config):
    """One of our commands that needs no exchange, from its start to its end; and what it prints."""
    require_candles()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "user_data").mkdir()
        write_config(Path(folder) / "config.json", merged(base(), *changes))
        command = [sys.executable, "-m", "freqai_ppo", name, "-d", str(CANDLES)]
        began = time.perf_counter()
        text = subprocess.check_output([*command, "--timerange", timerange], cwd=folder, text=True)
        return time.perf_counter() - began, text


def backtest(timerange, *changes, datadir=CANDLES, base=hourly_config, folder=None, env=None):
    """In a `folder` of the caller's, it finds what an earlier one has left."""
    if datadir == CANDLES:
        require_candles()
    with tempfile.TemporaryDirectory() as fresh, ReplayExchange(CandleFeed(datadir)) as exchange:
        folder = Path(folder or fresh)
        user_data = folder / "user_data"
        user_data.mkdir(exist_ok=True)
        write_config(folder / "config.json", merged(base(), exchange.config, *changes))
        command = [sys.executable, "-m", "freqtrade", "backtesting", "-c", "config.json"]
        command += ["-d", str(datadir), "--timerange", timerange, "--cache", "none"]
        began = time.perf_counter()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with (
            subprocess.Popen(command, cwd=folder, text=True, env=env, **pipes) as process,
            peak_memory(process.pid) as peaks,
        ):
            log = process.communicate()[0]
            seconds = time.perf_counter() - began
        if process.returncode or " - ERROR - " in log or "raised exception" in log:
            raise RuntimeError(log[-5000:])
        path = max(user_data.glob("backtest_results/*.zip"))
        with zipfile.ZipFile(path) as archive:
            (result,) = json.loads(archive.read(f"{path.stem}.json"))["strategy"].values()
        records = user_data / "ppo-records" / "ppo"
        track = TrackStore(records).backtest() if (records / "runs").is_dir() else None
        return Result(seconds, peaks[-1], log, pd.DataFrame(result["trades"]), track, result)
