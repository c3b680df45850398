"""freqtrade's trades in the gate, from trades made by hand."""

from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.evaluation.gate import PaperDays, needed
from freqai_ppo.evaluation.shortfall import Days, Shortfall
from freqai_ppo.evaluation.track_record import Origin
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.wallet import Wallet
from tests.track_records import as_booked, random_market, record_of, track_of

FEE = 0.001


@pytest.fixture(scope="module")
def skilled():
    track = track_of(*random_market(0, windows=15, skill=0.25), fee=FEE)
    assert track.proven
    return track


def test_the_same_trades_at_any_scale_fall_short_by_nothing(skilled):
    track = as_booked(skilled)
    np.testing.assert_allclose(track.shortfall.missed, 0, atol=1e-12)
    np.testing.assert_allclose(track.account.gains, 100 * skilled.account.gains, atol=1e-9)
    np.testing.assert_allclose(track.gate.scores, skilled.gate.scores)


@pytest.mark.parametrize("on_a_gain", [0.0, 5.0], ids=["skipped", "smaller"])
def test_trades_that_favour_the_losses_close_the_gate_and_prove_nothing(skilled, on_a_gain):
    track = as_booked(skilled, lambda trade: on_a_gain if trade.profit > 0 else 100.0)
    assert not track.gate.opened[30:].any()  # until the first loss, the small stake is the largest
    assert track.gate.log_evidence.max() < np.log(2)


def test_keeping_only_the_longs_of_a_rising_market_proves_nothing():
    paper = track_of(*random_market(0, windows=30, drift=0.3), fee=FEE)
    track = as_booked(paper, lambda trade: 0.0 if trade.short else 100.0)
    assert track.gate.opened[-1]
    assert not track.proven


def test_a_backtest_that_lost_is_not_proven_by_its_paper_trades(skilled):
    loser = next(trade for trade in as_booked(skilled).booked if trade.profit < 0)
    track = replace(skilled, booked=[loser])
    assert track.gate.evidence > needed(1)
    assert not track.proven


def test_a_day_is_measured_alike_while_its_trade_is_still_open(skilled):
    track = as_booked(skilled, lambda trade: 30.0 + trade.opened % 7)
    for midnight in DAY * (track.shortfall.first + np.array([3, 40, 77])):
        begun = [trade for trade in track.booked if trade.opened < midnight]
        meter = track.new_meter()
        meter.follow(track.stretches)
        meter.add_closed(trade for trade in begun if trade.orders[-1].time < midnight)
        still_open = [
            replace(trade, orders=trade.orders[:1], profit=None)
            for trade in begun
            if trade.orders[-1].time >= midnight
        ]
        missed, _ = meter.measured(still_open, midnight)
        known = track.shortfall.before(midnight).missed
        np.testing.assert_allclose(missed[: len(known)], known, atol=1e-12)


def test_days_on_paper_pay_the_shortfall_so_far_and_are_credited_no_surplus():
    ones = np.ones(200)
    days = PaperDays(Days(0, 200), profits=ones, timing=ones, variance=ones, held=ones)

    def profits(missed):
        return days.gate(Shortfall(10, [missed] * 95, [1.0] * 95)).profits[1:]

    assert profits(0.5)[:10].tolist() == [1] * 10
    assert profits(0.5)[10:105].tolist() == [0.5] * 95
    assert profits(0.5)[105:] == pytest.approx(0.5, abs=0.05)
    assert profits(-0.5)[104:106].tolist() == [1.5, 1]


def test_with_one_slot_the_proof_is_of_the_pair_that_got_it():
    def pair(name, seed, skill):
        _, returns = random_market(seed, windows=15)
        sides = np.random.default_rng(seed).choice([1, 2], len(returns) // 10).repeat(10)
        drift = 0.005 * skill * np.where(sides == 1, 1, -1)
        return track_of(sides, returns + drift, pair=name, fee=FEE)

    tracks = [pair("A/X", 0, -0.1), pair("B/X", 1, 0.4), pair("C/X", 2, 0.4)]
    every = replace(tracks[0], windows=[window for track in tracks for window in track.windows])
    assert every.proven
    one_slot = replace(every, known_wallets=[Wallet.of_stakes(every.pairs, 1)])
    assert set(one_slot.account.trades["pair"]) == {"A/X"}
    assert one_slot.gate.evidence < 1


def test_callbacks_that_never_traded_are_not_proven(skilled):
    with_rules = replace(skilled, origin=Origin(settings={"rules": ["custom_exit"]}))
    assert as_booked(with_rules).proven
    never = [replace(w, record=record_of(n, "no_edge")) for n, w in enumerate(skilled.windows)]
    idle = as_booked(replace(with_rules, windows=never))
    assert idle.gate.evidence > needed(1)
    assert not idle.proven


def test_a_callbacks_stop_gets_no_credit_for_a_fill_better_than_the_next_open(skilled):
    def stopped(trade):
        """Sold 1% better than the open at which the paper trade left, within the candle before."""
        entry, sale = trade.orders
        gain = 0.01 * abs(sale.coins) * sale.price
        price = sale.price - gain / sale.coins
        orders = [entry, replace(sale, time=sale.time - skilled.windows[0].step, price=price)]
        return replace(
            trade, orders=orders, profit=trade.profit + gain, reason="trailing_stop_loss"
        )

    flattered = replace(skilled, booked=list(map(stopped, as_booked(skilled).booked)))
    assert sum(flattered.measured_shortfall().missed) < -0.5
    with_callback = replace(flattered, origin=Origin(settings={"rules": ["custom_stoploss"]}))
    np.testing.assert_allclose(with_callback.measured_shortfall().missed, 0, atol=1e-9)
