"""Strategies with drawn rules, and their paper trades beside those of freqtrade's backtester."""

import json
import zipfile

import numpy as np
import pandas as pd

from freqai_ppo.files import write_config
from freqai_ppo.storage.track_store import TrackStore

COINS = ("ADA", "BTC", "DOGE", "DOT", "ETH")  # three have coarse price steps
FOLLOWER = """
    def fit(self, data_dictionary, dk, **kwargs):
        return fit_follower(data_dictionary, sign=1, fits_spot=True)
"""
CONTRARY = FOLLOWER.replace("sign=1", "sign=-1")
IMPORTS = "from tests.rules import fit_follower"
SAME = ["opened", "pair", "closed", "short", "reason"]  # the columns that must be equal
BASE = """
import numpy as np
from freqai_ppo import AgentStrategy

class Base(AgentStrategy):
    startup_candle_count = 30
    times = 1.0

    def feature_engineering_standard(self, dataframe, metadata, **kwargs):
        dataframe["%-momentum"] = np.log(dataframe["close"]).diff(12)
        return dataframe

    def leverage(self, **kwargs):
        return self.times
"""
FILTERS = (
    "",
    """
    def populate_entry_trend(self, dataframe, metadata):
        dataframe = super().populate_entry_trend(dataframe, metadata)
        quiet = dataframe["volume"] < dataframe["volume"].rolling(20).mean()
        dataframe.loc[quiet, ["enter_long", "enter_short"]] = 0
        return dataframe
""",
    # An entry with no exit of the other side, so that only a stop or the ROI table reverses
    """
    def populate_exit_trend(self, dataframe, metadata):
        dataframe = super().populate_exit_trend(dataframe, metadata)
        dataframe.loc[dataframe["date"].dt.hour != 8, ["exit_long", "exit_short"]] = 0
        return dataframe
""",
    """
    def populate_exit_trend(self, dataframe, metadata):
        dataframe = super().populate_exit_trend(dataframe, metadata)
        dataframe.loc[dataframe["close"].pct_change() > 0.02, "exit_long"] = 1
        return dataframe
""",
    "\n    use_exit_signal = False\n",
)
ROI_TABLES = (
    {},
    {"0": 0.03},
    {"0": 0.08, "480": 0.03, "1440": 0},
    {"0": 0.05, "300": 0.02, "1000": -0.01},
    {"720": 0.015, "2400": -1},
    {"0": 0.1, "1100": -1},
)


def drawn_strategy(name, rng):
    """The source of a class with drawn slots, exits, filters and leverage."""

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    rules = {
        "max_open_trades": one_of(1, 2, 2, 3, 5),
        "times": one_of(1.0, 1.0, 2.0, 5.0),
        "stoploss": one_of(-0.02, -0.05, -0.15),
        "minimal_roi": one_of(*ROI_TABLES),
        "ignore_roi_if_entry_signal": one_of(False, False, False, True),
        "trailing_stop": one_of(False, True, True),
    }
    if rules["trailing_stop"] and one_of(False, True, True):
        rules["trailing_stop_positive"] = one_of(0.005, 0.01, 0.02)
        rules["trailing_stop_positive_offset"] = one_of(0.0, 0.025, 0.04)
        has_offset = rules["trailing_stop_positive_offset"] > 0
        rules["trailing_only_offset_is_reached"] = has_offset and one_of(False, True)
    lines = [f"    {key} = {value!r}\n" for key, value in rules.items()]
    return f"\nclass {name}(Base):\n{''.join(lines)}{one_of(*FILTERS)}"


def backtest_drawn(user, seed, count, timerange):
    """Backtest `count` drawn strategies in one command, on real 4h candles.

    The seed's last two bits choose spot or futures, and fixed or unlimited stakes. Two seeds in
    three have a volatility target. Returns each strategy's source, its stored run, and freqtrade's
    result.
    """
    rng = np.random.default_rng(seed)
    sources = {f"Drawn{n}": drawn_strategy(f"Drawn{n}", rng) for n in range(count)}
    user.write_strategy(source=BASE + "".join(sources.values()))
    is_spot = seed % 2
    pairs = [f"{coin}/USDT" if is_spot else f"{coin}/USDT:USDT" for coin in rng.permutation(COINS)]
    changes = {
        "timeframe": "4h",
        "stake_amount": "unlimited" if seed % 4 > 1 else 1000,
        "dry_run_wallet": int(rng.choice([3500, 10000])),
        "amend_last_stake_amount": bool(rng.integers(2)),
        "exchange": {"pair_whitelist": pairs},
        "freqai": {
            "backtest_period_days": 8,
            "feature_parameters": {"include_timeframes": ["4h"]},
        },
    }
    if is_spot:
        changes |= {"trading_mode": "spot", "margin_mode": ""}
    if rng.integers(2):
        changes["unfilledtimeout"] = {"entry": 10, "exit": 10}
    model = user.write_model(FOLLOWER, IMPORTS)
    target = 0.4 if seed % 3 else None
    user.configure(model, changes, train_on="whitelist", refit=False, volatility_target=target)
    config = json.loads((user.folder / "config.json").read_text())
    del config["max_open_trades"]  # it would win over the strategies'
    write_config(user.folder / "config.json", config)
    user.freqtrade("backtesting", *user.dates(timerange), "--strategy-list", *sources)

    path = max((user.user_data / "backtest_results").glob("*.zip"))
    with zipfile.ZipFile(path) as archive:
        results = json.loads(archive.read(f"{path.stem}.json"))["strategy"]
    tracks = [TrackStore(user.kept).backtest(back) for back in reversed(range(count))]
    return [(sources[t.origin.strategy], t, results[t.origin.strategy]) for t in tracks]


def side_by_side(account, result):
    """An account's trades and freqtrade's, as two frames with the same columns."""
    ours = account.trades.copy()
    names = {"is_short": "short", "close_rate": "exit_price", "profit_abs": "profit"}
    theirs = pd.DataFrame(result["trades"]).rename(columns=names)
    theirs["opened"] = theirs["open_timestamp"] // 1000
    theirs["closed"] = theirs["close_timestamp"] // 1000
    is_forced = theirs["exit_reason"].str.contains("roi|stop_loss|liquidation")
    theirs["reason"] = theirs["exit_reason"].where(is_forced, "")
    # The ledger closes what is left just after the last candle, at that candle's open.
    ours["closed"] = ours["closed"].clip(upper=result["backtest_end_ts"] // 1000)
    columns = ["opened", "pair", "closed", "short", "reason", "exit_price", "profit"]
    return [each[columns].sort_values(columns[:3], ignore_index=True) for each in (ours, theirs)]
