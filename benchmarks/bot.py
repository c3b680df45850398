"""The real bot loop: the time of a prediction, and what 30 retrains leave behind."""

import json
import re
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.common import main, show
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange
from harness.bots import run_bot
from harness.launcher import Launcher
from harness.user_dir import UserDir, generate

WIDE = """suffix = metadata["pair"].replace(":", "") + "_1h"
        lags = {f"%-lag{n}_{suffix}": dataframe["close"].diff(1 + n % 25) for n in range(497)}
        dataframe = dataframe.join(type(dataframe)(lags))"""
STOPWATCH = """
import time
from freqai_ppo.live.trader import Trader

def timed(*arguments, decide=Trader.decide):
    began = time.perf_counter()
    result = decide(*arguments)
    print("Answered in", time.perf_counter() - began, flush=True)
    return result

Trader.decide = timed  # from the features to the logged predictions
"""


def _log(hours, retrain_hours, more="", **rl_config):
    with tempfile.TemporaryDirectory() as folder, closing(Launcher()) as launcher:
        candles = generate(Path(folder) / "candles")
        with ReplayExchange(CandleFeed(candles)) as exchange:
            user = UserDir(folder, exchange, candles, launcher)
            user.write_strategy(more)
            freqai = {"live_retrain_hours": retrain_hours, "activate_tensorboard": True}
            user.configure(user.write_model("    pass", STOPWATCH), {"freqai": freqai}, **rl_config)
            return run_bot(user, range(hours), usage=True)


def prediction(_):
    rows = []
    for train_on in ("pair", "whitelist"):
        log = _log(60, 1000, WIDE, train_on=train_on)
        times = 1000 * np.array(re.findall(r"Answered in (\S+)", log), float)[2:]
        rows.append((train_on, f"{np.median(times):.1f}", f"{times.max():.1f}"))
    show("One pair, 500 features", ("train_on", "median, ms", "slowest, ms"), rows)


def retrains(_):
    usage = [json.loads(line) for line in re.findall(r"Usage (\[.*\])", _log(34, 0))]
    rows = [(n + 1, f"{usage[n][0] / 1e6:.0f}", *usage[n][1:]) for n in (2, 12, 22, 32)]
    show(
        "The bot and its worker",
        ("trainings", "resident MB", "open files", "processes", "threads"),
        rows,
    )


if __name__ == "__main__":
    main(prediction, retrains)
