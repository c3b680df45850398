"""The compiled ledger against the one in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from freqai_ppo.market.candles import numbered
from freqai_ppo.market.ledger import Books, follow, joined, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import exposures, settle
from tests.market import reference
from tests.markets import random_market

SHARES = st.floats(0.001, 1)
COSTS = st.builds(
    Costs,
    fee=st.floats(0, 0.01),
    slippage=st.floats(0, 0.01),
    leverage=st.floats(1, 20),
    stoploss=st.none() | st.floats(-1, -0.001),
    liquidation=st.tuples(SHARES, SHARES),
)


@st.composite
def any_prices(draw):
    """Candles with wicks, gaps between them, and funding of either sign."""
    candles = draw(st.integers(1, 40))
    swing = draw(st.sampled_from([0.01, 0.1, 0.7]))
    moves, up, down, *rates = draw(arrays(float, (5, candles), elements=st.floats(-1, 1)))
    opens = 100 * np.exp(swing * moves.cumsum())
    highs = opens * np.exp(swing * np.abs(up))
    lows = opens / np.exp(swing * np.abs(down))
    return Prices(opens, highs, lows, 0.003 * opens[:, None] * np.transpose(rates))


def assert_same(ledger, expected):
    for name, values in vars(expected).items():
        actual = ledger.forced > 0 if name == "forced" else getattr(ledger, name)
        np.testing.assert_allclose(actual, values, 1e-9, 1e-9, err_msg=name)


@settings(max_examples=200)
@given(any_prices(), COSTS, st.integers(0, 4), st.data())
def test_any_table_is_booked_as_the_reference_books_it(prices, costs, levels, data):
    positions = len(exposures(levels))
    shape = (len(prices.opens), positions)
    table = data.draw(arrays(np.int8, shape, elements=st.integers(0, positions - 1)))
    expected = reference.simulate(table, prices, costs, levels)
    assert_same(simulate(table, prices, costs, levels), expected)


@given(any_prices(), st.floats(0, 0.01), st.data())
def test_any_exposure_is_booked_as_the_reference_books_it(prices, fee, data):
    exposure = data.draw(arrays(int, len(prices.opens), elements=st.integers(-100, 100))) / 100
    assert_same(follow(exposure, prices, fee), reference.follow(exposure, prices, fee))


@pytest.mark.parametrize("levels", [0, 3])
@pytest.mark.parametrize(
    "risks", [{}, {"stoploss": -0.02}, {"leverage": 5, "liquidation": (0.02, 0.015)}]
)
def test_long_runs_with_stops_and_liquidations_are_booked_as_in_the_reference(risks, levels):
    market = random_market(levels, 2000, funding=0.002, slippage=0.0002, levels=levels, **risks)
    positions = len(exposures(levels))
    table = np.random.default_rng(0).integers(0, positions, (400, positions)).repeat(5, axis=0)
    expected = reference.simulate(table, market.prices, market.costs, levels)
    assert expected.forced.any() == bool(risks)
    assert_same(market.simulate(table), expected)


@pytest.mark.parametrize("levels", [0, 2])
def test_markets_in_one_table_are_each_booked_at_their_own_costs_and_joined_by_date(levels):
    markets = [
        random_market(0, 300, stoploss=-0.02),
        random_market(1, 2),
        random_market(2, 120),
        random_market(3, 200, funding=0.002, slippage=0.001),
    ]
    firsts = np.array([0, 303, 308, 431])
    dates = numbered([np.arange(300), np.arange(2), 250 + np.arange(120), 20 + np.arange(200)])
    positions = len(exposures(levels))
    table = np.random.default_rng(0).integers(0, positions, (127, positions)).repeat(5, axis=0)
    table = settle(table[:631], levels)
    ledgers = [
        reference.simulate(table[first:][: len(m.prices.opens)], m.prices, m.costs, levels)
        for m, first in zip(markets, firsts, strict=True)
    ]
    books = Books([(market.prices, market.costs) for market in markets], firsts, dates, levels)
    np.testing.assert_allclose(books.earned(table), joined(ledgers, dates).earned, atol=1e-13)


@pytest.mark.parametrize(
    "table", [np.ones((301, 5), int), np.full((300, 5), 5), np.ones((300, 7), int)]
)
def test_a_table_that_does_not_fit_is_refused_before_compiled_code_reads_it(table):
    with pytest.raises(ValueError, match="does not fit 300 candles and 5 positions"):
        random_market(0, levels=2).simulate(table)
