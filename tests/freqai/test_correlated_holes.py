"""A hole in a correlated or an informative pair, in a backtest, a bot and `load_frames`."""

import re

import pandas as pd
import pytest

from harness.bots import BY_DAY, DAY_TRADER, START, bot_trades, hours_of, run_bot
from harness.user_dir import BTC, ETH, generate

EXPANDING = """
    def feature_engineering_expand_all(self, dataframe, period, **kwargs):
        return dataframe.assign(**{"%-mean": dataframe["close"].pct_change().rolling(30).mean()})
"""
INFORMATIVE = f"""
    @informative("1h", "{ETH}")
    def populate_indicators_other(self, dataframe, metadata):
        return dataframe.assign(**{{"%-mean": dataframe["close"].pct_change().rolling(30).mean()}})
"""
FEATURES = {"include_corr_pairlist": [ETH], "indicator_periods_candles": [12]}
TIMERANGE = "20240310-20240320"
NOTEBOOK = f"""
import pandas as pd
from freqai_ppo import load_frames

frames = [load_frames("config.json", "{TIMERANGE}", datadir=name) for name in ("whole", "holed")]
pd.to_pickle([each["{BTC}"] for each in frames], "frames.pkl")
"""
# ETH lacks 09:00 to 15:00 on the first day. The strategy declares a warm-up of 30 candles.
MASKED = list(START + pd.to_timedelta(range(9, 15 + 30), "h"))


@pytest.fixture
def holed(user):
    user.datadir = generate(user.folder / "holed")
    path = user.datadir / "futures" / "ETH_USDT_USDT-1h-futures.feather"
    candles = pd.read_feather(path)
    candles[~candles["date"].isin(MASKED[:6])].reset_index(drop=True).to_feather(path)
    user.write_strategy(source=BY_DAY + EXPANDING)
    user.configure(
        {"freqai": {"feature_parameters": FEATURES}}, user.write_model(DAY_TRADER), agents=1
    )
    return user


def test_a_backtest_and_a_bot_stay_flat_until_the_features_have_left_the_hole_behind(holed):
    log = re.sub(r"\n +", " ", holed.freqtrade("backtesting", *holed.dates(TIMERANGE)))
    assert "from 2024-03-10 09:00 to 2024-03-10 15:00. As features are made from them until" in log
    frame = holed.frame().query("date >= @START and date < '2024-03-20 00:00Z'")
    assert list(frame.query("do_predict != 1")["date"]) == MASKED
    assert hours_of(holed.trades())[:2] == [(7, 10), (55, 67)]

    log = run_bot(holed, [5, 6, 7, 8, 9.02, 10.02, 15.02, 16, 31, 32, 45, 54, 55])
    assert "and features are made from them until 2024-03-11 21:00" in log
    assert hours_of(bot_trades(holed)) == [(7, 10), (55, None)]


@pytest.mark.parametrize("history", [{}, {"history_days": 50}], ids=["handed", "stored"])
def test_an_informative_pairs_hole_counts_as_a_correlated_ones(holed, history):
    holed.write_strategy(source=f"from freqtrade.strategy import informative{BY_DAY}{INFORMATIVE}")
    holed.configure(holed.write_model(DAY_TRADER), agents=1, **history)
    log = re.sub(r"\n +", " ", holed.freqtrade("backtesting", *holed.dates(TIMERANGE)))
    assert "take it out of the strategy's informative pairs" in log
    frame = holed.frame().query("date >= @START and date < '2024-03-20 00:00Z'")
    masked = list(START + pd.to_timedelta(range(9, 15 + 48), "h"))  # its longest period
    assert list(frame.query("do_predict != 1")["date"]) == masked
    assert hours_of(holed.trades())[:2] == [(7, 10), (64, 67)]
    if not history:
        run_bot(holed, [5, 6, 7, 8, 9.02, 10.02, 15.02, 31, 32, 55, 63, 64])
        assert hours_of(bot_trades(holed)) == [(7, 10), (64, None)]


def test_every_value_that_load_frames_gives_is_that_of_the_whole_candles(holed):
    generate(holed.folder / "whole")
    (holed.folder / "cells.py").write_text(NOTEBOOK)
    holed.launch("harness.script", "cells.py")
    holed.wait()
    frames = pd.read_pickle(holed.folder / "frames.pkl")
    whole, gapped = (frame.set_index("date").filter(like="ETH") for frame in frames)
    assert whole.loc[MASKED].notna().all(axis=None)
    whole.loc[MASKED] = float("nan")
    pd.testing.assert_frame_equal(gapped, whole, atol=1e-12)
