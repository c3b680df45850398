"""Tuning where there is nothing to find, and from poor settings where there is something."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import DEFAULTS, FIRST_SEED, main, show
from benchmarks.nothing import nothing_to_time
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.text import percent
from freqai_ppo.tuning.search import Budget, Search
from harness.arrays import data_from, fit_with, hour, loop_of
from harness.planted import planted_market

WINDOW = 4000  # candles
STEP = 1500
FOLDS = 4
TRIALS = 12
CANDLES = WINDOW + FOLDS * STEP
SEEDS = range(FIRST_SEED, FIRST_SEED + 2)
POOR = {"learning_rate": 0.00003, "ent_coef": 0.0, "gamma": 0.999}


def _tuned(pool, rows, ppo):
    firsts = range(0, FOLDS * STEP, STEP)
    folds = [
        (Panel(rows), Split(hour(f), hour(f + WINDOW), hour(f + WINDOW + STEP))) for f in firsts
    ]
    settings = read_settings(
        {
            "rl_config": {"agents": 2, "rollouts": DEFAULTS.rollouts},
            "model_training_parameters": ppo,
        }
    )
    loop = loop_of(pool, settings)
    search = Search(loop, fit_with(loop.trainer))
    with tempfile.TemporaryDirectory() as folder:
        return search.run(folds, Path(folder), Budget(TRIALS)), search, folds


def _final(track):
    return np.mean([part.ledger.log_return for part in track.stretches])


def random_walks(pool):
    rows = []
    for seed in SEEDS:
        result = _tuned(pool, nothing_to_time("random walk", seed, CANDLES), {})[0]
        figures = (
            percent(result.best.value),
            f"{result.overfitting:.0%}",
            percent(_final(result.final)),
        )
        rows.append((seed, *figures, "yes" if result.final.proven else "no"))
    show(
        "Random walks",
        ("seed", "on the folds", "overfitting", "final period", "edge claimed"),
        rows,
    )


def from_poor_settings(pool):
    rows = []
    for seed in SEEDS:
        market = planted_market(seed, candles=CANDLES, columns=16)
        result, search, folds = _tuned(pool, data_from(market.features, market.opens), POOR)
        defaults = replace(search.settings.training, ppo={})
        usual = _final(search.track(folds[-1:], defaults, 0.0, 1))
        shares = (f"{_final(track) / usual:.0%}" for track in (result.yours, result.final))
        rows.append((seed, *shares, result.best.user_attrs.get("kind", "a searched trial")))
    show(
        "Of what the defaults earn on the final period",
        ("seed", "poor settings", "tuned", "winner"),
        rows,
    )


if __name__ == "__main__":
    main(random_walks, from_poor_settings)
