from types import SimpleNamespace

import numpy as np
import pytest

from freqai_ppo.agent.record import Importance
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.importance.engine import with_significance
from freqai_ppo.importance.panel import PanelPolicy, PrunedPolicy
from freqai_ppo.importance.perturbations import shifts
from freqai_ppo.importance.pooled import pool
from freqai_ppo.market.candles import Inputs
from tests.markets import random_market, random_policy


@pytest.mark.parametrize("width", [1, 4])
def test_the_low_rank_shortcut_equals_rebuilding_the_table(width):
    market = random_market(0, width=width, holes=0.02)
    policy = random_policy(0, market)
    inputs = market.inputs
    values = inputs.values.copy()
    values[:, [0, 2]] = np.roll(values[:, [0, 2]], 50, axis=0)
    rebuilt = policy.table(Inputs(values, inputs.complete, width))
    assert (rebuilt != policy.table(inputs)).any()
    moved = (values - inputs.values)[:, [0, 2]]
    np.testing.assert_array_equal(policy.with_changes(inputs)([0, 2], moved), rebuilt)


def test_no_pair_of_a_panel_looks_back_into_the_one_before_it():
    markets = [random_market(seed, 100, width=3) for seed in (0, 1)]
    policy = random_policy(3, markets[0])
    columns = markets[0].inputs.columns
    agent = SimpleNamespace(
        conv_width=3, vote=None, scaling=Scaling(np.zeros(columns), np.ones(columns))
    )
    panel = PanelPolicy([PrunedPolicy(agent, policy, m.inputs.values) for m in markets])
    first, second = (policy.table(market.inputs) for market in markets)
    np.testing.assert_array_equal(panel.actions, np.vstack([first, np.zeros((2, 3)), second]))
    assert panel.change(np.zeros_like(panel.actions)) == np.mean(np.vstack([first, second]) != 0)


def test_traded_rows_are_only_ever_replaced_by_earlier_ones():
    rows = np.arange(400)
    donors = np.array([shift(rows, None) for shift in shifts(400, 100, repeats=5, seed=0)])
    assert (donors < rows[100:]).all()
    assert len(set(donors[:, 0])) == 5


def entry(z, gross_z=None, reliance=0.1, name="a"):
    gross = z if gross_z is None else gross_z
    return Importance(name, reliance, value=z, gross=gross, error=1.0, gross_error=1.0)


@pytest.mark.parametrize(
    ("entries", "significant"),
    [
        ([entry(1.8)], True),
        ([entry(1.8), entry(0)], False),
        ([entry(1.8), entry(5)], True),
        ([entry(1.8), *[entry(0, reliance=0)] * 50], True),
        ([entry(5, gross_z=0.5)], False),
    ],
)
def test_significance_pays_for_the_features_in_use_and_not_for_saved_fees(entries, significant):
    assert with_significance(entries)[0].significant is significant


def test_rows_that_chose_among_members_need_more_evidence():
    significant = [with_significance([entry(z)], members=4)[0].significant for z in (2.2, 2.3)]
    assert significant == [False, True]  # the normal's quantile at 1 - 0.05 / 4 is 2.24


def test_pairs_that_move_together_do_not_narrow_the_pooled_interval():
    values = np.random.default_rng(0).normal(0, 1, 200)
    (alone,) = pool([[entry(v)] for v in values], pairs=1)
    (copies,) = pool([[entry(v)] * 9 for v in values], pairs=9)
    assert copies.entry.value == pytest.approx(values.sum())
    assert copies.entry.error == pytest.approx(alone.entry.error, rel=0.1)
    assert alone.entry.error == pytest.approx(np.sqrt(200), rel=0.1)


@pytest.mark.parametrize("periods", [2, 5, 12])
def test_pairs_that_move_together_seldom_help_and_only_with_an_interval_above_zero(periods):
    rng = np.random.default_rng(0)
    helped = 0
    for _ in range(200):
        values = 0.95 * rng.normal(0, 1, (periods, 1)) + 0.3 * rng.normal(0, 1, (periods, 9))
        (result,) = pool([list(map(entry, by_pair)) for by_pair in values], pairs=9)
        assert result.entry.significant == (result.entry.value_low > 0)
        helped += result.entry.significant
    assert helped <= 10
    assert pool([[entry(3)] * 9] * periods, pairs=9)[0].entry.significant
