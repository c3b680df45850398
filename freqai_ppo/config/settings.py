"""Reading the `freqai` block: the checks before any training, and what its keys come to."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import joblib
from pydantic import ValidationError

from freqai_ppo.config.fields import lookup, mistakes
from freqai_ppo.config.keys import (
    AGENTS,
    LIGHTGBM,
    NO_EFFECT,
    SCRAMBLING,
    WHITELIST,
    Freqai,
    RLConfig,
    Sizing,
    Tuned,
)
from freqai_ppo.config.notes import strangers
from freqai_ppo.errors import UserError
from freqai_ppo.text import printable

NOT_FOR_PPO = ("seed", "policy_kwargs")  # of model_training_parameters, those not passed on as is
BEGINNING = datetime(2009, 1, 1, tzinfo=UTC)  # before any exchange's first candle


@dataclass(frozen=True)
class TrainConfig:
    """Every setting that changes what an agent learns from its rows, or its verdict.

    All of it is in an agent's fingerprint. `keys.py` says what each field means.
    """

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
    test_size: float  # a share of the rows, or from 2 on a number of them
    pca: bool
    continual: bool
    seed: int
    ppo: Mapping[str, Any]  # only the arguments that the user gave
    tuned: Tuned
    sizing: Sizing | None
    voters: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # `categorical_features`, if LightGBM votes

    @property
    def shared(self) -> bool:
        """Whether one agent learns from all pairs."""
        return self.train_on == WHITELIST

    @property
    def levels(self) -> int:
        """The steps from flat to the full stake, or 0 without sizing."""
        return self.sizing.levels if self.sizing else 0

    def trials_at(self, moment: datetime) -> int:
        """Return how many settings tuning has compared on the candles from this moment on."""
        seen = not self.tuned.until or f"{moment:%Y-%m-%d}" < self.tuned.until
        return self.tuned.trials if seen else 1


@dataclass(frozen=True)
class Settings:
    """A checked `freqai` block, with the defaults that depend on other keys worked out."""

    freqai: Freqai
    training: TrainConfig
    cpu_count: int
    notes: tuple[str, ...] = ()  # for the log: where the learner is not the usual one, and why
    written: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the user's block

    @property
    def rl(self) -> RLConfig:
        """The `rl_config` block."""
        return self.freqai.rl_config

    def window_start(self, end: datetime, earliest: datetime = BEGINNING) -> datetime:
        """Return the start of the window that ends here, which is never before `earliest`."""
        days = self.training.history_days or self.freqai.train_period_days
        if isinstance(days, str) or days > (end - earliest).days:
            return earliest
        return end - timedelta(days=days)

    @property
    def retrain_hours(self) -> float:
        """The time between a bot's trainings.

        FreqAI's default is no pause at all. Ours makes the bot do what the backtest did.
        """
        freqai = self.freqai
        if freqai.live_retrain_hours is not None:
            return freqai.live_retrain_hours
        backtest_hours = 24 * freqai.backtest_period_days
        if freqai.expiration_hours:
            return min(backtest_hours, freqai.expiration_hours / 2)
        return backtest_hours

    @property
    def kept_agents(self) -> int:
        """How many agents a bot keeps for each pair. 0 keeps all."""
        keep = self.freqai.purge_old_models
        return Freqai().purge_old_models if keep is True else int(keep)


@dataclass(frozen=True)
class CustomCode:
    """What a user's model brings, where defaults depend on it."""

    env: bool = False  # a MyRLEnv
    timed_reward: bool = False  # a reward that depends on earlier steps


def read_settings(written: Mapping[str, Any], code: CustomCode = CustomCode()) -> Settings:
    """Check the `freqai` block as the user wrote it, and return what it comes to."""
    freqai = _checked(written, code)
    rl = freqai.rl_config
    notes = []

    rollouts = rl.value("rollouts", MyRLEnv=code.env)
    why_sampled = _why_sampled(rl, code)
    if rollouts == "exact" and why_sampled:
        rollouts = "batched"
        notes.append(f'Rollouts are "batched", not "exact", since {why_sampled}.')
    if code.env and "rollouts" not in rl.given():
        notes.append('Rollouts are "subprocess", not "exact", since the model has a MyRLEnv.')

    refit = rl.refit
    if refit is None:
        has_many_rows = rl.train_on == WHITELIST or rl.history_days is not None
        refit = has_many_rows and rollouts == "exact"
        if has_many_rows and not refit:
            notes.append(
                f'There is no refit with "{rollouts}" rollouts, so agents do not learn from the '
                "validation rows."
            )

    training = _train_config(freqai, rollouts, refit)
    cpu_count = rl.cpu_count or joblib.cpu_count()
    return Settings(freqai, training, cpu_count, tuple(notes), deepcopy(dict(written)))


def _checked(written: Mapping[str, Any], code: CustomCode) -> Freqai:
    """Return the block as a model, or raise one error that lists every mistake in it."""
    sentences: list[str] = []
    try:
        freqai = Freqai.model_validate(_in_effect(written))
    except ValidationError as error:
        sentences += dict.fromkeys(mistakes(error, Freqai, written))  # a key can fail many times
    for key in strangers(written):
        if key.misspelt:
            sentences.append(f"{printable(key.path)} is not a setting. Did you mean {key.meant}?")
    sentences += _conflicts(written, code)
    if len(sentences) > 1:
        sentences.insert(0, f"The freqai settings have {len(sentences)} mistakes:")
    if sentences:
        raise UserError("\n  ".join(sentences))
    return freqai


def _train_config(freqai: Freqai, rollouts: str, refit: bool) -> TrainConfig:
    """Gather the settings that training reads from the blocks that hold them."""
    rl = freqai.rl_config
    ppo = freqai.model_training_parameters
    sizing = rl.sizing
    if sizing:
        # Its default depends on use_sde, and a fingerprint must hold the value that is used.
        noise = sizing.value("log_std_init", gaussian_noise=not sizing.use_sde)
        sizing = sizing.model_copy(update={"log_std_init": noise})
    voters = tuple(dict.fromkeys(map(_voter_name, rl.voters)))
    return TrainConfig(
        train_on=rl.train_on,
        history_days=rl.history_days,
        combine=rl.combine,
        refit=refit,
        agents=rl.value("agents", subprocess_rollouts=rollouts == "subprocess"),
        learner=rl.learner,
        rollouts=rollouts,
        reward=rl.reward,
        train_cycles=rl.train_cycles,
        eval_cycles=rl.eval_cycles,
        eval_metrics=rl.value("eval_metrics", sizing=sizing),
        net_arch=rl.net_arch,
        conv_width=freqai.conv_width,
        test_size=freqai.data_split_parameters.test_size,
        pca=freqai.feature_parameters.principal_component_analysis,
        continual=freqai.continual_learning,
        seed=ppo.seed,
        ppo={key: value for key, value in ppo.given().items() if key not in NOT_FOR_PPO},
        tuned=rl.tuned,
        sizing=sizing,
        voters=voters,
        categorical=rl.categorical_features if LIGHTGBM in voters else (),
    )


def _voter_name(entry: str) -> str:
    """Return an entry of `voters`, with LightGBM's name spelt in one way."""
    return LIGHTGBM if entry.lower() == LIGHTGBM else entry


def _why_sampled(rl: RLConfig, code: CustomCode) -> str | None:
    """Return why rollouts cannot be exact, or None if they can."""
    if rl.sizing:
        return "sizing has continuous actions"
    if rl.reward == "on_close":
        return 'reward "on_close" depends on when a trade began'
    if code.timed_reward:
        return "the reward depends on earlier steps"
    if rl.learner == "sb3":
        return 'learner "sb3" is the unmodified PPO'
    return None


def _in_effect(block: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a block without nulls and keys that have no effect.

    A null is how a later config file removes a key.
    """
    return {
        key: _in_effect(value, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in block.items()
        if value is not None and f"{prefix}{key}" not in NO_EFFECT
    }


def _conflicts(written: Mapping[str, Any], code: CustomCode) -> Iterator[str]:
    """Yield a sentence for each value that is valid in itself, but cannot be used here."""
    for path in SCRAMBLING:
        if lookup(written, path):
            yield (
                f"{path} is true. An agent must meet candles in their order, and be judged on "
                "later ones. Set it to false."
            )
    history = lookup(written, "rl_config.history_days")
    period = lookup(written, "train_period_days")
    if type(history) is int and type(period) is int and 0 < history < period:
        yield (
            f"rl_config.history_days is {history}, less than train_period_days ({period}), from "
            "which a window grows. Raise it, or remove it."
        )
    voters = lookup(written, "rl_config.voters")
    if isinstance(voters, list | tuple) and AGENTS in voters:
        yield f'rl_config.voters has "{AGENTS}", who always vote. Take that off the list.'
    rollouts = lookup(written, "rl_config.rollouts")
    if code.env and rollouts in ("exact", "batched"):
        yield (
            f'rl_config.rollouts is "{rollouts}", which cannot run a MyRLEnv. Remove the setting, '
            "or write the reward as a vectorised `reward` function."
        )
    if lookup(written, "rl_config.sizing") is not None:
        clashes = {
            "a MyRLEnv": code.env,
            'rollouts "subprocess"': rollouts == "subprocess",
            'reward "on_close"': lookup(written, "rl_config.reward") == "on_close",
            "rl_config.voters": bool(voters),
        }
        for other, is_used in clashes.items():
            if is_used:
                yield f"rl_config.sizing cannot be used with {other}. Remove one of the two."
    has_pca = lookup(written, "feature_parameters.principal_component_analysis")
    if has_pca and lookup(written, "continual_learning"):
        yield (
            "continual_learning cannot be used with principal_component_analysis, whose "
            "components differ in each window. Turn one of them off."
        )
