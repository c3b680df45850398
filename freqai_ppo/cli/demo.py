"""`freqai-ppo demo`: the real freqtrade on generated candles, with no exchange in reach."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from freqai_ppo.cli.example import example_config, write_config
from freqai_ppo.cli.places import variables
from freqai_ppo.cli.replay import run_module
from freqai_ppo.config.fields import merged
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from freqai_ppo.replay.server import ReplayExchange

# freqtrade trades only futures that are in its own table of Binance's leverage tiers.
VOLATILITIES = {"EDGE": 0.008, "FLOW": 0.012, "MOVE": 0.016, "TREE": 0.02, "ZEST": 0.03}  # a candle
PAIRS = [f"{coin}/USDT:USDT" for coin in VOLATILITIES]
LOOKBACK = 18  # candles
LABEL = f"""
These candles are GENERATED, and the names have nothing to do with the real tickers.
  {", ".join(VOLATILITIES)} share a planted edge: a price leans against its last {LOOKBACK} candles.
  One agent learns it from all of them. The other features are noise.
Real markets have far less to find.
"""


def demo(arguments: Namespace) -> int:
    return (_bot if arguments.dry_run else _backtest)(arguments.folder)


def _backtest(folder: Path) -> int:
    start, candles = pd.Timestamp("2021-07-01", tz="UTC"), 4 * 365 * 6 + 12
    _generate(folder / "generated", start, "4h", candles, correlation=0.12)
    with ReplayExchange(CandleFeed(folder / "generated")) as exchange:
        config = _config(folder, exchange, {})
        arguments = ("--datadir", str(folder / "generated"), "--timerange", "20240701-20250626")
        note = "GENERATED candles, with a planted edge"
        status = _freqtrade("backtesting", "--config", str(config), *arguments, "--notes", note)
    if status == 0:
        print(f"Report: {(folder / 'models' / 'generated' / 'report.html').resolve()}")
    return status


def _bot(folder: Path) -> int:
    # A day's runs share their candles, so that a restart finds its agents and trades.
    today = pd.Timestamp(time.time(), unit="s", tz="UTC").floor("D")
    folder = folder / f"bot-{today:%Y%m%d}"
    _generate(
        folder / "generated",
        today - pd.Timedelta(days=8),
        "1m",
        16 * 1440,
        correlation=0.3,
        calm=0.2,
    )
    changes = {
        "timeframe": "1m",
        "db_url": f"sqlite:///{(folder / 'trades.sqlite').resolve()}",
        "freqai": {
            "train_period_days": 6,
            "live_retrain_hours": 0.25,
            "rl_config": {"trade_when": "promising"},  # a track record takes weeks to open the gate
            "feature_parameters": {"include_timeframes": ["1m"]},
        },
    }
    with ReplayExchange(CandleFeed(folder / "generated")) as exchange:
        return _freqtrade("trade", "--config", str(_config(folder, exchange, changes)))


def _generate(
    folder: Path,
    start: pd.Timestamp,
    timeframe: str,
    candles: int,
    correlation: float,
    calm: float = 1,
) -> None:
    for seed, (pair, volatility) in enumerate(zip(PAIRS, VOLATILITIES.values(), strict=True)):
        prices = reverting_prices(
            seed, candles, correlation=correlation, volatility=calm * volatility, lookback=LOOKBACK
        )
        write_pair(folder, pair, timeframe, candles_of(prices, start, timeframe, 100 + seed))


def _config(folder: Path, exchange: ReplayExchange, changes: dict[str, Any]) -> Path:
    demo = {
        "user_data_dir": str(folder.resolve()),
        "exchange": {"pair_whitelist": PAIRS},
        "freqai": {"identifier": "generated", "feature_parameters": {"include_corr_pairlist": []}},
    }
    write_config(folder / "config.json", merged(example_config(), exchange.config, demo, changes))
    return folder / "config.json"


def _freqtrade(*arguments: str) -> int:
    print(LABEL, flush=True)
    status = run_module(
        "freqtrade", arguments, without=variables()
    )  # they are for the user's own bot
    print(LABEL)
    return status
