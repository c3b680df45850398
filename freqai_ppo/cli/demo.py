"""`freqai-ppo demo`: the real freqtrade on generated candles, with no exchange in reach."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from freqai_ppo.cli.example import example_config, merged, write_config
from freqai_ppo.market.generated import reverting_prices
from freqai_ppo.replay.folder import candles_of, write_pair
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.replay.tape import Tape

# freqtrade trades only futures that are in its own table of Binance's leverage tiers.
EDGE, COIN = "EDGE/USDT:USDT", "COIN/USDT:USDT"
LABEL = f"""
These candles are GENERATED, and the names have nothing to do with the real tickers.
  {EDGE}  has a planted edge: its price leans against its last 12 candles.
  {COIN}  is a coin toss: any profit there is luck.
Real markets look far more like the second.
"""


def backtest_demo(folder: Path) -> int:
    _generate(folder / "generated", pd.Timestamp("2023-12-01", tz="UTC"), "1h", 490 * 24)
    with ReplayExchange(Tape(folder / "generated")) as exchange:
        config = _config(folder, exchange, {"freqai": {"train_period_days": 360}})
        arguments = ("--datadir", str(folder / "generated"), "--timerange", "20250101-20250401")
        return _freqtrade("backtesting", "--config", str(config), *arguments)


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
    with subprocess.Popen([sys.executable, "-Pm", "freqtrade", *arguments]) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            process.wait()  # it got the same Ctrl-C, and needs its exchange to stop cleanly
    print(LABEL)
    return process.returncode
