from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.data.data_warnings import DataWarnings
from freqai_ppo.data.window import TooEarlyError
from freqai_ppo.market.prices import Prices
from harness.arrays import config_of, data_from, hour, window_from


def paid(*spans):
    return pd.Series(0.0, [hour(n) for first, last in spans for n in range(first, last, 8)])


def with_hole(first, stop):
    rng = np.random.default_rng(0)
    opens = 100 * np.exp(rng.normal(0, 0.01, 1000).cumsum())
    opens[first : stop + 1] = opens[first]
    data = data_from(rng.normal(size=(1000, 2)), opens)
    highs = np.maximum(data.prices.highs, opens * 1.001)
    highs[first:stop] = opens[first]
    return replace(data, prices=Prices(opens, highs, data.prices.lows, data.prices.funding))


def test_missing_funding_is_said_once_with_its_dates_and_pairs_that_agree_share_a_line():
    data_warnings = DataWarnings()
    for pair, start in (("A", 0), ("B", 100)):
        data_warnings.funding(pair, paid((240, 960)), hour(start), hour(960))
    data_warnings.funding("C", paid((0, 240), (480, 960)), hour(0), hour(960))
    data_warnings.funding("D", None, hour(0), hour(960))
    data_warnings.funding("whole, at a rate of zero", paid((0, 960)), hour(0), hour(960))
    assert [line.removesuffix(", and counts as zero there.") for line in data_warnings.say()] == [
        "A, B: funding is missing before 2024-01-11",
        "C: funding is missing from 2024-01-10 to 2024-01-21",
        "D: funding is missing from 2024-01-01 to 2024-02-10",
    ]
    for day in range(40, 45):
        data_warnings.funding("D", None, hour(24 * day), hour(24 * day + 24))
    assert data_warnings.say() == []


def test_a_long_hole_is_named_and_left_out_of_training_and_of_the_split():
    data = with_hole(600, 900)
    data_warnings = DataWarnings()
    data_warnings.holes(data)
    assert "candles are missing from 2024-01-26 to 2024-02-07" in data_warnings.say()[0]
    window = window_from(data, 1000, config_of())
    (training,) = window.training
    (validation,) = window.validation
    assert (training.usable.sum(), validation.usable.sum()) == (525, 175)
    assert not window.whole.pairs[0].usable[600:900].any()
    assert data.usable.all()  # trading cannot know that a still price will last


def test_a_short_outage_stays_as_freqtrade_fills_it():
    data = with_hole(600, 611)
    assert data.holes == []
    assert window_from(data, 1000, config_of()).whole.pairs[0].usable.all()


def test_a_window_that_is_mostly_hole_is_refused():
    with pytest.raises(TooEarlyError, match="The other candles are missing"):
        window_from(with_hole(50, 950), 1000, config_of())
