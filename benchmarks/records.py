"""Track records from whole walk-forwards, on markets whose truth is known."""

import tempfile
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import CANDLES, require_candles
from benchmarks.nothing import price_features
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.importance.pooled import MANY_PERIODS
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.storage.store import Store
from freqai_ppo.walkforward.paper import paper_traded
from harness.arrays import evaluator_of, fit_with, loop_of
from harness.faint import FEE, faint_market

YEAR = timedelta(days=365)
YEARS = 5  # of a record
SHARED = {"train_on": "whitelist", "history_days": "all"}
LIGHT = {"agents": 1, "refit": False, "history_days": 365, "train_cycles": 10}
COINS = ("ADA", "BTC", "ETH", "LTC", "XRP")


def record_of(pool, panel, known, rl_config, folder=None, agents=YEARS):
    """After `known` years, each period's agent. Without a `folder` for them, with importance."""
    settings = read_settings({"rl_config": rl_config})
    loop = loop_of(pool, settings, folder and Store(folder, bot=False))
    first = panel.pairs[0].dates[0].to_pydatetime()
    period = YEAR * YEARS / agents
    ends = [first + YEAR * known + period * number for number in range(agents)]
    splits = [Split(settings.window_start(end), end, end + period) for end in ends]
    windows = []
    for part in [panel] if settings.training.shared else map(Panel, panel):
        with closing(
            loop.walk([(part, split) for split in splits], fit_with(loop.trainer))
        ) as walk:
            for agent, _, split in walk:
                if folder:
                    windows += paper_traded(agent, part, split)
                else:
                    windows += evaluator_of(agent).traded(agent, part, split.end, split.until)
    return windows


def turning(pool, seed, factor, folder):
    """The faint market, whose drift is multiplied by `factor` after three years of record."""
    market = faint_market(seed, years=(3, YEARS), turn=(6, factor))
    return record_of(pool, market.panel, 3, SHARED, folder)


def generated(seed, pairs):
    return faint_market(seed, sharpe=0, pairs=pairs, years=(1, YEARS)).panel


def tossed(seed, pairs):
    """Real returns, with one random sign for each date, and features made from the prices."""
    real = _real_returns().iloc[:, :pairs]
    signs = np.random.default_rng(seed).choice([-1, 1], (len(real), 1))
    panel = []
    for coin, closes in (100 * (1 + real * signs).cumprod()).items():
        features = price_features(closes)[200:]
        spec = MarketSpec(f"{coin}/USDT:USDT", "4h", "futures", Costs(FEE, stoploss=-0.2), 3)
        values = features.to_numpy(np.float32)
        opens = closes.shift()[200:].to_numpy()
        dates = features.index.as_unit("s")
        panel.append(PairData(spec, tuple(features), values, dates, Prices.from_opens(opens)))
    return Panel(*panel, shared=True)


@cache
def _real_returns():
    require_candles()
    files = {coin: pd.read_feather(CANDLES / f"{coin}_USDT-4h.feather") for coin in COINS}
    closes = pd.DataFrame({coin: file.set_index("date")["close"] for coin, file in files.items()})
    return closes.asfreq("4h").ffill().pct_change().dropna()


# Markets with nothing to find: how each is made, its pairs, settings and windows, and their number.
# From MANY_PERIODS windows on, pooled importance takes its error from their spread.
NOTHING = {
    "12 generated pairs, the example's agents": (generated, 12, SHARED, YEARS, 20),
    "5 generated pairs, one light agent": (generated, 5, SHARED | LIGHT, YEARS, 50),
    "5 real pairs, random signs, one light agent": (tossed, 5, SHARED | LIGHT, YEARS, 50),
    "4 real pairs, random signs, a light agent each": (tossed, 4, LIGHT, YEARS, 30),
    "5 real pairs, random signs, 8 windows": (tossed, 5, SHARED | LIGHT, MANY_PERIODS, 50),
}


def nothing(pool, name, seed):
    make, pairs, rl_config, agents, _ = NOTHING[name]
    return record_of(pool, make(seed, pairs), 1, rl_config, agents=agents)


def nothing_with_voters(pool, make, seed):
    """Five pairs, with LightGBM and a rule: the sign of the last 120 candles' return."""

    def with_rule(data):
        trend = np.sign(pd.Series(data.prices.opens).diff(120)).to_numpy(np.float32)
        features = np.column_stack([data.features, trend])
        return replace(data, names=(*data.names, "%-rule"), features=features)

    rl_config = SHARED | LIGHT | {"voters": ["%-rule", "lightgbm"]}
    with tempfile.TemporaryDirectory() as folder:
        return record_of(pool, make(seed, 5).each(with_rule), 1, rl_config, Path(folder))
