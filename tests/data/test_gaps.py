"""Other series that features are made from, and what is blamed for a window without rows."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from freqtrade.strategy import merge_informative_pair

from freqai_ppo.data.gaps import Gap, feeding, gaps_of, merge_spans, without_stale
from freqai_ppo.data.window import TooEarlyError
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.features.other_series import find_gaps
from harness.arrays import config_of, data_from, hour, window_from


def candles(hours, still=()):
    frame = pd.DataFrame({"date": list(map(hour, hours)), "high": 2.0, "low": 1.0, "volume": 1.0})
    frame.loc[frame["date"].isin(map(hour, still)), ["high", "volume"]] = 1.0, 0.0
    return frame


def spans(gaps):
    return [tuple((edge - hour(0).timestamp()) / 3600 for edge in (g.start, g.end)) for g in gaps]


@pytest.mark.parametrize(("timeframe", "length"), [("1h", 1), ("4h", 4), ("1d", 24)])
@pytest.mark.parametrize("last", [47, 48, 50, 71, 95])
def test_a_row_is_stale_exactly_where_freqtrade_merges_another_candle_than_it_would(
    timeframe, length, last
):
    def merged(series):
        marked = series.assign(**{"%-x": np.arange(len(series), dtype=float)})
        suffix = f"B/X_{timeframe}"
        return merge_informative_pair(traded, marked, "1h", timeframe, True, False, suffix=suffix)

    traded = candles(range(96))
    name = f"%-x_B/X_{timeframe}"
    whole, cut = (candles(range(0, end + 1, length)) for end in (95, last))
    masked = without_stale(merged(cut), gaps_of(traded, 3600, cut, "B/X", timeframe))[name]
    right = merged(whole)[name]
    pd.testing.assert_series_equal(masked, right.where(merged(cut)[name] == right))


@pytest.mark.parametrize(
    ("traded", "other", "expected"),
    [
        (candles(range(60)), candles(range(30, 60)), [(-math.inf, 30)]),
        (candles(range(60)), candles(range(60), range(20, 26)), [(20, 26)]),
        (candles(range(60)), candles(range(60), range(20, 25)), []),  # a quiet market
        (candles(range(60), range(20, 31)), candles(range(60), range(20, 31)), []),  # an outage
        (candles(range(60), range(21, 30)), candles(range(60), range(20, 31)), []),
        (candles(range(60), range(20, 32)), candles(range(60), range(20, 32)), [(20, 32)]),
        (candles(range(30, 50)), candles(range(60)), []),
        (candles(range(30, 50)), candles(range(60), range(10, 22)), [(10, 22)]),
        (candles(range(32, 50)), candles(range(60), range(10, 22)), []),  # warmed up by then
    ],
)
def test_a_late_start_and_a_hole_are_gaps_and_a_short_outage_is_none(traded, other, expected):
    assert spans(gaps_of(traded, 3600, other, "B/X", "1h", lookback=10)) == expected


def strategy_with(series, timeframes, correlated=("B/X",)):
    """`series` holds the candles by pair and timeframe. Features look 5 candles back, plus 1."""
    parameters = {
        "include_corr_pairlist": correlated,
        "include_timeframes": timeframes,
        "indicator_periods_candles": [2],
        "include_shifted_candles": 1,
    }

    class Strategy:
        timeframe = "1h"
        startup_candle_count = 5
        config = {"freqai": {"feature_parameters": parameters}, "candle_type_def": "spot"}  # noqa: RUF012
        dp = SimpleNamespace(get_pair_dataframe=lambda *key: series[key])
        feature_engineering_expand_all = None

    return Strategy()


@pytest.mark.parametrize(
    ("timeframe", "length", "missing"), [("1h", 1, 6), ("4h", 4, 2), ("4h", 4, 11), ("1d", 24, 2)]
)
def test_a_row_is_masked_exactly_where_its_feature_looks_back_into_a_hole(
    timeframe, length, missing
):
    def merged(series):
        marked = series.assign(**{"%-x": series["volume"].rolling(6).sum().shift()})
        suffix = f"B/X_{timeframe}"
        return merge_informative_pair(traded, marked, "1h", timeframe, True, False, suffix=suffix)

    traded = candles(range(40 * length))
    hours = range(0, 40 * length, length)
    holed = candles(hours, hours[10 : 10 + missing])
    series = {("A/X", timeframe): candles(hours), ("B/X", timeframe): holed}
    gaps = find_gaps(traded, "A/X", strategy_with(series, [timeframe]))
    name = f"%-x_B/X_{timeframe}"
    masked = without_stale(merged(holed), gaps)[name]
    right = merged(candles(hours))[name]
    expected = right.where(merged(holed)[name] == right)
    # This feature is shifted, so it is still right on the hole's first candle.
    expected[11 * length - 1 : 12 * length - 1] = np.nan
    pd.testing.assert_series_equal(masked, expected)


def test_one_missing_candle_is_a_short_outage_however_long_it_is():
    days = range(0, 960, 24)
    assert gaps_of(candles(range(960)), 3600, candles(days, [240]), "B/X", "1d", lookback=5) == []


@pytest.mark.parametrize(("outage", "expected"), [((), [(43, 51)]), ((40, 44), [])])
def test_a_bot_judges_a_hole_that_lies_before_its_traded_candles(outage, expected):
    traded = candles(range(60, 100))
    hours = range(0, 100, 4)
    series = {("A/X", "4h"): candles(hours, outage), ("B/X", "4h"): candles(hours, (40, 44))}
    assert spans(find_gaps(traded, "A/X", strategy_with(series, ["4h"]))) == expected


def test_a_traded_correlated_pair_is_carried_over_its_hole_and_then_warms_up():
    traded = candles(range(60), range(20, 32)).assign(**{"%-x_B/X_1h": 1.0})
    gaps = find_gaps(traded, "B/X", strategy_with({}, ["1h"]))
    masked = without_stale(traded, gaps)["%-x_B/X_1h"].isna()
    assert list(np.flatnonzero(masked)) == list(range(32, 38))


def test_a_gap_counts_only_where_the_agent_gets_a_feature_of_its_series():
    gaps = [Gap(pair, "4h", 0, 1) for pair in ("A/X:X", "B/X:X", "C/X:X")]
    names = ["%-x_gen_{pair}_4h", "%-x_gen_B/XX_4h", "%-x_gen_C/XX_1h"]
    assert feeding(gaps, "A/X:X", names) == tuple(gaps[:2])


def test_spans_that_touch_or_overlap_are_joined():
    given = [(7, 8), (2, 3), (-math.inf, 1), (1, 5), (7.5, 9)]
    assert merge_spans(given) == [(-math.inf, 5), (7, 9)]


def refusal(change=lambda _: None, width=1, gaps=()):
    values = np.random.default_rng(0).standard_normal((400, 3))
    change(values)
    data = replace(data_from(values, 1.0 + np.arange(400), width=width), gaps=gaps)
    with pytest.raises(UserError) as error:
        window_from(data, 400, config_of(conv_width=width))
    return error.value


def holes(rows, columns=1):
    return lambda values: values.__setitem__((rows, columns), np.nan)


def test_a_rare_flag_is_blamed_with_its_share():
    text = str(refusal(holes(np.arange(400) % 50 != 49)))
    assert "%-f1 is NaN or infinite on 98% of the window's candles" in text
    assert "Download" not in text


def test_a_long_warm_up_is_blamed_on_its_feature():
    assert "%-f1 has no value for its first 350 candles" in str(refusal(holes(np.s_[:350])))


def test_a_conv_width_is_blamed_and_so_are_the_nan_that_break_its_rows():
    assert "conv_width asks for 390 complete candles in a row" in str(refusal(width=390))
    assert "Lower it, or mend %-f1" in str(refusal(holes(np.s_[::20]), width=25))


def test_a_series_that_ended_is_blamed_in_place_of_its_features_and_stops_no_run():
    gap = Gap("B/X", "1h", hour(250).timestamp(), math.inf)
    error = refusal(holes(np.s_[250:]), gaps=(gap,))
    assert f"B/X has no 1h candles from {hour(250):%Y-%m-%d %H:%M} on" in str(error)
    assert "%-f1" not in str(error)
    assert isinstance(error, TooEarlyError)
