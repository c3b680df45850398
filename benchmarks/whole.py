"""Whole commands on a wallet: against the latest release, against no model, and larger."""

import compileall
import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import HERE, backtest, wide, write_wallet
from benchmarks.common import main, show
from freqai_ppo.cli.example import EXAMPLE, example_config
from harness.faint import START

DATES = "20210701-20250630"
RELEASE = "ebe160c"
REPEATS = 3
WARM_UP = "20210701-20210801"
NO_MODEL = {"freqaimodel": "NoModel", "freqaimodel_path": str(HERE / "freqaimodels")}
SLOW = (EXAMPLE / "strategies" / "PPOSlowStrategy.py").read_text("utf-8")
NO_VOTERS = {"freqai": {"rl_config": {"voters": []}}}
COLUMNS = 50
FIFTY = {  # the example's eight features of its own, and 42 momenta
    "timeframe": "1h",
    "freqai": {
        "train_period_days": 30,
        "feature_parameters": {
            "include_timeframes": ["1h"],
            "include_corr_pairlist": [],
            "indicator_periods_candles": list(range(1, 8 * (COLUMNS - 8), 8)),
        },
    },
}
# In place of AgentStrategy: it repeats the trades of a file, if there is one.
REPEATING = """
import pandas as pd
from freqtrade.strategy import IStrategy


class AgentStrategy(IStrategy):
    stoploss, minimal_roi, can_short = -0.2, {}, True
    order_types = dict.fromkeys(("entry", "exit", "stoploss"), "market")
    order_types["stoploss_on_exchange"] = False

    def populate_indicators(self, dataframe, metadata):
        return self.freqai.start(dataframe, metadata, self)

    def populate_entry_trend(self, dataframe, metadata):
        return self.signals(dataframe, metadata["pair"], "enter", "open_date")

    def populate_exit_trend(self, dataframe, metadata):
        return self.signals(dataframe, metadata["pair"], "exit", "close_date")

    def signals(self, dataframe, pair, kind, column):
        trades = pd.read_pickle("trades.pkl")
        for side, short in (("long", False), ("short", True)) if len(trades) else ():
            taken = trades[(trades["pair"] == pair) & (trades["is_short"] == short)]
            fills = dataframe["date"].shift(-1).isin(pd.to_datetime(taken[column]))
            dataframe[f"{kind}_{side}"] = fills.astype(int)
        return dataframe
"""


def _no_model(dates, trades, *changes, **options):
    """freqtrade's own backtest of the example's features, and of these trades."""
    with tempfile.TemporaryDirectory() as folder:
        source = SLOW.replace("from freqai_ppo import AgentStrategy", REPEATING)
        (Path(folder) / "Plain.py").write_text(source, "utf-8")
        trades.to_pickle(Path(folder) / "trades.pkl")
        plain = NO_MODEL | {"strategy_path": folder}
        return backtest(dates, *changes, plain, base=example_config, folder=folder, **options)


def _seconds(results):
    return ", ".join(f"{result.seconds:.1f}" for result in results)


def _median(results):
    return np.median([result.seconds for result in results])


def release(_):
    """The example's whole command on both trees, in turns, with no voters."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tree:
            tree.extractall(folder, filter="data")
        trees = (Path(folder), HERE.parent)
        for tree in trees:  # neither is timed while it compiles its modules or its kernels
            compileall.compile_dir(tree / "freqai_ppo", quiet=1)
            _example_on(tree, WARM_UP)
        runs = [[_example_on(tree, DATES) for tree in trees] for _ in range(REPEATS)]
    old, new = zip(*runs, strict=True)
    row = _seconds(old), _seconds(new), f"{_median(new) / _median(old):.2f}"
    show(f"The example, {DATES}", (f"{RELEASE}, s", "now, s", "now, over that"), [row])


def _example_on(tree, dates):
    return backtest(
        dates, NO_VOTERS, base=example_config, env=os.environ | {"PYTHONPATH": str(tree)}
    )


def voters(_):
    """The example's whole command, with its voters and without, in turns."""
    changes = ({}, NO_VOTERS)
    backtest(WARM_UP, base=example_config)
    runs = [
        [backtest(DATES, each, base=example_config) for each in changes] for _ in range(REPEATS)
    ]
    voting, alone = zip(*runs, strict=True)
    row = _seconds(voting), _seconds(alone), f"{_median(voting) / _median(alone):.2f}"
    show(f"The example, {DATES}", ("with voters, s", "without, s", "ratio"), [row])


def rerun(_):
    with tempfile.TemporaryDirectory() as folder:
        first = backtest(DATES, NO_VOTERS, base=example_config, folder=folder)
        trades = first.trades
        runs = [
            (
                backtest(DATES, NO_VOTERS, base=example_config, folder=folder),
                _no_model(DATES, trades),
                _no_model(DATES, trades[:0]),
            )
            for _ in range(REPEATS)
        ]
    names = ("a rerun", "no model, the same trades", "no model, no trades")
    assert all("Windows: 0 trained" in run[0].log for run in runs)
    ours = _median([run[0] for run in runs])
    rows = [
        (name, len(results[0].trades), _seconds(results), f"{ours / _median(results):.2f}")
        for name, results in zip(names, zip(*runs, strict=True), strict=True)
    ]
    rows.append(("the first run", len(trades), _seconds([first]), f"{ours / first.seconds:.2f}"))
    show(f"The example, {DATES}", ("", "trades", "seconds", "the rerun's, over that"), rows)


def _columns(result):
    return len(next(window for window in result.track.windows if window.groups).groups["column"])


def importance(_):
    """One more group makes a rerun measure all of it again. A second rerun does not."""
    runs = {
        "2 pairs at 5m, 20 weeks": ("20250210-20250630", wide(["5m", "1h"], 2, days=(30, 14)), {}),
        "the example's 13 pairs at 4h, four years": (
            *(DATES, wide(["4h"], 3, days=(180, 180))),
            {"base": example_config},
        ),
    }
    again = {"freqai": {"rl_config": {"importance": {"patterns": {"again": ["*rsi*"]}}}}}
    rows = []
    for name, (dates, features, options) in runs.items():
        with tempfile.TemporaryDirectory() as folder:
            whole, measuring, reusing = (
                backtest(dates, features, change, folder=folder, **options)
                for change in ({}, again, again)
            )
        assert "Windows: 0 trained" in measuring.log
        spent = measuring.seconds - reusing.seconds
        figures = f"{whole.seconds:.0f}", f"{spent:.1f}", f"{spent / whole.seconds:.0%}"
        rows.append((name, _columns(whole), *figures))
    show("Importance", ("", "columns", "command, s", "importance, s", "share"), rows)


def _wallet(pairs, years):
    """Seconds and bytes, ours and with no model. One shared agent trades the last quarter."""
    with tempfile.TemporaryDirectory() as folder:
        names = write_wallet(Path(folder), pairs, years)
        rows = pairs * round(8760 * years)
        first, last = (START + np.timedelta64(round(8760 * years) - n, "h") for n in (2190, 0))
        dates = f"{first:%Y%m%d}-{last:%Y%m%d}"
        options = {"datadir": Path(folder)}
        changes = FIFTY, {"exchange": {"pair_whitelist": names}}
        ours = backtest(dates, *changes, base=example_config, **options)
        assert _columns(ours) == COLUMNS
        return rows, ours, _no_model(dates, ours.trades, *changes, **options)


def growth(_):
    results = {size: _wallet(*size) for size in ((100, 5), (10, 5), (100, 0.5))}
    _, largest, bare = results[100, 5]
    rows = []
    for size, (count, ours, plain) in results.items():
        added = ours.memory - plain.memory
        size_of_rows = 4 * COLUMNS * count
        times = largest.seconds / ours.seconds, (largest.memory - bare.memory) / added
        figures = (ours.memory / 1e9, added / 1e9, added / size_of_rows, *times)
        rows.append((*size, f"{ours.seconds:.0f}", *(f"{figure:.2f}" for figure in figures)))
    header = ("pairs", "years", "seconds", "peak GB", "above no model", "times the rows")
    show(f"1h, {COLUMNS} columns", (*header, "the first's time over it", "and memory"), rows)


if __name__ == "__main__":
    main(release, voters, rerun, importance, growth)
