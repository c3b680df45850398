"""Rehearsals on real candles, through the real command: their entries, exits and time."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.commands import backtest
from benchmarks.common import CANDLES, main
from benchmarks.whole import SLOW
from freqai_ppo.cli.example import example_config

YEAR = "20240625-20250625"
PICKY = """

class Picky(PPOSlowStrategy):
    stoploss = -0.1
    minimal_roi = {"0": 0.3, "20160": 0.15}
    voters = ("%-trend", "%-cross", "lightgbm")

    def feature_engineering_standard(self, dataframe, metadata, **kwargs):
        dataframe = super().feature_engineering_standard(dataframe, metadata)
        close = dataframe["close"]
        dataframe["%-cross"] = np.sign(close.rolling(20).mean() - close.rolling(120).mean())
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        dataframe = super().populate_entry_trend(dataframe, metadata)
        is_thin = dataframe["volume"] < dataframe["volume"].rolling(42).median()
        dataframe.loc[is_thin, ["enter_long", "enter_short"]] = 0
        return dataframe


class Trailing(PPOSlowStrategy):
    stoploss = -0.05
    minimal_roi = {"0": 0.08, "1000": 0.04}
    trailing_stop = True
    trailing_stop_positive = 0.02
    trailing_stop_positive_offset = 0.03
    trailing_only_offset_is_reached = True
"""


def _rehearse(changes, before="20230101-20240625", dates=YEAR):
    """The bot continues a backtest of the dates `before`."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "Picky.py").write_text(SLOW + PICKY, "utf-8")
        mine = {"strategy_path": folder}
        backtest(before, mine, changes, base=example_config, folder=folder)
        command = [sys.executable, "-m", "freqai_ppo", "replay", CANDLES, "--timerange", dates]
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True)
        print(f"\nIt took {(time.perf_counter() - began) / 60:.1f} minutes.", flush=True)


def example(_):
    _rehearse({})


def rules(_):
    """Two slots, a filter, one more rule in the vote, a tighter stop and an ROI table."""
    _rehearse({"strategy": "Picky", "max_open_trades": 2})


def exits(_):
    """Exits that a candle's width decides, on five spot pairs with three slots and no gate."""
    pairs = [f"{coin}/USDT" for coin in ("ADA", "AVAX", "DOT", "LINK", "LTC")]
    freqai = {
        "feature_parameters": {"include_corr_pairlist": []},
        "rl_config": {"trade_when": "always"},
    }
    spot = {"trading_mode": "spot", "margin_mode": "", "exchange": {"pair_whitelist": pairs}}
    changes = spot | {"strategy": "Trailing", "max_open_trades": 3, "freqai": freqai}
    _rehearse(changes, "20240101-20240110", "20240101-20240501")


if __name__ == "__main__":
    main(example, rules, exits)
