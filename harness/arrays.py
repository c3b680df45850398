"""Training on arrays, through the product's own loop with no command and no config."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd

import freqai_ppo
from freqai_ppo.config.keys import ImportanceSettings
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.importance.evaluator import Evaluator
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.screening.screener import screen_of
from freqai_ppo.training.trainer import Trainer
from freqai_ppo.walkforward.loop import WalkForward

START = pd.Timestamp("2024-01-01", tz="UTC")
PAIR = "GEN/USDT:USDT"
NAMING = Naming(timeframes=["1h"], periods=range(1, 100))


def hour(candle):
    return (START + pd.Timedelta(hours=candle)).to_pydatetime()


def config_of(**changes):
    """What cannot be exact is sampled, as when a config is read."""
    sampled = changes.get("sizing") or changes.get("reward") == "on_close" or "learner" in changes
    return replace(
        read_settings({}).training, **({"rollouts": "batched"} if sampled else {}) | changes
    )


def spec_for(fee=0.0005, actions=3, levels=0, pair=PAIR):
    return MarketSpec(pair, "1h", "futures", Costs(fee, stoploss=-0.2), actions, levels)


def data_from(features, opens, names=None, width=1, first=0, **spec):
    names = tuple(names or (f"%-f{i}" for i in range(features.shape[1])))
    if width > 1:
        features = np.vstack([np.full((width - 1, len(names)), np.nan), features])
    dates = pd.date_range(hour(first), periods=len(opens), freq="h", unit="s")
    features = np.asarray(features, np.float32)
    return PairData(spec_for(**spec), names, features, dates, Prices.from_opens(opens))


def window_from(data, stop, config, first=0):
    return Panel(data).window(Split(hour(first), hour(stop)), config)


def fit_with(trainer):
    """Return `PPOModel.fit` itself, for a model that has nothing but this trainer."""
    model = SimpleNamespace(trainer=trainer)
    return lambda data: freqai_ppo.PPOModel.fit(model, data, SimpleNamespace(data_dictionary=data))


def loop_of(pool, settings, store=None, hooks=(), **trainer):
    features = Features(settings.rl, NAMING, shared=settings.training.shared)
    return WalkForward(settings, features, Trainer(lambda: pool, **trainer), store, hooks)


def trained(pool, window, previous=None, **trainer):
    loop = loop_of(pool, replace(read_settings({}), training=window.config), **trainer)
    return loop.step(window, previous, fit_with(loop.trainer))[0]


def evaluator_of(agent):
    return Evaluator([NAMING.parse(name, PAIR) for name in agent.features], ImportanceSettings())


def screened(pairs):
    return screen_of(pairs, Features(read_settings({}).rl, Naming()))


def with_importance(agent, window):
    record = evaluator_of(agent).validated(agent, window.validation, window.training.features)
    return replace(agent, record=record)


def ledger_of(agent, data):
    market = replace(data.market(agent.scaling), levels=agent.policy.levels)
    return market.simulate(agent.policy.table(market.inputs))
