"""The real bot against a slow exchange, a stingy one, and a long history of its own."""

import pickle
import re
import tempfile
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import CANDLES, main, require_candles, show
from freqai_ppo.agent.predictions import prediction_columns
from freqai_ppo.cli.example import example_config
from freqai_ppo.config.fields import merged
from freqai_ppo.files import write_config
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import LIMITS
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.storage.repair import PREDICTIONS
from harness.bots import HOUR, START, bot_trades, hour_of, meter_reports, run_bot
from harness.launcher import Launcher
from harness.user_dir import UNSAVED, UserDir, generate

PAIRS = example_config()["exchange"]["pair_whitelist"]
MORE = ("BCH", "ETC", "FIL", "NEAR", "TRX", "XLM", "XTZ", "AAVE", "ALGO", "APT", "ARB")
USUAL_PAGES = {"exchange": {"_ft_has_params": {"ohlcv_candle_limit": 499}}}


@contextmanager
def _user(candles=None):
    with tempfile.TemporaryDirectory() as folder, closing(Launcher(patience=3600)) as launcher:
        datadir = candles(Path(folder)) if candles else CANDLES
        with ReplayExchange(CandleFeed(datadir)) as exchange:
            yield UserDir(Path(folder), exchange, datadir, launcher)


def _example(user, **rl_config):
    require_candles()
    changes = {"freqai": {"rl_config": rl_config}}
    config = merged(example_config(), user.exchange.config, changes)
    write_config(user.folder / "config.json", config)


def writes(_):
    """24 pairs with a year of 5m candles and predictions, 29 days after their last retrain."""
    pairs = [*PAIRS, *(f"{coin}/USDT:USDT" for coin in MORE)]
    year = 365 * 288
    first = START - 365 * 24 * HOUR

    def candles(folder):
        generate(folder / "user_data/data/binance", pairs, "5m", year, start=first)
        return generate(folder / "served", pairs, "5m", year + 31 * 288, start=first)

    with _user(candles) as user:
        dates = pd.date_range(first, periods=year - 1, freq="5min", unit="ms")
        past = pd.DataFrame(1.0, range(len(dates)), prediction_columns(0)).assign(date_pred=dates)
        user.write_strategy(source=UNSAVED)
        user.kept.mkdir(parents=True)
        (user.kept / PREDICTIONS).write_bytes(pickle.dumps({p: past.copy() for p in pairs}))
        freqai = {"backtest_period_days": 60, "feature_parameters": {"include_timeframes": ["5m"]}}
        changes = {"timeframe": "5m", "max_open_trades": 24, "exchange": {"pair_whitelist": pairs}}
        light = {"train_on": "whitelist", "agents": 1, "train_cycles": 2, "refit": False}
        user.configure(changes, {"freqai": freqai, "dry_run_wallet": 100_000}, **light)
        steps = [0, 1, *(29 * 288 + 10 + np.arange(300))]
        log = run_bot(user, np.array(steps) / 12, module="harness.meter", seconds=300)
        size = (user.kept / PREDICTIONS).stat().st_size
        trades = len(bot_trades(user))
    day = pd.DataFrame(meter_reports(log))["written"][-288:] / 1e6
    figures = (day.median(), day.mean(), day.nlargest(2).iat[1], day.max(), size / 1e6)
    show(
        f"MB written for a candle, over a day with {trades} trades",
        ("median", "mean", "second most", "most", "the file of predictions"),
        [[f"{figure:.2f}" for figure in figures]],
    )


def download(_):
    """The example's first start, with no stored candle. The loop runs while the pages come."""
    rows = []
    for delay in (0, 1):
        with _user() as user:
            _example(user)
            slow = {"delay": delay, "slow_from_days": 100}
            options = {"serving": slow, "config": USUAL_PAGES, "seconds": 4 * 3600, "looping": True}
            log = run_bot(user, [hour_of("2021-06-01")], module="harness.meter", **options)
        (report,) = meter_reports(log)
        loops = np.array(report["loops"][1:])
        pages = log.count("Page of ")
        times = (
            f"{seconds:.2f}" for seconds in (report["loops"][0], *np.quantile(loops, [0.5, 1]))
        )
        rows.append((delay, pages, log.count("Feature importance"), len(loops), *times))
    header = ("s a page", "pages", "trainings", "loops", "start, s", "median loop, s", "longest, s")
    show("Until the first agent", header, rows)


def candle(_):
    """The example's loops on a new candle, with the pages that a real bot asks for."""
    with _user() as user:
        _example(user, trade_when="always")
        hours = [hour_of("2021-06-01") + 4 * number for number in range(30)]
        log = run_bot(user, hours, module="harness.meter", seconds=4 * 3600, config=USUAL_PAGES)
    seconds = [report["loops"][0] for report in meter_reports(log)[2:]]
    quartiles = [f"{each:.2f}" for each in np.quantile(seconds, [0.25, 0.5, 0.75])]
    show("Seconds of a candle's first loop, 13 pairs", ("a quarter", "half", "three"), [quartiles])


def gate(_):
    """The example, but for its gate, which a new bot has closed: two days, half a year apart."""
    with _user() as user:
        _example(user, trade_when="always")
        hours = [hour_of(day) + 4 * n for day in ("2024-12-01", "2025-05-30") for n in range(7)]
        log = run_bot(user, hours, serving={"limits": asdict(LIMITS["gate"])}, config=USUAL_PAGES)
        facts = (len(user.records()), len(bot_trades(user)), log.count(" - ERROR - "))
    show("With Gate's limits", ("trainings", "trades", "errors"), [facts])
    print(*re.findall(r"freqai_ppo - WARNING - (.*(?:\n +.*)*)", log), sep="\n")


if __name__ == "__main__":
    main(writes, download, candle, gate)
