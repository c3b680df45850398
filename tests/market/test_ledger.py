import math

import numpy as np
import pytest

from freqai_ppo.market import ledger
from freqai_ppo.market.prices import Costs, Prices, funding_by_candle

FEE = 0.001


def simulate(table, opens, fee, **costs):
    prices = opens if isinstance(opens, Prices) else Prices.from_opens(opens)
    return ledger.simulate(table, prices, Costs(fee, **costs))


def targets(*positions):
    return np.repeat(np.array([*positions, 0, 0])[:, None], 3, axis=1)


def test_round_trip_at_constant_price_costs_two_fees():
    ledger = simulate(targets(1, 1, 0), np.full(5, 50.0), FEE)
    assert ledger.log_return == pytest.approx(math.log(0.999 / 1.001))


def test_an_action_fills_at_the_next_open_and_a_reversal_is_two_trades():
    ledger = simulate(targets(1, 2, 2, 0), np.array([7.0, 100, 110, 105, 99, 1]), FEE)
    assert ledger.ratios == pytest.approx([1.1 * 0.999 / 1.001 - 1, 1 - 0.9 * 1.001 / 0.999])
    assert (list(ledger.entries), list(ledger.exits)) == ([0, 1], [1, 3])
    assert ledger.log_return == pytest.approx(np.log1p(ledger.ratios).sum())


def test_a_short_whose_price_triples_is_liquidated_at_a_finite_loss():
    table = targets(2, 2, 2, 2)
    table[1:] = [0, 0, 2]  # it would hold a short, and open none
    ledger = simulate(table, np.array([100.0, 100, 120, 300, 100, 50]), 0.0)
    assert ledger.ratios == pytest.approx([-0.95])
    assert list(ledger.positions) == [2, 2, 0, 0]


def test_a_short_after_a_liquidation_is_a_new_trade():
    ledger = simulate(targets(2, 2), np.array([100.0, 100, 300, 150]), 0.0)
    assert ledger.ratios == pytest.approx([-0.95, 0.5])


def test_a_stop_fills_at_its_price_and_leverage_brings_it_closer():
    result = simulate(
        targets(1, 1), np.array([100.0, 100, 80, 88]), 0.0, leverage=3, stoploss=-0.15
    )
    assert result.ratios == pytest.approx([3 * (95 / 100 - 1), 3 * (88 / 80 - 1)])


def test_a_gap_past_the_stop_fills_at_the_open():
    opens = np.array([100.0, 100, 70, 71])
    prices = Prices(opens, opens + 1, opens - 1, np.zeros((4, 2)))
    assert simulate(targets(1, 1), prices, 0.0, stoploss=-0.1).ratios == pytest.approx([-0.3])


def test_funding_is_paid_at_both_ends_of_a_trade_and_between_candles():
    times = np.array([0, 10, 15, 30, 40])
    payments = np.array([50.0, 1, 2, 4, 50])
    flat = np.full(5, 100.0)
    prices = Prices(flat, flat, flat, funding_by_candle(np.arange(5) * 10, times, payments))
    for side, ratio in ((1, -0.07), (2, 0.07)):
        result = simulate(targets(side, side, 0), prices, 0.0)
        assert result.ratios == pytest.approx([ratio])
        assert (result.funding, result.gross.sum()) == (pytest.approx(math.log1p(ratio)), 0)


def test_slippage_costs_as_a_fee_does():
    result = simulate(targets(1, 0), np.full(4, 50.0), FEE, slippage=0.002)
    assert result.log_return == pytest.approx(math.log(0.997 / 1.003))
