"""The share of the best causal policy's expected profit that an agent earns on unseen rows."""

import numpy as np

from benchmarks.common import DEFAULTS, FIRST_SEED, each, main, show, train
from freqai_ppo.data.window import Panel
from freqai_ppo.training.boosting import fit_booster
from harness.arrays import data_from, window_from
from harness.planted import planted_market

UNSEEN = 20_000
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)
VARIANTS = {
    "64 features": {},
    "correlation 0.1": {"correlation": 0.1},
    "256 features": {"columns": 256},
    "4,000 rows": {"candles": 4000},
    "2,000 rows, 16 features": {"candles": 2000, "columns": 16},
}
FORMS = {
    "12 clones of each planted feature": {"clones": 12},
    "an interaction": {"form": "interaction"},
    "a regime that flips the signal": {"form": "regime"},
    "heavy tails, clustered volatility": {"heavy_tails": True},
    "a fee of 0.15%": {"fee": 0.0015},
    "spot": {"actions": 2},
}


class Case:
    def __init__(self, seed, candles=20_000, **options):
        self.seed = seed
        self.candles = candles
        self.market = planted_market(seed, candles=candles + UNSEEN, **options)
        market = self.market
        self.rows = data_from(market.features, market.opens, fee=market.fee, actions=market.actions)
        self.window = window_from(self.rows, candles, DEFAULTS)
        self.later = self.rows.cut(candles, candles + UNSEEN)
        self.best = self.market.expected_profit(self.market.best_exposure(candles), candles)

    def share(self, ledger):
        return self.market.expected_profit(ledger.exposure, self.candles) / self.best

    def ours(self, pool, config=DEFAULTS):
        return self.share(train(pool, self.rows, self.candles, config).simulate(self.later))

    def lightgbm(self):
        return self.share(fit_booster(self.window.training).simulate(Panel(self.later)))


def _spread(shares):
    return f"{np.mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def suite(pool):
    rows = []
    for name, options in (VARIANTS | FORMS).items():
        cases = [Case(seed, **options) for seed in SEEDS]
        ours = [case.ours(pool) for case in cases]
        rows.append((name, _spread(ours), _spread(each(Case.lightgbm, cases))))
    show(f"Mean and range of {len(SEEDS)} markets", ("market", "ours", "LightGBM baseline"), rows)


if __name__ == "__main__":
    main(suite)
