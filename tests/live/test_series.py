"""Fetching history, against the replay exchange's own rules and with no server."""

import numpy as np
import pytest
import time_machine

from freqai_ppo.live.series import Fetcher, RefusedError, joined, within
from freqai_ppo.replay.faults import RefusedRangeError
from freqai_ppo.replay.limits import LIMITS, Limits
from freqai_ppo.storage.candle_log import CandleLog
from harness.faults import Outages

HOUR = 3600
DAY = 86400
NOW = 1_800_000_000 // DAY * DAY
ALL = np.column_stack([NOW - HOUR * np.arange(12_000, 0, -1), np.arange(12_000)]).astype(float)


@pytest.fixture(autouse=True)
def clock():
    with time_machine.travel(NOW, tick=False) as clock:
        yield clock


class Exchange:
    """`windowed`: as on OKX, a page never reaches past its own dates."""

    def __init__(self, rows=ALL, limit=500, spacing=HOUR, windowed=False, **serving):
        self.rows = rows
        self.serving = Outages(**serving)
        self.asked = []
        self.limit = limit
        self.seconds = HOUR if spacing == HOUR else 0
        self.windowed = windowed
        self.fetcher = Fetcher(self.page, lambda: limit, HOUR, spacing)

    def page(self, since):
        self.asked.append(since)
        query = {"startTime": 1000 * since, "limit": self.limit}
        if self.windowed:
            inside = (self.rows[:, 0] >= since) & (self.rows[:, 0] < since + self.limit * HOUR)
            return self.rows[inside][: self.serving.limits.page]
        try:
            return self.serving.page(self.rows, query, NOW, self.seconds)
        except RefusedRangeError as error:
            raise RefusedError(str(error)) from error

    def fetch(self, held=ALL[:0], start=0):
        return self.fetcher.completed(held, start, NOW)


def test_only_the_missing_pages_are_asked_for_and_only_once(clock):
    exchange = Exchange()
    held = np.delete(ALL, np.r_[:400, 5000:5010, 11_990:12_000], axis=0)
    np.testing.assert_array_equal(exchange.fetch(held, ALL[0, 0]), ALL)
    assert exchange.asked == ALL[[11_990, 5000, 0], 0].tolist()

    held = np.delete(ALL, np.r_[5000:5010], axis=0)
    exchange = Exchange(held)
    for _ in range(2):
        np.testing.assert_array_equal(exchange.fetch(held), held)
    assert len(exchange.asked) == 3  # the outage, the page before the first, and the very first
    clock.shift(DAY)
    exchange.fetch(held)
    assert len(exchange.asked) == 6


@pytest.mark.parametrize("windowed", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_whatever_is_held_and_however_pages_are_cut_the_result_is_the_exchanges(seed, windowed):
    rng = np.random.default_rng(seed)

    def holed(rows, longest):
        holes = [first + np.arange(rng.integers(longest)) for first in rng.integers(2400, size=4)]
        return rows[~np.isin(np.arange(len(rows)), np.concatenate(holes))]

    real = holed(ALL[-3000:], 150)
    exchange = Exchange(real, 200, windowed=windowed, limits=Limits(page=rng.choice([70, 200])))
    held = holed(real, 900)[rng.integers(500) : -rng.integers(1, 500)]
    np.testing.assert_array_equal(exchange.fetch(held), real)
    assert len(exchange.asked) < 80


def test_an_outage_of_many_pages_is_not_taken_for_the_listing():
    real = np.delete(ALL, np.r_[4000:6000], axis=0)
    np.testing.assert_array_equal(Exchange(real).fetch(), real)


@pytest.mark.parametrize("name", LIMITS)
def test_each_exchange_gives_what_the_table_says_and_nothing_is_made_up(name):
    limits = LIMITS[name]
    candles = Exchange(limit=limits.page, limits=limits)
    rows = candles.fetch()
    reach = limits.candles or len(ALL)
    np.testing.assert_array_equal(rows, ALL[-len(rows) :])
    assert reach - limits.refuses * limits.page / 16 <= len(rows) <= reach
    assert bool(candles.fetcher.refusal_before(rows[0, 0])) == limits.refuses

    funding = Exchange(ALL[::8], limits.funding_page, 8 * HOUR, limits=limits)
    rows = funding.fetch()
    np.testing.assert_array_equal(rows, ALL[::8][-len(rows) :])
    assert len(rows) == pytest.approx(3 * (limits.funding_days or 500), abs=1)


def test_a_refused_range_ends_the_download_and_keeps_what_is_held():
    exchange = Exchange(refused=[ALL[[3000, 9000], 0]])
    rows = exchange.fetch(ALL[:1000])
    np.testing.assert_array_equal(rows, np.delete(ALL, np.r_[1000:9000], axis=0))
    asked = len(exchange.asked)
    exchange.fetch(rows)
    assert len(exchange.asked) == asked


def test_a_listing_after_the_exchanges_limit_is_not_blamed_on_its_refusal():
    listed = Exchange(ALL[-9900:], limit=1000, limits=LIMITS["gate"])
    assert listed.fetcher.refusal_before(listed.fetch()[0, 0]) == ""
    assert listed.fetcher.refusal_before(ALL[-10_000, 0])


def test_a_payment_that_is_published_late_is_asked_for_again():
    exchange = Exchange(ALL[::8][:-1], spacing=8 * HOUR)
    held = exchange.fetch(start=NOW - 3 * DAY)
    exchange.rows = ALL[::8]
    assert exchange.fetch(held, NOW - 3 * DAY)[-1, 0] == NOW - 8 * HOUR


def test_seven_years_of_funding_take_a_request_for_each_thousand_payments():
    times = NOW - 8 * HOUR * np.arange(7 * 365 * 3, 0, -1)
    paid = np.column_stack([times, times]).astype(float)
    exchange = Exchange(paid, 1000, 8 * HOUR)
    np.testing.assert_array_equal(exchange.fetch(start=paid[0, 0]), paid)
    assert len(exchange.asked) == 9  # the first, which shows the spacing, and 7,540 payments more


@pytest.mark.parametrize("window", [HOUR, 4 * HOUR, 8 * HOUR])
@pytest.mark.parametrize("listed", [0, 700, 1300])
def test_no_payment_is_lost_where_their_spacing_has_changed(window, listed):
    """As on Bybit, a page is the last rows of a span whose length follows today's spacing."""
    paid = np.concatenate([ALL[listed:4000:8], ALL[4000:6000], ALL[6000:9000:8], ALL[9000::4]])

    def page(since):
        return within(paid, since, since + 200 * window)[-200:]

    fetcher = Fetcher(page, lambda: 200, HOUR, 8 * HOUR)
    np.testing.assert_array_equal(fetcher.completed(ALL[:0], 0, NOW + 1), paid)


def test_a_few_missing_hours_of_hourly_funding_are_fetched():
    exchange = Exchange(spacing=8 * HOUR)
    held = np.delete(ALL, np.r_[:3, 5000:5003], axis=0)
    np.testing.assert_array_equal(exchange.fetch(held, ALL[0, 0]), ALL)


@pytest.mark.parametrize("windowed", [False, True])
def test_the_exchanges_own_outage_may_be_stored_once_it_is_confirmed(windowed):
    real = np.delete(ALL, np.r_[4000:6000, 7000:7002], axis=0)
    fetcher = Exchange(real, windowed=windowed).fetcher
    held = np.delete(real, np.r_[4000:4500], axis=0)
    assert len(fetcher.doubtful(held, 0, NOW)) == 2
    rows = fetcher.bridged(held, ALL[0, 0], ALL[-1, 0])
    np.testing.assert_array_equal(rows, real)
    assert fetcher.doubtful(rows, 0, NOW) == []


@pytest.mark.parametrize("name", ["gate", "hyperliquid", "kraken"])
def test_a_hole_that_the_exchange_no_longer_reaches_stays_doubtful(name):
    fetcher = Exchange(limit=LIMITS[name].page, limits=LIMITS[name]).fetcher
    rows = fetcher.bridged(np.delete(ALL, np.r_[100:11_900], axis=0), ALL[0, 0], ALL[-1, 0])
    assert fetcher.doubtful(rows, 0, NOW) == [(ALL[100, 0], rows[100, 0])]


def test_a_page_that_came_empty_by_mistake_leaves_no_hole_to_store():
    exchange = Exchange(ALL[:0])
    held = exchange.fetch(np.delete(ALL, np.r_[4000:6000], axis=0), ALL[0, 0])
    exchange.rows = ALL
    np.testing.assert_array_equal(exchange.fetcher.bridged(held, ALL[0, 0], ALL[-1, 0]), ALL)


def test_a_row_that_a_kill_has_cut_costs_only_itself_and_a_later_copy_stands(tmp_path):
    log = CandleLog(tmp_path, "../A/X", HOUR, "spot", 2)
    log.append(ALL[:3])
    log.path.write_bytes(log.path.read_bytes()[:-5])
    log.append(np.array([[ALL[1, 0], 7], ALL[3]]))
    assert joined(log.rows())[:, 1].tolist() == [0, 7, 3]
    assert log.path.parent == tmp_path
