import itertools

import numpy as np

from freqai_ppo.market.table import FLAT, LONG, SHORT, settle, walk

EVERY_ROW = np.array(list(itertools.product(range(3), repeat=3)))


def test_settling_follows_the_rule_on_every_possible_row():
    for (flat, long, short), settled in zip(EVERY_ROW, settle(EVERY_ROW), strict=True):
        entry = flat if (flat, long) == (1, 1) or (flat, short) == (2, 2) else 0
        staying = [0, 1 if 1 in (long, flat) else 0, 2 if 2 in (short, flat) else 0]
        assert list(settled) == ([entry] * 3 if entry else staying)


def test_settling_twice_changes_nothing():
    np.testing.assert_array_equal(settle(settle(EVERY_ROW)), settle(EVERY_ROW))


def test_walk_equals_reading_the_table_candle_by_candle():
    table = np.random.default_rng(0).integers(0, 3, (2000, 3))
    position = FLAT
    expected = []
    for row in settle(table):
        position = row[position]
        expected.append(position)
    assert {FLAT, LONG, SHORT} == set(expected)
    np.testing.assert_array_equal(walk(table), expected)
