"""Digests of all that an agent depends on, so that a stale one is never reused.

A fingerprint is a cache key: when it changes, the agent is trained again, and nothing is lost. It
is the digest of named parts. A record keeps those too, so that the log can say what has changed.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from freqai_ppo.agent.record import Record
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.hashing import digest, digest_by_value
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.storage.formats import stored, write_record

# Raise this when the same rows and settings would give another agent, verdict or fingerprint, as
# with a new field of `TrainConfig`. The log then names the release, and not the user's settings.
LEARNER = 3

# What the log calls each part. These hold for every window of a setup.
_SETUP_PHRASES = {
    "learner": "the release of freqai-ppo",
    "market": "the market",
    "fee": "the fee",
    "slippage": "the slippage",
    "risk": "the leverage, the stop-loss or another exit",
    "seed": "the seed",
    "settings": "the settings",
    "reward": "the reward",
    "features": "the feature list",
    "code": "the model's fit or callbacks",
}
_PHRASES = _SETUP_PHRASES | {
    "candles": "the candles",
    "values": "the feature values",
    "previous": "the agent before",
}
_OF_A_PAIR = ("market", "features", "risk")  # these differ between the agents of one setup
_ANY_VALUE: TypeAdapter[Any] = TypeAdapter(Any)


def stored_settings(config: TrainConfig) -> dict[str, Any]:
    """Return every training setting as a JSON value, as a record holds them.

    With no voters there is no word of them, so that such agents and studies keep their names.
    """
    settings = _ANY_VALUE.dump_python(config, mode="json", warnings=False)
    if not config.voters:
        del settings["voters"], settings["categorical"]
    return settings


def setup_parts(
    specs: list[MarketSpec], names: tuple, config: TrainConfig, reward: RewardSpec, code: str
) -> dict[str, str]:
    """Return the parts of a fingerprint that hold for every window.

    `names` are the features. `code` is a digest of the user's `fit` and callbacks, or "".
    """
    settings = stored_settings(config)
    seed = settings.pop("seed")
    costs = [spec.costs for spec in specs]
    markets = [(spec.pair, spec.timeframe, spec.trading_mode, spec.actions) for spec in specs]
    return {
        "learner": digest(LEARNER),
        "market": digest(*markets),
        "fee": digest(*(each.fee for each in costs)),
        "slippage": digest(*(each.slippage for each in costs)),
        "risk": digest(*map(_risk, costs)),
        "seed": digest(seed),
        "settings": digest_by_value(settings),
        "reward": digest((reward.source, reward.columns)),
        "features": digest(names),
        "code": code,
    }


def _risk(costs: Costs) -> tuple:
    """Return what can force a trade out, as JSON values."""
    limits = (costs.stoploss, costs.leverage, costs.liquidation)
    return (*limits, stored(costs)["exits"]) if costs.exits else limits


def window_parts(
    window: Window, reward: RewardSpec, code: str, before: str | None
) -> dict[str, str]:
    """Return all parts of the fingerprint of a window's agent.

    `before` is the fingerprint of the agent that this window's members go on from, if any.
    """
    rows = [*window.training, *window.validation]
    candles = [array for data in rows for array in (data.dates.asi8, *data.prices.arrays)]
    values = [array for data in rows for array in (data.features, *data.columns.values())]
    specs = [data.spec for data in window.whole]
    return setup_parts(specs, rows[0].names, window.config, reward, code) | {
        "candles": digest(*candles),
        "values": digest(*values),
        "previous": digest(before),
    }


def differing(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return the names of those parts of `new` that `old` has otherwise."""
    return [name for name, part in new.items() if old.get(name) != part]


def phrases(names: Sequence[str]) -> list[str]:
    """Return what the log calls these differing parts.

    Across releases it names only the release. Another release can have other defaults, and digest
    the same code in another way, so a further difference need not be the user's doing.
    """
    if "learner" in names:
        return [_PHRASES["learner"]]
    return [_PHRASES[name] for name in names]


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Say what differs, as in "the fee and the seed". `new` may hold only the setup's parts."""
    return " and ".join(phrases(differing(old, new)))


def setup_changes(backtest: Record, bot: Record) -> str:
    """Say what differs between a backtest's setup and a bot's. A release alone is no difference."""
    names = differing(backtest.fingerprint_parts, bot.fingerprint_parts)
    names = [name for name in names if name in _SETUP_PHRASES]
    if backtest.owner != bot.owner and not bot.pairs:
        names = [name for name in names if name not in _OF_A_PAIR]
    return "" if names == ["learner"] else " and ".join(phrases(names))


def is_same_training(old: Record, new: Record) -> bool:
    """Say whether two agents learnt from the same rows with the same setup, in any releases."""
    ignored = {"learner"}
    # The agent that it went on from is named by a fingerprint, which differs between releases.
    if all(record.fingerprint_parts.get("previous") != digest(None) for record in (old, new)):
        ignored.add("previous")
    return ignored.issuperset(differing(old.fingerprint_parts, new.fingerprint_parts))


def traded_key(record: Record, method: str, panel: Panel, start: datetime, until: datetime) -> str:
    """Return a digest of all that an agent's paper trades from `start` to `until` depend on.

    The panel holds just their rows. `method` is the digest of the importance's settings.
    """
    agent = write_record(record)

    def key_of(data: PairData) -> str:
        terms = (agent, method, stored(data.spec.costs), data.before(start), str(until))
        return digest(terms, data.dates.asi8, data.features, *data.prices.arrays)

    return digest(*map(key_of, panel))
