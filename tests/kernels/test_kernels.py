"""The compiled loops, against the NumPy that they stand in for."""

from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.data.scaling import fit_scaling
from freqai_ppo.kernels.ppo import softmax
from freqai_ppo.kernels.rows import Rows
from freqai_ppo.kernels.tables import CompiledPolicy
from freqai_ppo.market.booking import Books, simulate_settled
from freqai_ppo.market.candles import numbered
from freqai_ppo.market.ledger import joined
from freqai_ppo.market.table import settle
from tests.markets import random_market, random_policy


@pytest.mark.parametrize("seed", range(12))
def test_the_compiled_ledger_books_stops_liquidations_and_funding_as_numpys(seed):
    risks = [{}, {"stoploss": -0.02}, {"leverage": 5, "liquidation": (0.02, 0.015)}][seed % 3]
    market = random_market(seed, funding=0.002, slippage=0.0002, **risks)
    rng = np.random.default_rng(seed)
    table = settle(rng.integers(0, 3, (60, 3)).repeat(5, axis=0).astype(np.int8))
    ours, theirs = simulate_settled(table, market.prices, market.costs), market.simulate(table)
    assert theirs.forced.any() == bool(risks)
    for name, expected in vars(theirs).items():
        np.testing.assert_allclose(getattr(ours, name), expected, atol=1e-13, err_msg=name)


def test_markets_in_one_table_are_each_booked_at_their_own_costs_and_joined_by_date():
    markets = [random_market(0, 300, stoploss=-0.02), random_market(1, 2), random_market(2, 120)]
    markets.append(random_market(3, 200, funding=0.002, slippage=0.001))
    firsts, times = np.array([0, 303, 308, 431]), [np.arange(300), np.arange(2)]
    dates = numbered([*times, 250 + np.arange(120), 20 + np.arange(200)])
    table = settle(np.random.default_rng(0).integers(0, 3, (127, 3)).repeat(5, axis=0))[:631]
    parts = zip(markets, firsts, strict=True)
    each = [m.simulate(table[first : first + len(m.prices.opens)]) for m, first in parts]
    books = Books([(market.prices, market.costs) for market in markets], firsts, dates)
    np.testing.assert_allclose(books.earned(table), joined(each, dates).earned, atol=1e-13)


@pytest.mark.parametrize("candles", [1, 2, 3])
def test_too_few_candles_for_a_trade_book_as_in_numpy(candles):
    market, table = random_market(0, candles), np.ones((candles, 3), np.int8)
    ours = simulate_settled(table, market.prices, market.costs)
    assert (ours.trades, len(ours.returns)) == (candles // 3, candles // 3)


@pytest.mark.parametrize(
    ("units", "shape"),
    [
        ((32, 32), {}),
        ((7,), {"actions": 2, "columns": 1}),
        ((70, 33, 5), {"width": 3, "holes": 0.05, "columns": 7}),
        ((16, 8), {"candles": 4133}),
    ],
)
def test_compiled_tables_are_numpys_with_any_columns_replaced(units, shape):
    market = random_market(0, **shape)
    policy, inputs = random_policy(3, market, units), market.inputs
    compiled, table = CompiledPolicy(policy), policy.table(inputs)
    assert len(np.unique(table)) > 1
    np.testing.assert_array_equal(compiled.table(inputs), table)

    values = inputs.values.copy()
    values[:, :2] = values[::-1, :2] * inputs.complete[:, None]
    columns = np.arange(inputs.columns)[:2]
    found = compiled.with_changes(inputs)(columns, (values - inputs.values)[:, columns])
    np.testing.assert_array_equal(found, policy.table(replace(inputs, values=values)))
    assert (found != table).any()


def test_rows_are_scaled_and_clipped_as_they_are_read():
    rng = np.random.default_rng(0)
    each = [(50 + rng.standard_t(1.5, (n, 3))).astype(np.float32) for n in (200, 90)]
    scaling = fit_scaling(*each, pca=False)
    np.testing.assert_allclose(scaling.mean, np.vstack(each).mean(axis=0, dtype=float))
    rows = Rows([scaling.inputs(own, 2) for own in each], [np.arange(199), np.arange(89)])
    expected = np.vstack([scaling.standardise(own, 2).stacked for own in each])
    assert np.abs(expected).max() == 5
    order, columns = rng.permutation(288), np.array([0, 2, 4])
    np.testing.assert_array_equal(rows.take(order, columns)[:288, :3], expected[order][:, columns])


def test_softmax_is_exact_to_float32_and_lets_nan_spread():
    logits = np.random.default_rng(0).normal(0, 6, (3, 500)).astype(np.float32)
    odds, logs, policy = np.exp(logits.astype(float)), logits.copy(), np.empty_like(logits)
    logs[1, 0] = np.nan
    softmax(logs, policy)
    expected = (odds / odds.sum(axis=0))[:, 1:]
    np.testing.assert_allclose(policy[:, 1:], expected, rtol=1e-5)
    np.testing.assert_allclose(logs[:, 1:], np.log(expected), atol=1e-5)
    assert np.isnan(logs[:, 0]).any()
