"""The controls on arrays, with agents that follow a rule."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.config.settings import read_settings
from freqai_ppo.controls.experiment import Experiment, pairs_of
from freqai_ppo.controls.leaks import Foresight
from freqai_ppo.controls.placebo import placebo, placebo_text
from freqai_ppo.controls.planting import planted
from freqai_ppo.controls.power import power
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import UserError
from freqai_ppo.market.wallet import Wallet
from harness.arrays import data_from, hour, loop_of
from tests.rules import fit_follower

PAIRS = ["A/X", "B/X", "C/X"]
FEE = 0.0002
SETTINGS = read_settings(
    {"rl_config": {"trade_when": "always", "train_on": "whitelist", "refit": False}}
)


def honest(returns):
    return returns.rolling(24).mean()


def folds_of(seed, first=honest, candles=3000, edge=0.0):
    """Pairs that move almost as one. Agents follow the `first` feature."""
    rng = np.random.default_rng(seed)
    common = rng.standard_t(4, candles)
    known = rng.standard_normal(candles)
    pairs = []
    for pair in PAIRS:
        returns = pd.Series(
            0.005 * (common + 0.3 * rng.standard_normal(candles) + edge * np.roll(known, 1))
        )
        closes = 100 * (1 + returns).cumprod()
        features = np.column_stack([known if edge else first(returns), closes, returns.abs()])
        opens = closes.shift(fill_value=100).to_numpy()
        pairs.append(
            data_from(features, opens, ["%-first", "%-level", "%-size"], pair=pair, fee=FEE)
        )
    return [(Panel(*pairs, shared=True), Split(hour(0), hour(500), hour(candles)))]


def experiment_of(pool, real, tossed):
    return Experiment(
        loop_of(pool, SETTINGS), fit_follower, Wallet.of_stakes(PAIRS), {}, real, tossed
    )


def leaks_in(pool, seeds, first=honest, candles=3000):
    foresight = Foresight(loop_of(pool, SETTINGS).features)
    for seed in seeds:
        foresight.add(pairs_of(folds_of(seed, first, candles)).values())
    return [leak.feature for leak in foresight.leaks()]


def test_honest_features_of_pairs_that_move_together_raise_no_alarm(pool):
    assert sum(bool(leaks_in(pool, [seed], candles=1000)) for seed in range(60)) <= 1


@pytest.mark.parametrize(
    "first",
    [
        lambda r: r + 0.1 * r.shift(-1),
        lambda r: r.rolling(12).sum() - 0.3 * r.shift(-1),
        lambda r: r.rolling(49, center=True).mean(),
    ],
    ids=["a tenth", "inside a momentum", "centred"],
)
def test_a_feature_that_sees_the_next_candle_is_named(pool, first):
    assert leaks_in(pool, range(5), first) == ["first"]


def test_where_no_column_shows_it_a_leak_is_named_by_what_the_agents_win(pool, monkeypatch):
    def ahead(returns):
        return returns + 0.3 * returns.shift(-1)

    monkeypatch.setattr(Foresight, "leaks", lambda _: [])
    experiment = experiment_of(pool, folds_of(0, ahead), lambda seed: folds_of(seed, ahead))
    result = placebo(experiment, [1, 2], print)
    assert [leak.feature for leak in result.leaks] == ["first"]


def test_the_next_placebo_is_queued_while_one_trains_and_results_stay_in_order(pool):
    both = threading.Barrier(2)

    def fit(data_dictionary):
        both.wait(60)
        return fit_follower(data_dictionary)

    experiment = experiment_of(pool, folds_of(0), folds_of)
    runs = replace(experiment, fit=fit).runs((seed, folds_of(seed)) for seed in (1, 2))
    for expected, (seed, track) in zip((1, 2), runs, strict=True):
        alone = experiment.run(folds_of(expected))
        assert seed == expected
        np.testing.assert_array_equal(track.windows[0].table, alone.windows[0].table)


def test_a_real_edge_is_ahead_of_every_placebo_and_luck_is_not(pool):
    experiment = experiment_of(pool, folds_of(0, edge=0.2), folds_of)
    result = placebo(experiment, range(1, 20), print)
    assert (result.p_value, result.leaks) == (0.05, [])
    assert placebo_text(result).startswith("AHEAD OF THE PLACEBOS")
    assert placebo_text(replace(result, real=result.placebos[0])).startswith("NOT SHOWN")


def test_a_planted_edge_has_the_sharpe_ratio_that_was_asked_for(pool):
    folds = folds_of(0, candles=24 * 365 * 2)
    experiment = experiment_of(pool, folds, None)
    with_edge = experiment.run(planted(folds, dict.fromkeys(PAIRS, 0), 6).folds).gate.profits
    without = experiment.run(folds)
    # The agents decide alike on both, so the difference holds no luck, and no fees either.
    gross = np.mean(with_edge - without.gate.profits)
    orders = 2 * sum(stretch.ledger.trades for stretch in without.stretches)
    net = gross - FEE * orders / len(with_edge)
    # Following the feature's sign is nearly the best rule.
    assert net / without.gate.profits.std() * 365**0.5 == pytest.approx(5.7, abs=0.5)


def test_power_is_high_for_the_feature_that_agents_follow_and_none_for_another(pool):
    experiment = experiment_of(pool, folds_of(0), folds_of)
    (followed,), (missed,) = (power(experiment, [1], 10, name, print) for name in ("first", "size"))
    assert (followed.feature, 0.85 < followed.share < 1.05) == ("%-first", True)
    assert missed.share < 0.1
    with pytest.raises(UserError, match="Did you mean first"):
        power(experiment, [1], 2, "frist", print)
