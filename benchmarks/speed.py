"""`make benchmark`: the stock learners and ours in turn, on the same candles and cores."""

import time
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from benchmarks.commands import FUTURES, OURS, backtest, stock, wide
from benchmarks.common import BATCHED, DEFAULTS, FIRST_SEED, show
from benchmarks.learning import Case, stock_curve
from freqai_ppo.training.plan import plan
from freqai_ppo.workers.pool import Pool

PICTURE = Path(__file__).parents[1] / "docs" / "benchmark.png"
ONE_PAIR = {"exchange": {"pair_whitelist": FUTURES[:1]}}
NARROW, NARROW_DATES, NARROW_ROWS = wide(["1h"], 0), "20230101-20230131", 3240
WIDE, WIDE_DATES = wide(["5m", "1h"], 2, days=(30, 14)), "20250210-20250224"
EXAMPLE = {"freqai": {"train_period_days": 180, "backtest_period_days": 30}}
BRIEF = 2  # passes. The stock learner's rate is steady, and its usual 25 take many minutes.
# `train_cycles` has no default, and 25 is the figure in freqtrade's documentation.
STOCK_CYCLES, WIDE_ROWS, STOCK_SECONDS = 25, 6480, 30


def _ours(**rl_config):
    return OURS | {"freqai": {"rl_config": rl_config}}


def _like_ours():
    schedule = plan(BATCHED, NARROW_ROWS)
    ppo = schedule.ppo | {"n_steps": schedule.rollout}
    return {
        "freqai": {
            "model_training_parameters": ppo,
            "rl_config": {"net_arch": list(DEFAULTS.net_arch)},
        }
    }


def _throughput():
    """Float32 operations a second, of one core on large matrices."""
    matrix, best = np.ones((2048, 2048), np.float32), 0.0
    for _ in range(5):
        began = time.perf_counter()
        matrix @ matrix
        best = max(best, 2 * 2048**3 / (time.perf_counter() - began))
    return best


def _operations(columns, net_arch, exact):
    """Of one step, in two networks: a pass to act, then one forward and one back in each epoch.

    An exact step has one epoch. Above the first layer, it has three positions in the actor and two
    in the critic.
    """
    first, later = 2 * 2 * (columns + 3) * net_arch[0], 0
    for outputs, positions in ((3, 3), (1, 2)):
        own = sum(2 * a * b for a, b in pairwise([*net_arch, outputs]))
        later += own * (positions if exact else 1)
    return first + later + (1 if exact else 2) * (2 * first + 3 * later)


def one_window():
    multiproc = stock("StockWide", "TimedStockMultiproc", cycles=BRIEF)
    large = [512, 512, 512]
    runs = {
        (65, "stock"): [stock("StockWide", cycles=BRIEF)],
        (65, "stock multiproc"): [multiproc],
        (65, "stock, our network and PPO settings"): [
            stock("StockWide", cycles=BRIEF),
            _like_ours(),
        ],
        (65, "stock multiproc, likewise"): [multiproc, _like_ours()],
        (65, "ours"): [_ours()],
        (65, "ours, batched rollouts"): [_ours(rollouts="batched")],
        (65, "ours, subprocess rollouts"): [_ours(rollouts="subprocess", train_cycles=8)],
        (65, "ours, SB3's own PPO"): [_ours(learner="sb3")],
        (65, "ours, [512, 512, 512]"): [_ours(net_arch=large, train_cycles=5)],
        (375, "stock"): [stock("StockWide", cycles=BRIEF // 2)],
        (375, "stock multiproc"): [stock("StockWide", "TimedStockMultiproc", cycles=BRIEF // 2)],
        (375, "ours"): [_ours()],
    }
    setups = {65: (NARROW_DATES, NARROW), 375: (WIDE_DATES, WIDE)}
    results = {key: backtest(*setups[key[0]], ONE_PAIR, *changes) for key, changes in runs.items()}
    limit, rows = _throughput() * joblib.cpu_count(), []
    for (columns, name), result in results.items():
        faster = max(results[columns, other].speed for other in ("stock", "stock multiproc"))
        exact = name == "ours" or "512" in name
        work = _operations(columns, large if "512" in name else DEFAULTS.net_arch, exact)
        share = f"{result.speed * work / limit:.1%}" if name.startswith("ours") else ""
        figures = (
            f"{result.trainings[0][0]:,}",
            f"{result.speed:,.0f}",
            f"{result.speed / faster:.1f}",
        )
        rows.append(
            (columns, name, *figures, share, f"{result.seconds:.0f}", f"{result.memory / 1e9:.1f}")
        )
    header = (
        "columns",
        "learner",
        "steps",
        "steps/s",
        "times stock",
        "of the limit",
        "command, s",
        "peak GB",
    )
    show(f"One window. This machine multiplies at {limit / 1e9:.0f} GFLOP/s.", header, rows)
    return results


def walk_forward(stock_wide):
    stock_example = backtest(NARROW_DATES, EXAMPLE, ONE_PAIR, stock("StockExample", cycles=BRIEF))
    runs = {
        "PPOStrategy, 1h, a year": (backtest("20230101-20231227", EXAMPLE, OURS), stock_example),
        "375 columns, 5m, 20 weeks": (backtest("20250210-20250630", WIDE, OURS), stock_wide),
    }
    rows = []
    for (name, (ours, one)), size in zip(runs.items(), (NARROW_ROWS, WIDE_ROWS), strict=True):
        assert " - WARNING - " not in ours.log, ours.log
        windows = len(ours.trainings)
        # Only its training is scaled up, which favours the stock learner.
        theirs = one.seconds - one.training_seconds + windows * STOCK_CYCLES * size / one.speed
        share = ours.importance_seconds / ours.training_seconds
        figures = (f"{ours.seconds:.0f}", f"{theirs:,.0f}", f"{theirs / ours.seconds:.0f}")
        rows.append((name, windows, *figures, f"{share:.0%}", f"{ours.memory / 1e9:.1f}"))
    header = ("2 pairs", "windows", "ours, s", "stock, s (from its rate)", "times")
    show("Whole commands", (*header, "importance over training", "peak GB"), rows)


def quality():
    cases = [Case(FIRST_SEED + n) for n in range(2)]
    with closing(Pool(joblib.cpu_count())) as pool:
        Case(FIRST_SEED, candles=2000).ours(pool)  # starts the workers
        budgets = [replace(DEFAULTS, train_cycles=cycles) for cycles in (3, 6, 10, 20, 40)]
        ours = np.array(
            [np.mean([case.ours(pool, each)[::-1] for case in cases], axis=0) for each in budgets]
        )
        curves = [
            f.result() for f in [pool.submit(stock_curve, (case, STOCK_SECONDS)) for case in cases]
        ]
    theirs = np.mean([curve[: min(map(len, curves))] for curve in curves], axis=0)
    rows = [("ours", f"{s:.1f}", f"{q:.0%}") for s, q in ours]
    rows += [
        ("stock PPO", f"{s:.0f}", f"{q:.0%}") for s, q in theirs[:: -max(len(theirs) // 3, 1)][::-1]
    ]
    show(
        "The 64-feature market, mean of two",
        ("learner", "seconds", "share of the best profit"),
        rows,
    )
    return ours, theirs


def draw(results, ours, theirs):
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    speeds = {name: result.speed for (columns, name), result in results.items() if columns == 65}
    colours = ["#1f63b5" if name.startswith("ours") else "#9aa3ad" for name in speeds]
    left.bar_label(
        left.barh(list(speeds), list(speeds.values()), color=colours), fmt="{:,.0f}", padding=3
    )
    left.set(
        xscale="log",
        xlim=(min(speeds.values()) / 3, 6 * max(speeds.values())),
        title="Training steps a second, 65 features",
    )
    left.invert_yaxis()
    right.plot(ours[:, 0], 100 * ours[:, 1], "o-", color="#1f63b5", label="ours")
    right.plot(
        theirs[:, 0], 100 * theirs[:, 1], color="#9aa3ad", label="stock PPO, given our reward"
    )
    right.set(
        xscale="log", xlabel="seconds of training", title="% of the best profit, generated market"
    )
    right.legend(frameon=False, loc="center right")
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    threadpool_limits(1)
    windows = one_window()
    walk_forward(windows[375, "stock"])
    draw(windows, *quality())
