"""Which gaps between rows are a closed market, and which are missing candles."""

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.data.reader import read_frame

NEW_YORK = "America/New_York"
WEEKDAYS = pd.bdate_range("2023-01-02", "2023-12-29")
HOURS = pd.date_range("2023-01-01", "2023-12-31", freq="h")


def schedule(dates):
    (rows,) = read_frame(pd.DataFrame({"date": dates}))
    return rows.schedule


def sessions(*opens):
    times = pd.to_timedelta([f"{time}:00" for time in opens])
    return pd.DatetimeIndex([day + time for day in WEEKDAYS for time in times], tz=NEW_YORK)


@pytest.mark.parametrize(
    ("dates", "step"),
    [
        (WEEKDAYS, "1D"),
        (WEEKDAYS.drop(["2023-07-04", "2023-12-25"]).union(["2023-11-12"]), "1D"),
        (WEEKDAYS.tz_localize(NEW_YORK), "1D"),
        (sessions(*(f"{hour}:30" for hour in range(9, 16))), "1h"),
        (sessions("9:30", "13:30"), "4h"),
        (sessions("9:30", "10:30", "13:00", "14:00"), "1h"),
        (HOURS[HOURS.day_of_week < 5], "1h"),
        (HOURS[HOURS.hour > 7][:60], "1h"),
    ],
    ids=[
        "weekdays",
        "holidays and a Sunday session",
        "a change of the clocks",
        "seven hours a day",
        "two candles a day",
        "a lunch break",
        "weekends alone",
        "a few nights alone",
    ],
)
def test_the_rows_of_a_market_that_closes_are_consecutive(dates, step):
    read = schedule(dates)
    assert (len(read.times), read.stray) == (len(dates), None)
    assert read.step == pd.Timedelta(step).total_seconds()


@pytest.mark.parametrize(
    ("dates", "missing"),
    [
        (HOURS, np.s_[700:702]),
        (HOURS, np.s_[1000:4000]),
        (HOURS[:100], np.s_[40:60]),
        (HOURS, np.random.default_rng(0).choice(np.arange(1, 8000), 2500, replace=False)),
        (pd.date_range("2023-01-01", periods=365, tz=NEW_YORK), [70, 200]),
    ],
    ids=["two candles", "four months", "most of a day", "a third, at random", "days in a zone"],
)
def test_a_gap_in_a_market_that_never_closes_is_missing_candles(dates, missing):
    read = schedule(dates.delete(missing))
    assert len(read.times) == len(dates)
    assert read.candles.tolist() == np.delete(np.arange(len(dates)), missing).tolist()


@pytest.mark.parametrize("zone", [NEW_YORK, "Europe/London", "Asia/Tokyo", "Pacific/Auckland"])
@pytest.mark.parametrize("form", [pd.Series, lambda dates: dates.astype(str)], ids=["zone", "text"])
def test_a_daily_row_is_of_its_own_calendar_day(zone, form):
    days = WEEKDAYS.as_unit("s").asi8
    assert schedule(form(WEEKDAYS.tz_localize(zone))).times.tolist() == days.tolist()


def test_daily_candles_of_utc_stay_on_their_day_when_shown_in_another_zone():
    days = pd.date_range("2023-01-01", periods=365, tz="UTC", unit="s")
    assert schedule(days.tz_convert(NEW_YORK)).times.tolist() == days.asi8.tolist()


@pytest.mark.parametrize(("dates", "extra"), [(HOURS, "00:20"), (WEEKDAYS, "09:00")])
def test_a_row_between_candles_is_found(dates, extra):
    assert schedule(dates.union([pd.Timestamp(f"{dates[0]:%F} {extra}")])).stray == 1
