"""A hole in a correlated or an informative pair, in a backtest, a bot and `load_frames`."""

import re

import pandas as pd

from freqai_ppo import load_frames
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
# ETH lacks 09:00 to 15:00 on the first day. The strategy declares a warm-up of 30 candles.
MASKED = list(START + pd.to_timedelta(range(9, 15 + 30), "h"))
MASKED_BY_INFORMATIVE = list(START + pd.to_timedelta(range(9, 15 + 48), "h"))  # its longest period
WITH_INFORMATIVE = f"from freqtrade.strategy import informative{BY_DAY}{INFORMATIVE}"


def with_hole(user):
    user.datadir = generate(user.folder / "holed")
    path = user.datadir / "futures" / "ETH_USDT_USDT-1h-futures.feather"
    candles = pd.read_feather(path)
    candles[~candles["date"].isin(MASKED[:6])].reset_index(drop=True).to_feather(path)
    user.write_strategy(source=BY_DAY + EXPANDING)
    user.configure(
        {"freqai": {"feature_parameters": FEATURES}}, user.write_model(DAY_TRADER), agents=1
    )
    return user


def unpredicted(frame):
    traded = frame[frame["date"].between(START, "2024-03-20 00:00Z", "left")]
    return list(traded.query("do_predict != 1")["date"])


def test_a_backtest_and_a_bot_stay_flat_until_the_features_have_left_the_hole_behind(user):
    holed = with_hole(user)
    log = re.sub(r"\n +", " ", holed.freqtrade("backtesting", *holed.dates(TIMERANGE)))
    assert "from 2024-03-10 09:00 to 2024-03-10 15:00. As features are made from them until" in log
    assert unpredicted(holed.frame()) == MASKED
    assert hours_of(holed.trades())[:2] == [(7, 10), (55, 67)]

    log = run_bot(holed, [5, 6, 7, 8, 9.02, 10.02, 15.02, 16, 31, 32, 45, 54, 55])
    assert "and features are made from them until 2024-03-11 21:00" in log
    assert hours_of(bot_trades(holed)) == [(7, 10), (55, None)]


def test_an_informative_pairs_hole_counts_as_a_correlated_ones(user):
    holed = with_hole(user)
    holed.write_strategy(source=WITH_INFORMATIVE)
    log = holed.backtest(holed.write_model(DAY_TRADER), timerange=TIMERANGE, agents=1)
    assert "take it out of the strategy's informative pairs" in " ".join(log.split())
    assert unpredicted(holed.frame()) == MASKED_BY_INFORMATIVE
    assert hours_of(holed.trades())[:2] == [(7, 10), (64, 67)]

    run_bot(holed, [5, 6, 7, 8, 9.02, 10.02, 15.02, 31, 32, 55, 63, 64])
    assert hours_of(bot_trades(holed)) == [(7, 10), (64, None)]


def test_an_informative_pairs_hole_counts_in_a_history_from_the_data_folder(local_user, caplog):
    holed = with_hole(local_user)
    holed.write_strategy(source=WITH_INFORMATIVE)
    frames = holed.analyse(timerange=TIMERANGE, history_days=50)
    assert "take it out of the strategy's informative pairs" in " ".join(caplog.text.split())
    assert unpredicted(frames[BTC]) == MASKED_BY_INFORMATIVE


def test_every_value_that_load_frames_gives_is_that_of_the_whole_candles(local_user):
    generate(with_hole(local_user).folder / "whole")
    frames = [
        load_frames("config.json", TIMERANGE, datadir=name)[BTC] for name in ("whole", "holed")
    ]
    whole, gapped = (frame.set_index("date").filter(like="ETH") for frame in frames)
    assert whole.loc[MASKED].notna().all(axis=None)
    whole.loc[MASKED] = float("nan")
    pd.testing.assert_frame_equal(gapped, whole, atol=1e-12)
