"""Sized positions against three actions, where the signal and the volatility vary."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common import BATCHED, FIRST_SEED, each, main, show, train
from freqai_ppo.config.keys import Sizing
from freqai_ppo.evaluation.verdict import score
from freqai_ppo.market.ledger import candle_returns
from harness.arrays import data_from
from harness.planted import planted_market

ROWS = 12_000
UNSEEN = 60_000
COLUMNS = 16
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)
SIZED = replace(BATCHED, eval_metrics=("sharpe",))


def varying_market(seed):
    """One more feature tells the volatility, which leaves the expected return as it is."""
    market = planted_market(seed, candles=ROWS + UNSEEN, columns=COLUMNS)
    expected = (market.drift * market.signal.path)[:-2]
    teller = np.delete(market.features, market.planted, axis=1)[:-2, 0]
    returns = expected + (candle_returns(market.opens) - expected) * np.exp(0.6 * teller - 0.36)
    return data_from(market.features, 100 * np.exp(np.concatenate([[0, 0], returns.cumsum()])))


def sharpe(pool, learning, seed):
    rows = varying_market(seed)
    return score(train(pool, rows, ROWS, learning).simulate(rows.cut(ROWS, ROWS + UNSEEN))).sharpe


def compared(pool):
    learners = {
        "three actions": BATCHED,
        "sized, gSDE": replace(SIZED, sizing=Sizing()),
        "sized, Gaussian noise": replace(SIZED, sizing=Sizing(use_sde=False)),
    }
    sharpes = {
        name: each(partial(sharpe, pool, learning), SEEDS) for name, learning in learners.items()
    }
    rows = [
        (name, *(f"{s:.3f}" for s in (*each_seed, np.mean(each_seed))))
        for name, each_seed in sharpes.items()
    ]
    show("Sharpe ratio for one candle, on unseen rows", ("agent", *map(str, SEEDS), "mean"), rows)


if __name__ == "__main__":
    main(compared)
