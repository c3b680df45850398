import numpy as np
import pandas as pd
import pytest

from freqai_ppo.controls.coin import Coin
from freqai_ppo.data.schedule import times_of
from freqai_ppo.replay.folder import candles_of, reverting_prices
from harness.arrays import START

HOW = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
A, B = (candles_of(reverting_prices(s, 2400, correlation=0.4), START, "1h", s) for s in (0, 1))


def coin(seed=0):
    return Coin(seed, 3600, *times_of(A)[[0, -1]])


def moves(candles):
    return (candles["close"] / candles["open"] - 1).to_numpy()


def test_every_pair_keeps_its_sizes_and_shares_each_dates_toss():
    signs = [moves(coin().tossed(real)) / moves(real) for real in (A, B[100:])]
    np.testing.assert_allclose(np.abs(signs[0]), 1, atol=1e-6)
    np.testing.assert_allclose(signs[0][100:], signs[1], atol=1e-6)
    assert abs(signs[0].mean()) < 0.06
    assert abs(np.mean(signs[0] * moves(coin(1).tossed(A)) / moves(A))) < 0.06


def test_a_mirrored_candle_has_its_wicks_on_the_other_side():
    tossed = coin().tossed(A)
    flipped = moves(tossed) * moves(A) < 0
    upper = tossed["high"] / tossed["open"] - 1
    lower = 1 - A["low"] / A["open"]
    np.testing.assert_allclose(upper[flipped], lower[flipped], atol=1e-9)


def test_prices_stay_positive_through_a_tripling():
    wild = A.assign(
        **{c: A[c] * np.where(A.index > 9, 3, 1) for c in ("open", "high", "low", "close")}
    )
    assert all(coin(seed).tossed(wild)["low"].min() > 0 for seed in range(6))


def test_a_higher_timeframe_is_the_sum_of_the_tossed_candles_and_keeps_its_earlier_ones():
    daily = A.resample("1D", on="date").agg(HOW).reset_index()
    finer = coin().tossed(A[245:])
    summed = coin().summed(finer, daily, 86400)
    assert summed["date"].tolist() == daily["date"].tolist()
    expected = finer.resample("1D", on="date").agg(HOW)[1:]
    pd.testing.assert_frame_equal(summed.set_index("date")[11:], expected, check_freq=False)
    assert summed["close"][10] == pytest.approx(summed["open"][11])
