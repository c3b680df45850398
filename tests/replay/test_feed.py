import numpy as np
import pandas as pd
import pytest

from freqai_ppo.errors import UserError
from freqai_ppo.replay.binance import answer
from freqai_ppo.replay.faults import Serving
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.folder import SUMMED
from harness.user_dir import BTC, FIRST_CANDLE, generate

FIRST = FIRST_CANDLE.timestamp()


@pytest.fixture(scope="module")
def stored(candles):
    return pd.read_feather(candles / "BTC_USDT-1h.feather").set_index("date")


def test_nothing_after_the_clock_is_shown_and_a_forming_candle_moves(candles, stored):
    def last(hours):
        return CandleFeed(candles, clock=lambda: FIRST + 3600 * hours).candles(
            "BTCUSDT", "spot", 3600
        )

    assert len(last(5.1)) == 6
    assert set(last(5.1)[-1, 1:5]) == {stored["open"].iloc[5]}
    assert last(5.8)[-1, 2:4].tolist() == stored.iloc[5][["high", "low"]].tolist()
    np.testing.assert_array_equal(last(6.1)[:-1, 1:], stored.head(6))


def test_a_longer_timeframe_is_made_from_a_shorter_one(candles, stored):
    served = CandleFeed(candles).candles("BTCUSDT", "spot", 4 * 3600)
    np.testing.assert_allclose(served[:, 1:], stored.resample("4h").agg(SUMMED))


@pytest.mark.parametrize("hour", [4, 44])
@pytest.mark.parametrize("short", ["1h", "4h"])
def test_a_timeframe_that_is_stored_for_fewer_dates_gives_way(tmp_path, stored, short, hour):
    for timeframe in ("1h", "4h"):
        frame = stored.resample(timeframe).agg(SUMMED)
        if timeframe == short:
            frame = frame.loc[stored.index[16] : stored.index[31]]
        frame.reset_index().to_feather(tmp_path / f"BTC_USDT-{timeframe}.feather")
    feed = CandleFeed(tmp_path, clock=lambda: FIRST + 3600 * hour + 1)
    assert feed.has_begun("BTCUSDT", "spot")
    assert feed.price("BTCUSDT", "spot") == stored["open"].iloc[hour]
    assert feed.candles("BTCUSDT", "spot", 4 * 3600)[-1, 0] == FIRST + 3600 * hour


def test_a_long_feed_moves_by_whole_weeks(tmp_path):
    feed = CandleFeed(generate(tmp_path, [BTC], candles=4000), clock=lambda: FIRST + 1e8)
    shift = feed.shift_for(FIRST + 1e7)
    assert shift % (7 * 86400) == 0
    assert 0 <= shift - 9e7 < 7 * 86400


def test_a_folder_without_candles_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no candles"):
        CandleFeed(tmp_path)


def test_a_ticker_has_the_last_days_volume_and_change(candles, stored):
    feed = CandleFeed(candles, clock=lambda: FIRST + 3600 * 30)
    ticker = answer(feed, Serving(), "/api/v3/ticker/24hr", {"symbol": "BTCUSDT"})
    day = stored.iloc[6:30]
    assert float(ticker["quoteVolume"]) == pytest.approx((day["volume"] * day["close"]).sum())
    change = day["close"].iat[-1] / day["open"].iat[0] - 1
    assert float(ticker["priceChangePercent"]) == pytest.approx(100 * change)


def test_the_price_step_is_the_months_and_unknown_without_such_candles(candles):
    feed = CandleFeed(candles, clock=lambda: FIRST + 3600)
    assert feed.tick("BTCUSDT", "spot", 3600) == 0.0001  # to which they are generated
    assert feed.tick("BTCUSDT", "spot", 60) is None
