import math

import numpy as np
import pytest

from freqai_ppo.market.ledger import play

FEE = 0.001


def targets(*positions):
    return np.repeat(np.array([*positions, 0, 0])[:, None], 3, axis=1)


def test_round_trip_at_constant_price_costs_two_fees():
    ledger = play(targets(1, 1, 0), np.full(5, 50.0), FEE)
    assert ledger.log_return == pytest.approx(math.log(0.999 / 1.001))


def test_an_action_fills_at_the_next_open_and_a_reversal_is_two_trades():
    ledger = play(targets(1, 2, 2, 0), np.array([7.0, 100, 110, 105, 99, 1]), FEE)
    assert ledger.ratios == pytest.approx([1.1 * 0.999 / 1.001 - 1, 1 - 0.9 * 1.001 / 0.999])
    assert (list(ledger.entries), list(ledger.exits)) == ([0, 1], [1, 3])
    assert ledger.log_return == pytest.approx(np.log1p(ledger.ratios).sum())


def test_a_short_whose_price_triples_is_liquidated_at_a_finite_loss():
    table = targets(2, 2, 2, 2)
    table[1:] = [0, 0, 2]  # it would hold a short, and open none
    ledger = play(table, np.array([100.0, 100, 120, 300, 100, 50]), FEE)
    assert ledger.ratios == pytest.approx([-0.95])
    assert list(ledger.positions) == [2, 2, 0, 0]


def test_a_short_after_a_liquidation_is_a_new_trade():
    ledger = play(targets(2, 2), np.array([100.0, 100, 300, 150]), 0.0)
    assert ledger.ratios == pytest.approx([-0.95, 0.5])
