"""A wallet's return in each month."""

import calendar
from datetime import datetime

import numpy as np
import pandas as pd

from freqai_ppo.evaluation.wallet import Account
from freqai_ppo.text import Rows


def month_rows(account: Account, until: datetime) -> Rows:
    """Years stand side by side, which a phone has room for. A flat month has a dash."""
    # A gain is dated by the open that settles it, and was made in the candle before.
    dates = pd.to_datetime(np.minimum(account.gains.index, int(until.timestamp())) - 1, unit="s")[
        1:
    ]
    gains, before = account.gains.iloc[1:], (account.worth - account.gains).iloc[1:]

    def returns(by: list[pd.Index]) -> dict:
        return (gains.groupby(by).sum() / before.groupby(by).first()).to_dict()

    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:+.1%}" if value else "-"

    months, years = returns([dates.year, dates.month]), returns([dates.year])
    return [
        ("month", *map(str, years)),
        *(
            (calendar.month_abbr[month], *(cell(months.get((year, month))) for year in years))
            for month in sorted(set(dates.month))
        ),
        ("year", *map(cell, years.values())),
    ]
