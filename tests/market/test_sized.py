import numpy as np
import pytest

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.ledger import follow, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import exposures, positions_of, settle, sides_of
from tests.markets import random_market


def test_a_trade_that_grows_and_shrinks_books_its_orders():
    table = positions_of(np.array([1, 2, 1, 0, 0, 0]))[:, None].repeat(5, axis=1)
    prices = Prices.from_opens(np.array([1.0, 100, 125, 150, 100, 1]))
    ledger = simulate(table, prices, Costs(0.01), levels=2)
    coins = 0.5 / 100 + 0.5 / 125
    assert ledger.exposure.tolist() == [0.5, 1, 0.5, 0]
    assert ledger.ratios == pytest.approx([0.99 * coins / 2 * (150 + 100) - 1.01])


def test_with_one_level_it_trades_as_the_three_actions_do():
    market = random_market(0, stoploss=-0.02, funding=0.001)
    table = np.random.default_rng(0).integers(0, 3, (100, 3)).repeat(3, axis=0)
    sized, plain = (simulate(table, market.prices, market.costs, levels) for levels in (1, 0))
    np.testing.assert_array_equal(sized.positions, plain.positions)
    # freqtrade's ratio is over the stake and its fee.
    over = 1 + plain.exposure[plain.entries] * 0.001
    np.testing.assert_allclose(sized.ratios / over, plain.ratios, atol=1e-12)


def test_any_exposure_is_booked_as_a_sized_trade():
    prices = Prices.from_opens(np.array([1.0, 100, 125, 150, 100, 300, 1]))
    ledger = follow(np.array([0.3, 0.7, 0.7, -0.1, 0, 0, 0]), prices, 0.01)
    coins = 0.3 / 100 + 0.4 / 125
    assert ledger.ratios == pytest.approx([0.99 * coins * 100 - 1.01 * 0.7, 0.1 * (0.99 - 3.03)])


def test_every_size_of_a_side_shares_that_sides_signals():
    table = settle(np.random.default_rng(0).integers(0, 9, (500, 9)), 4)
    sides = sides_of(table)
    np.testing.assert_array_equal(sides, settle(sides[:, :3])[:, sides_of(np.arange(9))])
    np.testing.assert_array_equal(settle(table, 4), table)


@pytest.mark.parametrize("costs", [{}, {"leverage": 3, "stoploss": -0.06, "funding": 0.002}])
def test_rewards_sum_to_the_ledgers_log_return(costs):
    market = random_market(1, holes=0.02, levels=4, **costs)
    rng = np.random.default_rng(0)
    steps = rng.choice([-1, 1], 30).repeat(10) * rng.integers(0, 5, 150).repeat(2)
    table = (positions_of(steps) * market.inputs.usable)[:, None].repeat(9, axis=1)
    env = BatchedEnv(market, "per_candle", np.zeros(1, int))
    total = sum(env.step(exposures(4)[table[candle, :1]])[1].item() for candle in market.steps)
    assert total == pytest.approx(market.simulate(table).log_return, abs=1e-10)
