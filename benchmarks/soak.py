"""A year of the real bot on twelve real futures, with kills and an exchange that misbehaves."""

import re
import tempfile
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import CANDLES, main, require_candles, show
from freqai_ppo.cli.example import example_config
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import LIMITS
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.storage.bot_record import BotRecord
from harness.bots import CONTRARIAN, HOUR, START, STOPPED, bot_trades, launch_bot, meter_reports
from harness.launcher import Launcher
from harness.user_dir import UNSAVED, UserDir

PAIRS = example_config()["exchange"]["pair_whitelist"][:12]
FIRST = pd.Timestamp("2024-06-25", tz="UTC")
STEP = 4  # hours
YEAR = 6 * 365  # candles
HOURS = (FIRST - START) // HOUR + STEP * np.arange(YEAR + 1)
CONFIG = {
    "timeframe": "4h",
    "max_open_trades": 12,
    "dry_run_wallet": 100_000,
    "exchange": {"pair_whitelist": PAIRS},
    "freqai": {
        "train_period_days": 240,
        "live_retrain_hours": 80,
        "activate_tensorboard": True,
        "feature_parameters": {"include_timeframes": ["4h"], "indicator_periods_candles": [12]},
    },
}


def _span(first, last):
    return [pd.Timestamp(day, tz="UTC").timestamp() for day in (first, last)]


OUTAGE = _span("2025-01-10", "2025-01-12")
CONDUCT = {
    "limits": asdict(replace(LIMITS["gate"], page=150)),
    "delay": 0.1,
    "slow_from_days": 20,
    "busy_every": 500,
    "refused": [_span("2023-10-01", "2023-12-01"), OUTAGE],
    "unfunded": [_span("2024-09-01", "2024-09-20")],
}


def _live(user, kills):
    """Each run's log. A kill comes within seconds of a random candle, or of the start."""
    rng = np.random.default_rng(0)
    logs = []
    at = 0
    targets = sorted(rng.choice(YEAR - 50, kills, replace=False))
    for number, target in enumerate([*targets, None]):
        hours = HOURS[at:].tolist()
        launch_bot(user, hours, module="harness.meter", serving=CONDUCT, seconds=3600 * STEP)
        if target is None:
            return [*logs, user.wait(STOPPED)]
        starting = number % 5 == 0
        mark = f'"time": {int(FIRST.timestamp()) + 3600 * STEP * target}'
        while not starting and target > at and mark not in user.output.read_text():
            time.sleep(0.3)
        time.sleep(rng.uniform(0, 15 if starting else 5))
        user.launcher.kill()
        logs.append(user.output.read_text())
        # It comes back within the same candle, or up to three later.
        at += len(meter_reports(logs[-1])) + rng.integers(4)
        print(f"Kill {number + 1}, at candle {at}", flush=True)


def _soak(kills):
    require_candles()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Launcher(patience=6 * 3600)) as launcher,
        ReplayExchange(CandleFeed(CANDLES)) as exchange,
    ):
        user = UserDir(Path(folder), exchange, CANDLES, launcher)
        user.write_strategy(source=UNSAVED)
        light = {"train_on": "whitelist", "agents": 1, "train_cycles": 5, "refit": False}
        user.configure(CONFIG, user.write_model(CONTRARIAN), **light)
        log = "\n".join(_live(user, kills))
        record = BotRecord(user.kept).track()
        trades = bot_trades(user)
        retrains = len(user.records())
    candles = pd.DataFrame(meter_reports(log))
    times = {
        pair: [w.decision_times for w in record.windows if w.record.pair == pair] for pair in PAIRS
    }
    times = {pair: np.concatenate(parts) for pair, parts in times.items()}
    # From the first agent's first candle to the last that closed
    first = min(recorded.min() for recorded in times.values())
    last = candles["time"].max()
    expected = np.arange(first, last, 3600 * STEP)
    # A request for the newest candles has no start, so it is refused by the time on the clock.
    unserved = candles["time"].between(*OUTAGE, inclusive="left")
    facts = {
        "kills": kills,
        "retrains": retrains,
        "trades": len(trades),
        "trades in the track record": sum(part.ledger.trades for part in record.stretches),
        "stranded after a candle": candles["stranded"][~unserved].sum(),
        "held while no candle was served": candles["stranded"][unserved].sum(),
        "messages of that": log.count("has an open trade, and gets no decisions"),
        "candles in the record, each pair": len(expected),
        "missing": sum(len(np.setdiff1d(expected, recorded)) for recorded in times.values()),
        "twice": sum(len(recorded) - len(set(recorded)) for recorded in times.values()),
        "errors of ours": len(re.findall("freqai_ppo - ERROR", log)),
    }
    show("The year", facts, [facts.values()])
    said = re.findall(r"freqai_ppo - (?:WARNING|ERROR) - (.*)", log)
    print(*sorted({line for line in said if "train_cycles" not in line}), sep="\n")
    tenths = candles.groupby((candles["time"] - first).clip(0) * 10 // (last + 1 - first))
    rows = []
    for number, tenth in tenths:
        memory = f"{tenth['memory'].median() / 1e6:.0f}"
        written = f"{tenth['written'].mean() / 1e3:.0f}"
        rows.append((number + 1, memory, int(tenth["files"].median()), written))
    show("By tenth", ("tenth", "resident MB", "open files", "kB written a candle"), rows)


def killed(_):
    _soak(50)


def unbroken(_):
    """Restarts would hide a leak."""
    _soak(0)


if __name__ == "__main__":
    main(killed, unbroken)
