"""Small markets, windows and networks for the tests of the core."""

from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pandas as pd

from freqai_ppo.agent.mlp import MlpPolicy
from freqai_ppo.config.settings import ImportanceSettings
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.window import MarketSpec, PairData, make_window
from freqai_ppo.importance.evaluator import Evaluator
from freqai_ppo.market.candles import Inputs, Market
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.training.trainer import choose_best, start_run

START = datetime(2024, 1, 1, tzinfo=UTC)


def random_market(
    seed,
    candles=300,
    columns=4,
    width=1,
    actions=3,
    holes=0.0,
    volatility=0.01,
    funding=0.0,
    levels=0,
    **costs,
):
    rng = np.random.default_rng(seed)
    complete = rng.random(candles + width - 1) >= holes
    values = rng.standard_normal((len(complete), columns)) * complete[:, None]
    opens = 100 * np.exp((volatility * rng.standard_normal(candles)).cumsum())
    wicks = np.exp(volatility * np.abs(rng.standard_normal((2, candles))))
    plain = Prices.from_opens(opens)
    paid = (
        funding
        * opens[:, None]
        * rng.standard_normal((candles, 2))
        * (rng.random((candles, 2)) < 0.2)
    )
    prices = Prices(opens, plain.highs * wicks[0], plain.lows / wicks[1], paid)
    inputs = Inputs(values.astype(np.float32), complete, width)
    return Market(
        inputs, prices, Costs(0.001, **costs), actions, {"atr": rng.random(candles)}, levels
    )


def random_policy(seed, market, units=(16, 8)):
    rng = np.random.default_rng(seed)
    sizes = [market.observation_size, *units, market.actions]
    shapes = pairwise(sizes)
    return MlpPolicy(
        tuple(rng.standard_normal(shape).astype(np.float32) for shape in shapes),
        tuple(rng.standard_normal(size).astype(np.float32) for size in sizes[1:]),
    )


def rows_from(features, opens, width=1):
    names = tuple(f"%-f{i}" for i in range(features.shape[1]))
    padded = np.vstack([np.full((width - 1, len(names)), np.nan), features]).astype(np.float32)
    return PairData(
        names,
        padded,
        pd.date_range(START, periods=len(opens), freq="h", unit="s"),
        Prices.from_opens(opens),
    )


def window_from(rows, candles, learning, fee=0.0005, actions=3):
    spec = MarketSpec("GEN/USDT:USDT", "1h", "futures", Costs(fee), actions, learning.levels)
    return make_window(rows, START, START + pd.Timedelta(hours=candles), spec, learning)


def trained(pool, window, learning, **options):
    run = start_run(pool, window, learning, **options)
    return choose_best(run, run.outcomes())


def evaluator_of(agent, **settings):
    columns = [Naming().parse(name, agent.record.pair) for name in agent.features]
    return Evaluator(columns, ImportanceSettings(**settings))
