"""Small markets and policies for the tests of the core."""

from itertools import pairwise

import numpy as np

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.market.candles import Inputs, Market, Markets
from freqai_ppo.market.prices import Costs, Prices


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


def panel_of(market):
    return Markets((market,))
