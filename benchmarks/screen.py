"""What the screen finds where there is an edge, and where there is none."""

from functools import partial

import numpy as np

from benchmarks.common import FIRST_SEED, each, main, show
from harness.arrays import screened
from harness.faint import empty_market, faint_market, trending_market

RUNS, EMPTY = 50, 200
MARKETS = {
    "faint, 4h": (faint_market, "strong"),
    "faint, 1h": (partial(faint_market, timeframe="1h"), "strong"),
    "trending": (trending_market, "momentum120"),
    "100 columns": (partial(faint_market, columns=100), "strong"),
    "a Sharpe ratio of 1": (partial(faint_market, sharpe=1), "strong"),
    "one pair alone": (partial(faint_market, pairs=1), "strong"),
}
NOTHING = {
    "12 pairs, five years": empty_market,
    "the same, rising at a Sharpe ratio of 1": partial(empty_market, drift=1),
    "2 pairs, 90 days at 1h": partial(empty_market, pairs=2, timeframe="1h", years=(0.25, 0)),
}


def finding(_):
    def run(make, name, seed):
        screen = screened(make(seed).panel)
        found = [relation.indicator for relation in screen.found]
        noise = any(each.startswith("noise") or each == "vol" for each in found)
        return name in found, found[:1] == [name], noise

    seeds = range(FIRST_SEED, FIRST_SEED + RUNS)
    rows = [(k, *np.sum(each(partial(run, *v), seeds), axis=0)) for k, v in MARKETS.items()]
    show(f"Of {RUNS} markets", ("market", "strongest found", "and first", "noise found"), rows)


def nothing(_):
    def run(make, seed):
        return bool(screened(make(seed).panel).found)

    seeds = range(FIRST_SEED, FIRST_SEED + EMPTY)
    rows = [(name, sum(each(partial(run, make), seeds))) for name, make in NOTHING.items()]
    show(f"Of {EMPTY} markets with nothing to find", ("market", "something is found"), rows)


if __name__ == "__main__":
    main(finding, nothing)
