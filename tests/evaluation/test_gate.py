from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.evaluation.gate import OUTLOOK, Gate, judged, needed
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.exits import Exits, TrailingStop
from freqai_ppo.market.prices import Costs, Prices
from tests.track_records import CANDLES, as_booked, random_market, track_of

YEARS = 5 * 365


def gate_of(results):
    return judged(0, results, results, np.full(len(results), 2.0))


def records(number, sharpe):
    """Daily results with heavy tails, whose volatility comes in spells."""
    rng = np.random.default_rng(0)
    spells = np.exp(0.5 * rng.standard_normal((number, YEARS // 25))).repeat(25, axis=1)
    return spells * (rng.standard_t(4, (number, YEARS)) / 2**0.5 + sharpe / 365**0.5)


def test_it_opens_above_one_score_and_stays_open_down_to_a_lower_one():
    gate = Gate(10, np.array([0, 0.6, 0.8, 0.4, 0.2, 0.6, 0.8]))
    assert gate.opened.tolist() == [0, 0, 1, 1, 0, 0, 1]
    fills = DAY * np.array([0, 12, 12, 14, 14, 99]) - [0, 1, 0, 1, 0, 0]
    assert gate.allows(fills).tolist() == [0, 0, 1, 1, 0, 1]


def test_a_day_is_judged_from_earlier_days_only():
    (results,) = records(1, 2)
    whole = gate_of(results)
    for days in (0, 1, 50, 700):
        np.testing.assert_array_equal(gate_of(results[:days]).scores, whole.scores[: days + 1])


def test_with_no_edge_it_is_seldom_open_and_seldom_proven_on_any_day():
    gates = [gate_of(results) for results in records(300, 0)]
    assert 0.15 < np.mean([gate.opened.mean() for gate in gates]) < 0.3
    assert np.mean([gate.log_evidence.max() >= np.log(needed(1)) for gate in gates]) < 0.05


def test_an_edge_opens_it_and_is_proven_and_its_reversal_closes_it():
    gates = [gate_of(results) for results in records(100, 2)]
    assert np.mean([gate.opened[365:].mean() for gate in gates]) > 0.85
    assert np.mean([gate.evidence >= needed(1) for gate in gates]) > 0.9
    turned = records(100, np.where(np.arange(YEARS) < 3 * 365, 2, -2))
    assert np.mean([gate_of(results).opened[3 * 365 :].mean() for results in turned]) < 0.25


def test_a_record_that_loses_at_a_sharpe_ratio_of_two_hardly_ever_opens_it():
    assert np.mean([gate_of(results).opened.mean() for results in records(100, -2)]) < 0.03


def test_the_profit_that_is_said_to_open_it_does():
    rng = np.random.default_rng(1)
    results = rng.standard_normal(400) - 0.05
    noise = (-1.0) ** np.arange(OUTLOOK)
    closed = gate_of(results)
    ends = [np.append(results, noise + s * closed.to_open / OUTLOOK) for s in (0.8, 1.2)]
    assert [gate_of(days).opened[-1] for days in (results, *ends)] == [False, False, True]


def test_trials_raise_the_bar_for_a_proof():
    track = track_of(*random_market(0, windows=15, skill=0.2), fee=0.0)
    assert track.proven
    assert not replace(track, trials=int(track.gate.evidence / 20) + 1).proven


def test_being_long_in_a_rising_market_opens_it_and_proves_nothing():
    track = track_of(*random_market(0, windows=30, drift=0.2, actions=2), fee=0.0)
    assert track.gate.opened[-1]
    assert not track.proven


def test_copies_of_a_pair_are_no_further_evidence():
    track = track_of(*random_market(0, skill=0.1))
    copies = [replace(w, record=replace(w.record, pair=p)) for p in "ABCDE" for w in track.windows]
    gate = replace(track, windows=copies).gate
    np.testing.assert_allclose(gate.scores, track.gate.scores)
    assert gate.evidence == pytest.approx(track.gate.evidence)


def test_paper_trades_pay_slippage_whatever_was_allowed():
    market = random_market(0, skill=0.1)
    track = track_of(*market, fee=0.002, verdict="no_edge")
    slipping = [
        replace(w, record=replace(w.record, costs=Costs(0.0005, 0.0015))) for w in track.windows
    ]
    assert track.gate.profits.any()
    np.testing.assert_allclose(replace(track, windows=slipping).gate.profits, track.gate.profits)


def test_candles_that_an_agent_learnt_from_are_no_evidence():
    track = track_of(*random_market(0, skill=0.5))
    last = track.windows[-1].record
    assert track.gate.opened[100 // 24 + 10]
    frozen = replace(track, windows=[replace(w, record=last) for w in track.windows[:-1]])
    assert not frozen.gate.scores.any()


def held_long_with_a_tight_trailing_stop(seed):
    """On a rising random walk with no fees, whose candles span about 1%."""
    candles = 20 * CANDLES
    ticks = np.random.default_rng(seed).normal(0.00001, 0.001, (candles + 2, 50))
    path = 100 * np.cumprod(1 + ticks).reshape(ticks.shape)
    prices = Prices(path[:, 0], path.max(axis=1), path.min(axis=1), np.zeros((len(path), 2)))
    stop = TrailingStop(0.001, offset=0.02, only_offset_is_reached=True)
    track = track_of(np.ones(candles, int), np.zeros(candles))
    windows = [
        replace(
            window,
            prices=prices[number * CANDLES : (number + 1) * CANDLES + 2],
            record=replace(window.record, costs=Costs(0.0, exits=Exits(60, trailing=stop))),
        )
        for number, window in enumerate(track.windows)
    ]
    return replace(track, windows=windows), prices.opens[-1] / prices.opens[1]


def test_what_a_trailing_stop_makes_of_noise_in_a_backtest_is_kept_from_the_gate():
    for seed in range(3):
        track, growth = held_long_with_a_tight_trailing_stop(seed)
        (booked,) = track.stretches
        (fair,) = track.books.stretches(track.followed, lambda costs: costs)
        # It is always long, so with fair fills it makes what holding does.
        assert fair.ledger.log_return == pytest.approx(np.log(growth), abs=0.03)
        assert booked.ledger.log_return > np.log(growth) + 0.07
        whole_days = track.paper_days.days.sums(fair.settled, fair.profits)
        assert as_booked(track, fee=0.0).gate.profits.sum() == pytest.approx(whole_days.sum())
