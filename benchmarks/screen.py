"""What the screen finds where there is an edge and where there is none, and how soon."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.commands import backtest, seconds_of_ours, strategy
from benchmarks.common import CANDLES, FIRST_SEED, each, main, require_candles, show
from freqai_ppo.cli.example import example_config
from harness.arrays import screened
from harness.faint import FaintMarket, empty_market, faint_market, priced, trending_market

RUNS = 50  # markets of each kind with an edge
EMPTY = 200  # and with none
DATES = "20200701-20250701"
MARKETS = {
    "faint, 4h": (faint_market, "strong"),
    "faint, 1h": (partial(faint_market, timeframe="1h"), "strong"),
    "trending": (trending_market, "momentum120"),
    "100 columns": (partial(faint_market, columns=100), "strong"),
    "a Sharpe ratio of 1": (partial(faint_market, sharpe=1), "strong"),
    "one pair alone": (partial(faint_market, pairs=1), "strong"),
}


def _tossed(seed):
    """The thirteen real futures, with one random sign for each date."""
    require_candles()
    paths = sorted(CANDLES.glob("futures/*-4h-futures.feather"))
    opens = pd.concat(
        [pd.read_feather(path).set_index("date")["open"] for path in paths], axis=1, sort=True
    )
    real = opens.dropna().pct_change().dropna().to_numpy()
    returns = real.clip(-0.9, 0.9) * np.random.default_rng(seed).choice([-1, 1], (len(real), 1))
    return priced(FaintMarket(returns, returns, 0 * returns, (), "4h", 0))


NOTHING = {
    "12 pairs, five years": empty_market,
    "the same, rising at a Sharpe ratio of 1": partial(empty_market, drift=1),
    "13 real futures with random signs": _tossed,
    "2 pairs, 90 days at 1h": partial(empty_market, pairs=2, timeframe="1h", years=(0.25, 0)),
}


def finding(_):
    def run(make, name, seed):
        screen = screened(make(seed).panel)
        names = [relation.indicator for relation in screen.informative]
        noise = any(each.startswith("noise") or each == "vol" for each in names)
        return name in names, names[:1] == [name], noise

    seeds = range(FIRST_SEED, FIRST_SEED + RUNS)
    rows = [(k, *np.sum(each(partial(run, *v), seeds), axis=0)) for k, v in MARKETS.items()]
    show(f"Of {RUNS} markets", ("market", "strongest found", "and first", "noise found"), rows)


def nothing(_):
    def run(make, seed):
        return bool(screened(make(seed).panel).informative)

    seeds = range(FIRST_SEED, FIRST_SEED + EMPTY)
    rows = [(name, sum(each(partial(run, make), seeds))) for name, make in NOTHING.items()]
    show(f"Of {EMPTY} markets with nothing to find", ("market", "something is found"), rows)


def speed(_):
    features = {"indicator_periods_candles": [10, 20], "include_shifted_candles": 5}
    changes = strategy("Wide") | {"freqai": {"feature_parameters": features}}
    seconds, text = seconds_of_ours("screen", DATES, changes, base=example_config)
    whole = backtest(DATES, changes, base=example_config).seconds
    row = text.splitlines()[0], f"{seconds:.0f}", f"{whole:.0f}", f"{seconds / whole:.1%}"
    show("Whole commands", ("", "screen, s", "backtest, s", "share"), [row])


if __name__ == "__main__":
    main(finding, nothing, speed)
