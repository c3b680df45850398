import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freqai_ppo.replay.path import PricePath, forming

# It rests at 100 until 200, and is at 90 at 450, at 120 at 750, and at 110 at 1,000.
CANDLE = np.array([0.0, 100, 120, 90, 110, 1])
PATH = PricePath.through(CANDLE[None], 1000)


@pytest.mark.parametrize(
    ("level", "now", "time"),
    [(95, 1, 325), (95, 400, 500), (90, 1, 450), (115, 800, 875), (89, 1, math.inf)],
)
def test_a_level_is_reached_on_the_straight_lines_between_the_extremes(level, now, time):
    assert PATH.next_time_at(level, now) == pytest.approx(time, abs=0.01)


@given(st.floats(90, 120), st.floats(0, 999))
def test_at_that_time_the_exchange_shows_the_level_as_passed(level, now):
    time = PATH.next_time_at(level, now)
    if math.isfinite(time):
        before, after = (forming(CANDLE, moment / 1000)[4] for moment in (now, time))
        assert time > now
        assert np.sign(level - before) * (after - level) >= 0


def test_on_finer_candles_only_a_new_high_or_low_is_an_extreme():
    inside = [1000, 110, 115, 100, 105, 1]
    higher = [2000, 105, 130, 104, 125, 1]
    path = PricePath.through(np.array([CANDLE, inside, higher]), 1000)
    assert [path.next_extreme(now) for now in (1, 450, 750, 2750)] == [450, 750, 2750, math.inf]


def test_a_pair_without_a_candle_reaches_nothing():
    path = PricePath.through(np.zeros((0, 6)), 1000)
    assert path.next_time_at(95, 1) == path.next_extreme(1) == math.inf
