"""Running the bot in a user's folder, and reading what it left."""

import json
import re
import sqlite3
from contextlib import closing

import pandas as pd

from harness.user_dir import BTC, STRATEGY

START = pd.Timestamp("2024-03-10", tz="UTC")
HOUR = pd.Timedelta(hours=1)
STOPPED = 130  # freqtrade's status after Ctrl-C or SIGTERM
DAILY = {"freqai": {"live_retrain_hours": 24}}
# An agent that is long exactly while this feature is 1: from 06:00 to 18:00, by the candle's date.
BY_DAY = STRATEGY.replace(
    "# more features",
    'dataframe["%%-day"] = dataframe["date"].dt.hour.between(6, 17)\n        # more features',
)
DAY_TRADER = """
    reward_columns = ["%%-day"]

    def reward(step):
        return -1.0 * (step.position != step.columns["%%-day"])
"""
CONTRARIAN = """
    reward_columns = ["%%-momentum"]

    def reward(step):
        return -step.position * step.columns["%%-momentum"]
"""


def launch_bot(user, hours, *, commands=None, module="harness.driver", **options):
    """`hours` are those after START at which the bot finds a new candle, and may get commands."""
    plan = {"end": "stop", "patient": True, "extremes": False, "usage": False, "die": None}
    plan |= {
        "candles": [_time(hour) for hour in hours],
        "commands": {_time(hour): orders for hour, orders in (commands or {}).items()},
        "datadir": str(user.datadir),
        **options,
    }
    (user.folder / "plan.json").write_text(json.dumps(plan))
    user.launch(module, "plan.json")


def _time(hour):
    return round(START.timestamp() + 3600 * hour)


def hour_of(day):
    return (pd.Timestamp(day, tz="UTC") - START) // HOUR


def meter_reports(log):
    return [json.loads(line) for line in re.findall(r"Candle (\{.*\})", log)]


def run_bot(user, hours, status=STOPPED, **plan):
    # If its usage is noted, its workers must start as a user's do.
    launch_bot(user, hours, spares=not plan.get("usage"), **plan)
    return user.wait(status)


def bot_trades(user):
    with closing(sqlite3.connect(user.folder / "trades.sqlite")) as database:
        trades = pd.read_sql("select * from trades order by open_date, pair", database)
    for column in ("open_date", "close_date"):
        trades[column] = pd.to_datetime(trades[column], utc=True).dt.floor("h")
    return trades.astype({"is_short": bool, "is_open": bool})


def hours_of(trades):
    """When each opened and closed, in hours after START."""
    spans = trades[["open_date", "close_date"]].itertuples(index=False)
    return [
        tuple(None if pd.isna(d) else round((d - START) / HOUR) for d in span) for span in spans
    ]


def stored_predictions(user, pair=BTC):
    return pd.read_pickle(user.kept / "historic_predictions.pkl")[pair]
