"""`make benchmark`: the stock learners and ours in turn, on the same candles and cores."""

from contextlib import closing
from pathlib import Path

import joblib
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from benchmarks.commands import FUTURES, OURS, backtest, stock, wide
from benchmarks.common import BATCHED, DEFAULTS, show
from benchmarks.race import MARKETS, race
from freqai_ppo.training.plan import plan
from freqai_ppo.workers.pool import Pool

PICTURE = Path(__file__).parents[1] / "docs" / "benchmark.png"
ONE_PAIR = {"exchange": {"pair_whitelist": FUTURES[:1]}}
NARROW = wide(["1h"], 0)
NARROW_DATES = "20230101-20230131"
NARROW_ROWS = 3240
WIDE = wide(["5m", "1h"], 2, days=(30, 14))
WIDE_DATES = "20250210-20250224"
WIDE_ROWS = 6480
EXAMPLE = {"freqai": {"train_period_days": 180, "backtest_period_days": 30}}
BRIEF = 2  # passes. The stock learner's rate is steady, and its usual 25 take many minutes.
# `train_cycles` has no default, and 25 is the figure in freqtrade's documentation.
STOCK_CYCLES = 25
COLOURS = {"ours": "#1f63b5", "LightGBM": "#2e8b57", "stock PPO": "#9aa3ad", "stock FreqAI": "#333"}
FLOOR = -50  # percent. A share below it is drawn there.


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
    rows = []
    for (columns, name), result in results.items():
        faster = max(results[columns, other].speed for other in ("stock", "stock multiproc"))
        rate = result.speed
        speed = f"{result.trainings[0][0]:,}", f"{rate:,.0f}", f"{rate / faster:.1f}"
        rows.append((columns, name, *speed, f"{result.seconds:.0f}", f"{result.memory / 1e9:.1f}"))
    header = ("columns", "learner", "rows", "rows/s", "times stock", "command, s", "peak GB")
    show("One window", header, rows)
    return results


def walk_forward(stock_wide):
    stock_example = backtest(NARROW_DATES, EXAMPLE, ONE_PAIR, stock("StockExample", cycles=BRIEF))
    runs = {
        "HourlyStrategy, 1h, a year": (backtest("20230101-20231227", EXAMPLE, OURS), stock_example),
        "375 columns, 5m, 20 weeks": (backtest("20250210-20250630", WIDE, OURS), stock_wide),
    }
    rows = []
    for (name, (ours, one)), size in zip(runs.items(), (NARROW_ROWS, WIDE_ROWS), strict=True):
        assert " - WARNING - " not in ours.log, ours.log
        windows = len(ours.trainings)
        # Only its training is scaled up, which favours the stock learner.
        theirs = one.seconds - one.training_seconds + windows * STOCK_CYCLES * size / one.speed
        figures = (f"{ours.seconds:.0f}", f"{theirs:,.0f}", f"{theirs / ours.seconds:.0f}")
        rows.append((name, windows, *figures, f"{ours.memory / 1e9:.1f}"))
    header = ("2 pairs", "windows", "ours, s", "stock, s (from its rate)", "times")
    show("Whole commands", (*header, "peak GB"), rows)


def draw(results, points):
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    left, *others = figure.subplots(1, 1 + len(MARKETS))
    speeds = {name: result.speed for (columns, name), result in results.items() if columns == 65}
    colours = ["#1f63b5" if name.startswith("ours") else "#9aa3ad" for name in speeds]
    left.bar_label(
        left.barh(list(speeds), list(speeds.values()), color=colours), fmt="{:,.0f}", padding=3
    )
    left.set(
        xscale="log",
        xlim=(min(speeds.values()) / 3, 20 * max(speeds.values())),
        title="Training rows a second, 65 features",
    )
    left.invert_yaxis()
    for axes, market in zip(others, MARKETS, strict=True):
        for learner, colour in COLOURS.items():
            seconds, _, shares = points[market, learner].T
            style = "o-" if len(seconds) < 10 else "-"
            axes.plot(seconds, (100 * shares).clip(FLOOR), style, color=colour, label=learner)
        axes.set(xscale="log", ylim=(FLOOR - 5, 105), xlabel="seconds of training")
        axes.set_title(f"% of the best profit: {market}")
    others[0].legend(frameon=False, loc="lower center", ncols=2, fontsize="small")
    for axes in (left, *others):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    threadpool_limits(1)
    windows = one_window()
    walk_forward(windows[375, "stock"])
    with closing(Pool(joblib.cpu_count())) as pool:
        draw(windows, race(pool))
