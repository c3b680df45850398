"""The settings under `freqai`: their defaults, and the checks that run before any training."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import joblib

from freqai_ppo import rules
from freqai_ppo.errors import UserError
from freqai_ppo.rules import check, check_block, list_of, one_of, optional, whole

TRADE_WHEN = ("always", "promising", "edge")  # the index is the least verdict that trades


@dataclass(frozen=True)
class Learning:
    """Every setting that changes what an agent learns from its rows."""

    agents: int = 4  # trained for each window; the best one trades
    rollouts: str = "batched"
    reward: str = "per_candle"
    train_cycles: int | None = None  # passes over the training rows; None fits the rows
    eval_cycles: float | None = None  # passes between evaluations
    eval_metrics: tuple[str, ...] = ("log_return",)
    net_arch: tuple[int, ...] = (32, 32)
    conv_width: int = 1
    test_size: float = 0.25  # the validation rows: a share, or a count
    pca: bool = False
    seed: int = 0
    ppo: Mapping[str, Any] = field(default_factory=dict)  # the user's arguments for PPO


@dataclass(frozen=True)
class ImportanceSettings:
    repeats: int = 5  # perturbations of each feature
    top: int = 10  # lines in the log's table


@dataclass(frozen=True)
class Settings:
    learning: Learning
    importance: ImportanceSettings
    cpu_count: int
    trade_when: str = "promising"
    progress_bar: bool = True
    drop_ohlc_from_features: bool = False


_RL_CONFIG = {
    "agents": whole(1),
    "cpu_count": whole(1),
    "rollouts": one_of("batched", "subprocess"),
    "reward": one_of("per_candle", "on_close"),
    "train_cycles": whole(1),
    "eval_cycles": rules.POSITIVE,
    "eval_metrics": list_of(one_of("log_return", "sharpe", "drawdown")),
    "net_arch": list_of(whole(1)),
    "trade_when": one_of(*TRADE_WHEN),
    "importance": rules.BLOCK,
    "progress_bar": rules.FLAG,
    "drop_ohlc_from_features": rules.FLAG,
    "model_type": one_of("PPO"),
    "policy_type": one_of("MlpPolicy"),
}
_IMPORTANCE = {"repeats": whole(1), "top": whole(1)}
_PPO = {
    "seed": optional(whole(0)),
    "learning_rate": rules.POSITIVE,
    "n_steps": whole(1),
    "batch_size": whole(2),
    "n_epochs": whole(1),
    "gamma": rules.SHARE,
    "gae_lambda": rules.SHARE,
    "clip_range": rules.POSITIVE,
    "clip_range_vf": optional(rules.POSITIVE),
    "normalize_advantage": rules.FLAG,
    "ent_coef": rules.NOT_NEGATIVE,
    "vf_coef": rules.NOT_NEGATIVE,
    "max_grad_norm": rules.POSITIVE,
    "target_kl": optional(rules.POSITIVE),
    "stats_window_size": whole(1),
    "verbose": whole(0),
    "device": one_of("cpu", "auto"),
    "use_sde": rules.Rule("false, since gSDE needs continuous actions", lambda v: v is False),
    "policy_kwargs": rules.Rule("left out: set the network in rl_config.net_arch", lambda v: not v),
}
_TEST_SIZE = rules.number(
    "a share above 0 and below 1, such as 0.25, or a number of candles: "
    "those rows choose and judge the agent",
    lambda v: 0 < v < 1 or (type(v) is int and v > 1),
)

# Keys of the stock learner that change nothing here, and why.
_NO_EFFECT = {
    "rl_config": {
        "model_reward_parameters": "the reward is log return after fees",
        "max_trade_duration_candles": "the agent decides how long to hold",
        "max_training_drawdown_pct": "windows are scored whole",
        "add_state_info": "the agent always sees its position, and no other state",
        "randomize_starting_position": "episodes always start all over the window",
    },
    "feature_parameters": {
        "buffer_train_data_candles": "there are no labels that look ahead",
        "weight_factor": "every training row weighs the same",
        "noise_standard_deviation": "inputs are shrunk instead",
        "plot_feature_importances": "importance is in the log and the records",
    },
    "": {
        "continual_learning": "each window trains afresh",
        "fit_live_predictions_candles": "actions have no mean or spread",
    },
}


def read_settings(freqai: Mapping[str, Any]) -> Settings:
    """Check the `freqai` block as the user wrote it, without freqtrade's own defaults."""
    known = _RL_CONFIG | dict.fromkeys(_NO_EFFECT["rl_config"], rules.ANYTHING)
    given = check_block("rl_config", freqai.get("rl_config", {}), known)
    given = {key: tuple(v) if isinstance(v, list) else v for key, v in given.items()}
    importance = check_block("rl_config.importance", given.pop("importance", {}), _IMPORTANCE)
    if given.get("rollouts") == "subprocess":
        given.setdefault("agents", 1)
    given.setdefault("cpu_count", joblib.cpu_count())

    ppo = check_block(
        "model_training_parameters", freqai.get("model_training_parameters", {}), _PPO
    )
    for harmless in ("verbose", "device", "use_sde", "policy_kwargs"):
        ppo.pop(harmless, None)
    features = freqai.get("feature_parameters", {})
    _refuse_scrambled_time(features)
    test_size = freqai.get("data_split_parameters", {}).get("test_size", Learning.test_size)
    learning = Learning(
        conv_width=check("conv_width", freqai.get("conv_width", 1), whole(1)),
        test_size=check("data_split_parameters.test_size", test_size, _TEST_SIZE),
        pca=bool(features.get("principal_component_analysis")),
        seed=ppo.pop("seed", None) or 0,
        ppo=ppo,
        **_fields_of(Learning, given),
    )
    return Settings(learning, ImportanceSettings(**importance), **_fields_of(Settings, given))


def notes_on_unused(freqai: Mapping[str, Any]) -> list[str]:
    return [
        f"{f'{block}.{key}'.lstrip('.')} has no effect: {reason}."
        for block, reasons in _NO_EFFECT.items()
        for key, reason in reasons.items()
        if (freqai.get(block, {}) if block else freqai).get(key)
    ]


def least_verdict(freqai: Mapping[str, Any]) -> int:
    """The lowest verdict that may trade."""
    return TRADE_WHEN.index(freqai.get("rl_config", {}).get("trade_when", Settings.trade_when))


def _refuse_scrambled_time(features: Mapping[str, Any]) -> None:
    for key in ("shuffle_after_split", "reverse_train_test_order"):
        if features.get(key):
            raise UserError(
                f"feature_parameters.{key} is true. An agent must meet candles in their order, "
                "and be judged on later ones. Set it to false."
            )


def _fields_of(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    return {f.name: given[f.name] for f in fields(kind) if f.name in given}
