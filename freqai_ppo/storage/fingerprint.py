"""Digests of all that an agent depends on, so that a stale one is never reused."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.data.window import MarketSpec, Window
from freqai_ppo.training.reward_spec import RewardSpec

# Raise this when the same rows and settings would give another agent or verdict.
LEARNER = 1


def setup_parts(
    spec: MarketSpec, names: tuple[str, ...], learning: TrainConfig, shaping: RewardSpec
) -> dict[str, str]:
    """What holds for every window, under the names that the log gives it."""
    settings, costs = asdict(learning), spec.costs
    parts = {
        "the learner": LEARNER,
        "the market": (spec.pair, spec.timeframe, spec.trading_mode, spec.actions),
        "the fee": costs.fee,
        "the slippage": costs.slippage,
        "the stop-loss or the leverage": (costs.stoploss, costs.leverage, costs.liquidation),
        "the seed": settings.pop("seed"),
        "the settings": settings,
        "the reward": (shaping.source, shaping.columns),
        "the feature list": names,
    }
    return {name: digest(value) for name, value in parts.items()}


def window_parts(
    window: Window, learning: TrainConfig, shaping: RewardSpec, before: str | None
) -> dict[str, str]:
    """`before` is the fingerprint of the agent that this window's go on from."""
    both = (window.training, window.validation)
    return setup_parts(window.spec, window.training.names, learning, shaping) | {
        "the candles": digest(*(a for r in both for a in (r.dates.asi8, *r.prices.arrays))),
        "the feature values": digest(*(a for r in both for a in (r.features, *r.columns.values()))),
        "the agent before": digest(before),
    }


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return " and ".join(name for name in new if old.get(name) != new[name])


def digest(*values: object) -> str:
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hashed.update(np.ascontiguousarray(value).ravel().data)
        else:
            hashed.update(json.dumps(value, sort_keys=True).encode())
    return hashed.hexdigest()[:16]


def seed_for(window: Window, learning: TrainConfig, purpose: str | int) -> int:
    """A seed that depends on neither the order of pairs nor the number of cores."""
    return int(digest(learning.seed, window.spec.pair, window.end.timestamp(), purpose)[:7], 16)
