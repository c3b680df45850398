"""All that is checked before a run starts, for the model and the doctor alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freqtrade.constants import Config
from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.config.settings import Settings
from freqai_ppo.files import user_file
from freqai_ppo.freqai.config import load_settings
from freqai_ppo.freqai.overrides import callbacks_of, code_digest, refuse_unused
from freqai_ppo.freqai.own_code import load_hook, reward_of
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.hooks import Hook, built_in_hooks


@dataclass(frozen=True)
class Setup:
    settings: Settings
    reward: RewardSpec
    callbacks: list[BaseCallback]
    hooks: list[Hook]
    code: str
    frozen: Frozen | None


def load_setup(model: type[Any], config: Config) -> Setup:
    reward, callbacks, user_data = (
        reward_of(model),
        callbacks_of(model),
        Path(config["user_data_dir"]),
    )
    refuse_unused(model)
    settings = load_settings(config, own_env=reward.env is not MarketEnv)
    hooks = [*built_in_hooks(settings), *model.hooks]
    hooks += [load_hook(name, user_data) for name in settings.rl.hooks]
    frozen = None
    if settings.rl.frozen:
        frozen = Frozen(user_file(settings.rl.frozen, user_data), settings)
        frozen.check_market(config["timeframe"], str(config.get("trading_mode", "spot")))
    return Setup(settings, reward, callbacks, hooks, code_digest(model, callbacks), frozen)
