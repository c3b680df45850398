import numpy as np
import pytest

from freqai_ppo.market.risk import VOLATILITY_CANDLES, recent_volatility, stake_share

DAYS = 86400 * np.arange(1000)
ZIGZAG = 100 * np.exp(0.02 * (np.arange(1000) % 2))  # every return is 2%


def test_two_percent_a_day_is_that_times_the_root_of_the_days_that_a_year_trades():
    assert recent_volatility(DAYS, ZIGZAG)[1:] == pytest.approx(0.02 * 365**0.5)
    weekdays = DAYS[np.arange(1000) % 7 < 5]
    volatility = recent_volatility(weekdays, ZIGZAG[: len(weekdays)])
    assert volatility[-1] == pytest.approx(0.02 * (365 * 5 / 7) ** 0.5)


def test_it_reads_no_later_candle_and_forgets_where_the_history_starts():
    opens = 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 1000).cumsum())
    rows = slice(600 - VOLATILITY_CANDLES, 601)
    assert recent_volatility(DAYS[rows], opens[rows])[-1] == recent_volatility(DAYS, opens)[600]


def test_a_share_is_never_above_one_even_where_nothing_has_moved():
    assert recent_volatility(DAYS[:3], np.ones(3)).tolist() == [0, 0, 0]
    assert stake_share([0, 0.2, 0.8, 1.6], 0.4).tolist() == [1, 1, 0.5, 0.25]
    assert stake_share([0, 9], np.inf).tolist() == [1, 1]
