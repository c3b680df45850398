"""Digests of all that an agent depends on, so that a stale one is never reused.

Every name and value here is part of a stored format: change one, and every stored agent retrains.
So a new setting goes in `_LATER_SETTINGS`, and counts only where it differs from what held before.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from freqai_ppo.agent.record import Record
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Fold, Panel, Window
from freqai_ppo.hashing import digest
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.storage.formats import stored, write_record

# Raise this when the same rows and settings would give another agent or verdict.
LEARNER = 1
_LATER_SETTINGS = {
    "learner": "numpy",
    "train_on": "pair",
    "history_days": None,
    "combine": "best",
    "refit": False,
}
_OF_A_WINDOW = ("the candles", "the feature values", "the agent before")


def stored_settings(config: TrainConfig) -> dict[str, Any]:
    sizing, later = config.sizing, {key: getattr(config, key) for key in _LATER_SETTINGS}
    return {
        "agents": config.agents,
        "rollouts": config.rollouts,
        "reward": config.reward,
        "train_cycles": config.train_cycles,
        "eval_cycles": config.eval_cycles,
        "eval_metrics": list(config.eval_metrics),
        "net_arch": list(config.net_arch),
        "conv_width": config.conv_width,
        "test_size": config.test_size,
        "pca": config.pca,
        "continual": config.continual,
        "seed": config.seed,
        "ppo": dict(config.ppo),
        "tuned": {"trials": config.tuned.trials, "until": config.tuned.until or "9999-01-01"},
        "sizing": sizing
        and {
            "levels": sizing.levels,
            "risk_aversion": sizing.risk_aversion,
            "use_sde": sizing.use_sde,
            "log_std_init": sizing.given().get("log_std_init"),
            "full_std": sizing.full_std,
            "sde_sample_freq": sizing.sde_sample_freq,
            "learn_noise": sizing.learn_noise,
        },
    } | {key: value for key, value in later.items() if value != _LATER_SETTINGS[key]}


def setup_parts(
    specs: list[MarketSpec], names: tuple, config: TrainConfig, reward: RewardSpec, code: str
) -> dict[str, str]:
    """What holds for every window. `code` is a digest of a model's own `fit` and callbacks."""
    settings, costs = stored_settings(config), [spec.costs for spec in specs]
    risks = [(c.stoploss, c.leverage, c.liquidation) for c in costs]
    return {
        "the learner": digest(LEARNER),
        "the market": digest(*((s.pair, s.timeframe, s.trading_mode, s.actions) for s in specs)),
        "the fee": digest(*(c.fee for c in costs)),
        "the slippage": digest(*(c.slippage for c in costs)),
        "the stop-loss or the leverage": digest(*risks),
        "the seed": digest(settings.pop("seed")),
        "the settings": digest(settings),
        "the reward": digest((reward.source, reward.columns)),
        "the feature list": digest(names),
    } | ({"the model's fit or callbacks": code} if code else {})


def window_parts(
    window: Window, reward: RewardSpec, code: str, before: str | None
) -> dict[str, str]:
    """`before` is the fingerprint of the agent that this window's members go on from."""
    both = (*window.training, *window.validation)
    specs = [data.spec for data in window.whole]
    digests = (
        digest(*(array for data in both for array in (data.dates.asi8, *data.prices.arrays))),
        digest(*(array for data in both for array in (data.features, *data.columns.values()))),
        digest(before),
    )
    parts = setup_parts(specs, both[0].names, window.config, reward, code)
    return parts | dict(zip(_OF_A_WINDOW, digests, strict=True))


def of_setup(parts: Mapping[str, str]) -> dict[str, str]:
    return {name: part for name, part in parts.items() if name not in _OF_A_WINDOW}


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """The parts that differ, as the log names them. `new` may be the setup's alone."""
    names = {**new, **of_setup(old)}
    return " and ".join(name for name in names if old.get(name) != new.get(name))


def traded_key(record: Record, method: str, panel: Panel, start: datetime, until: datetime) -> str:
    """Of all that a traded window depends on, given just its rows. `method` is the importance's."""

    def key(data: PairData) -> str:
        costs, first = stored(data.spec.costs), data.before(start)
        about = (text, method, costs, first, str(until))
        return digest(about, data.dates.asi8, data.features, *data.prices.arrays)

    text = write_record(record)
    return digest(*map(key, panel)) if panel.shared else key(panel.pairs[0])


def study_key(folds: Sequence[Fold], config: TrainConfig, source: str) -> str:
    def market(spec: MarketSpec) -> dict[str, Any]:
        names = {"pair": spec.pair, "timeframe": spec.timeframe, "trading_mode": spec.trading_mode}
        return names | {"costs": stored(spec.costs), "actions": spec.actions, "levels": spec.levels}

    pairs = {data.spec.pair: data for panel, _ in folds for data in panel}.values()
    return digest(
        (LEARNER, stored_settings(config), source),
        [(market(d.spec), str(s.start), str(s.until)) for panel, s in folds for d in panel],
        *(array for data in pairs for array in (data.features, *data.prices.arrays)),
    )
