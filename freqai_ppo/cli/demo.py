"""`freqai-ppo demo`: the real freqtrade on generated candles, with no exchange in reach."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from freqai_ppo.cli.example import example_config, merged, write_config
from freqai_ppo.cli.replay import run_freqtrade
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from freqai_ppo.replay.server import ReplayExchange

# freqtrade trades only futures that are in its own table of Binance's leverage tiers.
EDGE, COIN = "EDGE/USDT:USDT", "COIN/USDT:USDT"
LABEL = f"""
These candles are GENERATED, and the names have nothing to do with the real tickers.
  {EDGE}  has a planted edge: its price leans against its last 12 candles.
  {COIN}  is a coin toss: any profit there is luck.
Real markets look far more like the second.
"""


def demo(arguments: Namespace) -> int:
    return (_bot if arguments.dry_run else _backtest)(arguments.folder)


def _backtest(folder: Path) -> int:
    _generate(folder / "generated", pd.Timestamp("2023-12-01", tz="UTC"), "1h", 490 * 24)
    with ReplayExchange(CandleFeed(folder / "generated")) as exchange:
        config = _config(folder, exchange, {"freqai": {"train_period_days": 360}})
        arguments = ("--datadir", str(folder / "generated"), "--timerange", "20250101-20250401")
        status = _freqtrade("backtesting", "--config", str(config), *arguments)
    if status == 0:
        print(f"Report: {(folder / 'models' / 'generated' / 'report.html').resolve()}")
    return status


def _bot(folder: Path) -> int:
    # A day's runs share their candles, so that a restart finds its agents and trades.
    today = pd.Timestamp(time.time(), unit="s", tz="UTC").floor("D")
    folder = folder / f"bot-{today:%Y%m%d}"
    _generate(folder / "generated", today - pd.Timedelta(days=8), "1m", 16 * 1440)
    changes = {
        "timeframe": "1m",
        "db_url": f"sqlite:///{(folder / 'trades.sqlite').resolve()}",
        "freqai": {
            "train_period_days": 6,
            "live_retrain_hours": 0.25,
            "feature_parameters": {"include_timeframes": ["1m"]},
        },
    }
    with ReplayExchange(CandleFeed(folder / "generated")) as exchange:
        return _freqtrade("trade", "--config", str(_config(folder, exchange, changes)))


def _generate(folder: Path, start: pd.Timestamp, timeframe: str, candles: int) -> None:
    for seed, (pair, correlation) in enumerate({EDGE: 0.3, COIN: 0.0}.items()):
        prices = reverting_prices(seed, candles, correlation=correlation)
        write_pair(folder, pair, timeframe, candles_of(prices, start, timeframe, 100 + seed))


def _config(folder: Path, exchange: ReplayExchange, changes: dict[str, Any]) -> Path:
    demo = {
        "user_data_dir": str(folder.resolve()),
        "exchange": {"pair_whitelist": [EDGE, COIN]},
        "freqai": {"identifier": "generated"},
    }
    write_config(folder / "config.json", merged(example_config(), exchange.config, demo, changes))
    return folder / "config.json"


def _freqtrade(*arguments: str) -> int:
    print(LABEL, flush=True)
    status = run_freqtrade(arguments)
    print(LABEL)
    return status
