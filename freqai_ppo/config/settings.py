"""Reading the `freqai` block: the checks before any training, and what its keys come to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import joblib
from pydantic import ValidationError

from freqai_ppo.config.fields import lookup, mistakes
from freqai_ppo.config.keys import NO_EFFECT, SCRAMBLING, WHITELIST, Freqai, RLConfig, Sizing, Tuned
from freqai_ppo.config.limits import excesses
from freqai_ppo.config.notes import strangers
from freqai_ppo.errors import UserError
from freqai_ppo.text import printable

_NOISE = ("use_sde", "sde_sample_freq")  # SB3's own keys for gSDE, which belong to sizing here
NOT_FOR_PPO = ("seed", "verbose", "device", "policy_kwargs", *_NOISE)
_MAY_BE_NULL = ("clip_range_vf", "target_kl")  # and are then part of a fingerprint
BEGINNING = datetime(2009, 1, 1, tzinfo=UTC)  # before any exchange's first candle


@dataclass(frozen=True)
class TrainConfig:
    """Every setting that changes what an agent learns from its rows, or its verdict."""

    train_on: str
    history_days: int | str | None
    agents: int
    combine: str
    refit: bool
    learner: str
    rollouts: str
    reward: str
    train_cycles: int | None  # None fits the rows
    eval_cycles: float | None
    eval_metrics: tuple[str, ...]
    net_arch: tuple[int, ...]
    conv_width: int
    test_size: float
    pca: bool
    continual: bool
    seed: int
    ppo: Mapping[str, Any]  # only the arguments that the user gave
    tuned: Tuned
    sizing: Sizing | None

    @property
    def shared(self) -> bool:
        return self.train_on == WHITELIST

    @property
    def levels(self) -> int:
        return self.sizing.levels if self.sizing else 0

    def trials_at(self, moment: datetime) -> int:
        """How many settings tuning has compared on the candles from this moment on."""
        seen = not self.tuned.until or f"{moment:%Y-%m-%d}" < self.tuned.until
        return self.tuned.trials if seen else 1


@dataclass(frozen=True)
class Settings:
    freqai: Freqai
    training: TrainConfig
    cpu_count: int
    notes: tuple[str, ...] = ()  # for the log
    device: str = "cpu"  # "auto" only where a GPU could do the training

    @property
    def rl(self) -> RLConfig:
        return self.freqai.rl_config

    def window_start(self, end: datetime, earliest: datetime = BEGINNING) -> datetime:
        """Return the start of the window that ends here, which is never before `earliest`."""
        days = self.training.history_days or self.freqai.train_period_days
        if isinstance(days, str) or days > (end - earliest).days:
            return earliest
        return end - timedelta(days=days)

    @property
    def retrain_hours(self) -> float:
        """FreqAI's default is no pause at all. This one makes the bot do what the backtest did."""
        given, usual = self.freqai.live_retrain_hours, 24 * self.freqai.backtest_period_days
        return min(usual, self.freqai.expiration_hours / 2 or usual) if given is None else given

    @property
    def kept_agents(self) -> int:
        keep = self.freqai.purge_old_models
        return Freqai().purge_old_models if keep is True else int(keep)


@dataclass(frozen=True)
class OwnCode:
    """What a user's model brings, where defaults depend on it."""

    env: bool = False
    timed_reward: bool = False  # one that depends on earlier steps
    callbacks: bool = False


def read_settings(written: Mapping[str, Any], own: OwnCode = OwnCode()) -> Settings:
    """Check the `freqai` block as the user wrote it, and list every mistake at once."""
    found = [
        *(
            f"{printable(key.path)} is not a setting. Did you mean {key.meant}?"
            for key in strangers(written)
            if key.misspelt
        ),
        *excesses(written),
        *_conflicts(written, own.env),
    ]
    try:
        freqai = Freqai.model_validate(_in_effect(written))
    except ValidationError as error:
        found[:0] = dict.fromkeys(mistakes(error, Freqai, written))
    if found:
        heading = [f"The freqai settings have {len(found)} mistakes:"] * (len(found) > 1)
        raise UserError("\n  ".join([*heading, *found]))

    rl, ppo = freqai.rl_config, freqai.model_training_parameters.given()
    rollouts = rl.value("rollouts", MyRLEnv=own.env)
    notes = []
    if rollouts == "exact" and (reason := _must_sample(rl, own)):
        rollouts = "batched"
        notes.append(f'Rollouts are "batched", not "exact", since {reason}.')
    long = rl.train_on == WHITELIST or rl.history_days is not None
    if long and rollouts != "exact" and "refit" not in rl.given():
        notes.append(
            f'There is no refit with "{rollouts}" rollouts, so agents do not learn from the '
            "validation rows."
        )
    noise = {key: ppo[key] for key in _NOISE if key in ppo}
    training = TrainConfig(
        train_on=rl.train_on,
        history_days=rl.history_days,
        combine=rl.combine,
        refit=rl.given().get("refit", long and rollouts == "exact"),
        agents=rl.value("agents", subprocess_rollouts=rollouts == "subprocess"),
        learner=rl.learner,
        rollouts=rollouts,
        reward=rl.reward,
        train_cycles=rl.train_cycles,
        eval_cycles=rl.eval_cycles,
        eval_metrics=rl.value("eval_metrics", sizing=rl.sizing),
        net_arch=rl.net_arch,
        conv_width=freqai.conv_width,
        test_size=freqai.data_split_parameters.test_size,
        pca=freqai.feature_parameters.principal_component_analysis,
        continual=freqai.continual_learning,
        seed=freqai.model_training_parameters.seed or 0,
        ppo={key: value for key, value in ppo.items() if key not in NOT_FOR_PPO},
        tuned=rl.tuned,
        sizing=rl.sizing and Sizing(**noise | rl.sizing.given()),
    )
    device = _device(ppo.get("device", "cpu"), rollouts, rl, own)
    return Settings(freqai, training, rl.cpu_count or joblib.cpu_count(), tuple(notes), device)


def _device(wanted: str, rollouts: str, rl: RLConfig, own: OwnCode) -> str:
    sampled = _must_sample(rl, own) or f'rl_config.rollouts is "{rollouts}"'
    obstacles = {
        f"it takes only exact rollouts, and {sampled}": rollouts != "exact",
        "the model has callbacks, which it cannot call at every step": own.callbacks,
        "rl_config.ray_address sends the training to a cluster": rl.ray_address,
    }
    obstacle = next((text for text, holds in obstacles.items() if holds), None)
    if obstacle and wanted == "cuda":
        raise UserError(
            f'model_training_parameters.device is "cuda", but {obstacle}. Set it to "cpu".'
        )
    return "cpu" if obstacle else wanted


def _must_sample(rl: RLConfig, own: OwnCode) -> str | None:
    reasons = {
        "sizing has continuous actions": rl.sizing,
        'reward "on_close" depends on when a trade began': rl.reward == "on_close",
        "the reward depends on earlier steps": own.timed_reward,
        'learner "sb3" is the unmodified PPO': rl.learner == "sb3",
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _in_effect(block: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Without the keys that have no effect. A null is how a later config file removes a key."""
    return {
        key: _in_effect(value, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in block.items()
        if f"{prefix}{key}" not in NO_EFFECT and (value is not None or key in _MAY_BE_NULL)
    }


def _conflicts(written: Mapping[str, Any], own_env: bool) -> Iterator[str]:
    def at(path: str) -> Any:
        return lookup(written, path)

    for path in filter(at, SCRAMBLING):
        yield (
            f"{path} is true. An agent must meet candles in their order, and be judged on later "
            "ones. Set it to false."
        )
    history, least = at("rl_config.history_days"), at("train_period_days")
    if type(history) is int and type(least) is int and 0 < history < least:
        yield (
            f"rl_config.history_days is {history}, less than train_period_days ({least}), from "
            "which a window grows. Raise it, or remove it."
        )
    if own_env and (rollouts := at("rl_config.rollouts")) in ("exact", "batched"):
        yield (
            f'rl_config.rollouts is "{rollouts}", which cannot run a MyRLEnv. Remove the setting, '
            "or write the reward as a vectorised `reward` function."
        )
    if at("rl_config.sizing") is not None:
        for other, used in (
            ("a MyRLEnv", own_env),
            ('rollouts "subprocess"', at("rl_config.rollouts") == "subprocess"),
            ('reward "on_close"', at("rl_config.reward") == "on_close"),
        ):
            if used:
                yield f"rl_config.sizing cannot be used with {other}. Remove one of the two."
    elif at("model_training_parameters.use_sde") is True:
        yield (
            "model_training_parameters.use_sde is true, but gSDE needs continuous actions, and "
            'this agent has three. Remove it, or add "sizing": {} to rl_config.'
        )
    if at("continual_learning") and at("feature_parameters.principal_component_analysis"):
        yield (
            "continual_learning cannot be used with principal_component_analysis, whose "
            "components differ in each window. Turn one of them off."
        )
