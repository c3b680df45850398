"""The settings under `freqai`: their defaults, and the checks that run before any training."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

import joblib

from freqai_ppo.config import rules
from freqai_ppo.config.catalogue import BLOCKS, HONOURED, NO_EFFECT, SCRAMBLING, TRADE_WHEN
from freqai_ppo.config.rules import check, check_block
from freqai_ppo.errors import UserError


@dataclass(frozen=True)
class Tuned:
    """How the settings were chosen, if by tuning."""

    trials: int = 1
    until: str = "9999-01-01"

    def trials_at(self, moment: datetime) -> int:
        """How many settings have been compared on the candles from this moment on."""
        return self.trials if moment < datetime.fromisoformat(self.until).replace(tzinfo=UTC) else 1


@dataclass(frozen=True)
class Sizing:
    levels: int = 4
    risk_aversion: float = 0.1
    use_sde: bool = True
    log_std_init: float | None = None
    full_std: bool = True
    sde_sample_freq: int = 2
    learn_noise: bool = False


@dataclass(frozen=True)
class TrainConfig:
    """Every setting that changes what an agent learns from its rows, or its verdict."""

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
    continual: bool = False
    seed: int = 0
    ppo: Mapping[str, Any] = field(default_factory=dict)  # the user's arguments for PPO
    tuned: Tuned = field(default_factory=Tuned)
    sizing: Sizing | None = None

    @property
    def levels(self) -> int:
        return self.sizing.levels if self.sizing else 0


@dataclass(frozen=True)
class ImportanceSettings:
    repeats: int = 5  # perturbations of each feature
    top: int = 10  # lines in the log's table
    correlation: float | None = None
    patterns: Mapping[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class BotSettings:
    retrain_hours: float
    expiration_hours: float  # 0 is never
    keep: int  # agents for each pair; 0 is all


@dataclass(frozen=True)
class Settings:
    learning: TrainConfig
    importance: ImportanceSettings
    bot: BotSettings
    cpu_count: int
    trade_when: str = "promising"
    slippage: float = 0.0
    exclude_features: tuple[str, ...] = ()
    keep_features: tuple[str, ...] = ()
    hooks: tuple[str, ...] = ()
    frozen: str | None = None
    baseline: bool = False
    categorical_features: tuple[str, ...] = ()
    ray_address: str | None = None
    progress_bar: bool = True
    drop_ohlc_from_features: bool = False
    plot_features: int = 0


def read_settings(freqai: Mapping[str, Any], *, own_env: bool = False) -> Settings:
    """Check the `freqai` block as the user wrote it, without freqtrade's own defaults."""
    for path in SCRAMBLING:
        if lookup(freqai, path):
            raise UserError(
                f"{path} is true. An agent must meet candles in their order, and be judged on "
                "later ones. Set it to false."
            )
    stock = {
        path.split(".")[-1]: check(path, value, key.rule)
        for path, key in HONOURED.items()
        if (value := lookup(freqai, path)) is not None
    }
    given = _block(freqai, "rl_config")
    if own_env and given.setdefault("rollouts", "subprocess") != "subprocess":
        raise UserError(
            'rl_config.rollouts is "batched", which cannot run a MyRLEnv. Remove the setting, or '
            "write the reward as a vectorised `reward` function."
        )
    if given.get("rollouts") == "subprocess":
        given.setdefault("agents", 1)
    given.setdefault("cpu_count", joblib.cpu_count())

    ppo = _block(freqai, "model_training_parameters")
    sizing = _sizing(freqai, given, ppo)
    for harmless in ("verbose", "device", "policy_kwargs"):
        ppo.pop(harmless, None)
    learning = TrainConfig(
        pca=stock.get("principal_component_analysis", False),
        continual=stock.get("continual_learning", False),
        seed=ppo.pop("seed", None) or 0,
        ppo=ppo,
        sizing=sizing,
        tuned=Tuned(**_block(freqai, "rl_config.tuned")),
        **_fields_of(TrainConfig, stock | given),
    )
    if learning.pca and learning.continual:
        raise UserError(
            "continual_learning cannot be used with principal_component_analysis, whose "
            "components differ in each window. Turn one of them off."
        )
    return Settings(
        learning,
        ImportanceSettings(**_block(freqai, "rl_config.importance")),
        _bot_settings(stock),
        plot_features=stock.get("plot_feature_importances", 0),
        **_fields_of(Settings, given),
    )


def notes_on_unused(freqai: Mapping[str, Any]) -> list[str]:
    """A line for each key that asks for something that does not happen here."""
    # What these ask for when false is what does not happen.
    asks = {"save_backtest_models": lambda value: value is False}
    return [
        f"{path} has no effect: {reason}."
        for path, reason in NO_EFFECT.items()
        if asks.get(path, bool)(lookup(freqai, path))
    ]


def least_verdict(freqai: Mapping[str, Any]) -> int:
    """The lowest verdict that may trade."""
    return TRADE_WHEN.index(lookup(freqai, "rl_config.trade_when") or Settings.trade_when)


def sizing_levels(freqai: Mapping[str, Any]) -> int:
    if lookup(freqai, "rl_config.sizing") is None:
        return 0
    return _block(freqai, "rl_config.sizing").get("levels", Sizing.levels)


def lookup(block: Any, path: str) -> Any:
    for key in path.split("."):
        block = block.get(key) if isinstance(block, Mapping) else None
    return block


def _block(freqai: Mapping[str, Any], path: str) -> dict[str, Any]:
    """A checked block's own settings, without the blocks inside it."""

    def inside(paths: Mapping[str, Any]) -> list[str]:
        return [name.removeprefix(f"{path}.") for name in paths if name.startswith(f"{path}.")]

    known = {name: key.rule for name, key in BLOCKS[path].items()}
    others = dict.fromkeys(inside(BLOCKS), rules.BLOCK)
    others |= dict.fromkeys(inside(NO_EFFECT), rules.ANYTHING)
    block = lookup(freqai, path)
    given = check_block(path, {} if block is None else block, known | others)
    return {k: tuple(v) if isinstance(v, list) else v for k, v in given.items() if k in known}


def _sizing(freqai: Mapping[str, Any], given: dict[str, Any], ppo: dict[str, Any]) -> Sizing | None:
    """It takes SB3's own keys for gSDE out of `ppo`, and its default metric goes into `given`."""
    noise = {key: ppo.pop(key) for key in ("use_sde", "sde_sample_freq") if key in ppo}
    if lookup(freqai, "rl_config.sizing") is None:
        if noise.get("use_sde"):
            raise UserError(
                "model_training_parameters.use_sde is true, but gSDE needs continuous actions, and "
                'this agent has three. Remove it, or add "sizing": {} to rl_config.'
            )
        return None
    for key, value in (("rollouts", "subprocess"), ("reward", "on_close")):
        if given.get(key) == value:
            raise UserError(
                f'rl_config.sizing cannot be used with {key} "{value}". Remove one of the two.'
            )
    # By log return, the largest size would always win.
    given.setdefault("eval_metrics", ("sharpe",))
    return Sizing(**noise | _block(freqai, "rl_config.sizing"))


def _bot_settings(stock: Mapping[str, Any]) -> BotSettings:
    expiration = stock.get("expiration_hours", 0)
    # FreqAI's default is no pause at all. This one makes the bot do what the backtest did.
    usual = 24 * stock.get("backtest_period_days", 7)
    keep = stock.get("purge_old_models", True)
    return BotSettings(
        retrain_hours=stock.get("live_retrain_hours", min(usual, expiration / 2 or usual)),
        expiration_hours=expiration,
        keep=2 if keep is True else int(keep),
    )


def _fields_of(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    return {f.name: given[f.name] for f in fields(kind) if f.name in given}
