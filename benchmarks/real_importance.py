"""The pooled ranking on real candles and 375 columns, with and without a planted indicator."""

import shutil
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from benchmarks.commands import FUTURES, backtest, strategy, wide
from benchmarks.common import CANDLES, FIRST_SEED, main, require_candles, show
from freqai_ppo.importance.pooled import pooled
from freqai_ppo.replay.folder import SUMMED
from freqai_ppo.report.ranking import reading

YEAR = "20230101-20231227"
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)


def _rankings(name, seeds):
    require_candles()
    with tempfile.TemporaryDirectory() as folder:
        futures = Path(folder) / "futures"
        shutil.copytree(CANDLES / "futures", futures, ignore=shutil.ignore_patterns("*-5m-*"))
        for path in futures.glob("*-1h-futures.feather"):
            slower = pd.read_feather(path).resample("4h", on="date").agg(SUMMED).dropna()
            slower.reset_index().to_feather(path.with_name(path.name.replace("-1h-", "-4h-")))
        for seed in seeds:
            overrides = {
                "exchange": {"pair_whitelist": FUTURES[:1]},
                "freqai": {"model_training_parameters": {"seed": seed}},
            }
            result = backtest(
                YEAR, wide(["1h", "4h"], 2), strategy(name), overrides, datadir=Path(folder)
            )
            assert " - WARNING - " not in result.log, result.log
            yield pooled(result.track, "indicator")


def planted(_):
    rows = []
    for seed, ranking in zip(SEEDS, _rankings("Planted", SEEDS), strict=True):
        names = [result.entry.feature for result in ranking]
        results = (ranking[names.index(name)] for name in ("planted", "noise"))
        rows.append((seed, names.index("planted") + 1, *map(reading, results)))
    show("BTC futures, 2023, 12 windows", ("seed", "rank of planted", "planted", "noise"), rows)


def agreement(_):
    rankings = [
        sorted(ranking, key=lambda r: r.entry.feature) for ranking in _rankings("Wide", SEEDS[:3])
    ]
    rows = []
    for figure in ("reliance", "value"):
        series = [[getattr(result.entry, figure) for result in ranking] for ranking in rankings]
        alike = [spearmanr(a, b).statistic for a, b in combinations(series, 2)]
        rows.append((figure, f"{np.mean(alike):.2f}", f"{min(alike):.2f} to {max(alike):.2f}"))
    helps = sum(result.entry.significant for ranking in rankings for result in ranking)
    show(
        f"Rank correlation between seeds. Said to help: {helps}", ("figure", "mean", "range"), rows
    )


if __name__ == "__main__":
    main(planted, agreement)
