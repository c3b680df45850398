"""What a model class and its config come to, with the checks of what the class overrides."""

import inspect
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from freqtrade.constants import Config
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.config.settings import CustomCode
from freqai_ppo.errors import UserError
from freqai_ppo.files import user_file
from freqai_ppo.freqai.config import check_timerange, load_settings
from freqai_ppo.freqai.custom_code import load_hook, reward_of, source_of
from freqai_ppo.freqai.internals import CALLED_PRIVATE_METHODS
from freqai_ppo.hashing import digest
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.hooks import built_in_hooks
from freqai_ppo.workers.sharing import dumps

# The methods of FreqAI's base class that still run, so that a user may override them
CALLED = {
    "__getstate__",
    "__init__",
    "assert_config",
    "clean_up",
    "fit",
    "set_full_path",
    "shutdown",
    "start",
    "start_backtesting_from_historic_predictions",
    "unset_outlier_removal",
    "update_metadata",
    *CALLED_PRIVATE_METHODS,
}
# By a word in the name of any other base method, what does its job here. The first match counts.
_INSTEAD = {
    "env": "set `reward` or `MyRLEnv`",
    "pipeline": "transform features in the strategy, or set rl_config.exclude_features",
    "cleaning": "transform features in the strategy, or set rl_config.exclude_features",
    "ohlc": "set rl_config.drop_ohlc_from_features",
    "predict": "override the strategy's populate_entry_trend, or return another agent from `fit`",
    "stop": "override `shutdown`",
    "start_backtesting": "override `start`",
    "start_live": "override `start`",
    "inference_timer": "override `start`",
    "": "override `fit`, or add a hook",
}


class ModelCode:
    """The code that a user's model brings: its reward, its callbacks and its `fit`."""

    def __init__(self, model: Any) -> None:
        """Check a model, or its class, and refuse what would not work here."""
        self._model_class = model if inspect.isclass(model) else type(model)
        if not issubclass(self._model_class, BaseReinforcementLearningModel):
            raise UserError("model must be a subclass of freqai_ppo.PPOModel.")
        self.reward = reward_of(self._model_class)
        self.callbacks = callbacks_of(model)
        refuse_unused(self._model_class)
        self.code = code_digest(self._model_class, self.callbacks)
        self.custom_code = CustomCode(
            env=self.reward.env is not MarketEnv, timed_reward=self.reward.is_timed()
        )

    def has_files(self) -> bool:
        """Say whether files define its `fit` and callbacks, so that `code` shows any edit."""
        callback_classes = [type(callback) for callback in self.callbacks]
        return all(map(source_of, [*_user_fits(self._model_class), *callback_classes]))


class Setup(ModelCode):
    """A model's code with its config's settings, hooks and frozen agents, all checked.

    The model and the doctor both begin with it.
    """

    def __init__(self, model: Any, config: Config) -> None:
        super().__init__(model)
        settings = load_settings(config, self.custom_code)
        check_timerange(config)
        user_data = Path(config["user_data_dir"])
        named_hooks = [load_hook(name, user_data) for name in settings.rl.hooks]
        self.hooks = [*built_in_hooks(settings), *model.hooks, *named_hooks]
        self.frozen = None
        if settings.rl.frozen:
            self.frozen = Frozen(user_file(settings.rl.frozen, user_data), settings)
            self.frozen.check_market(config["timeframe"], str(config.get("trading_mode", "spot")))
            # The export says whether its agent is shared, and nothing is learnt from history.
            training = replace(settings.training, train_on=self.frozen.train_on, history_days=None)
            settings = replace(settings, training=training)
        self.settings = settings


def refuse_unused(model: type[Any]) -> None:
    """Refuse a model that overrides a method which is never called, or uses the stock envs."""
    base_methods = dict(inspect.getmembers(BaseReinforcementLearningModel, inspect.isfunction))
    lines = []
    for user_class in _user_classes(model):
        overridden = base_methods.keys() & vars(user_class).keys()
        for name in sorted(overridden - CALLED):
            fix = next(fix for word, fix in _INSTEAD.items() if word in name)
            lines.append(f"{user_class.__name__}.{name} is never called here. Delete it, and {fix}")
    names_in_fit = {name for fit in _user_fits(model) for name in fit.__code__.co_names}
    if names_in_fit & {"train_env", "eval_env"}:
        lines.append("fit uses train_env or eval_env, which are not set here. Call super().fit")
    if lines:
        raise UserError(".\n".join([*lines, "See docs/extending.md."]))


def callbacks_of(model: Any) -> list[BaseCallback]:
    """Return a model's SB3 callbacks as instances, once it is sure that they can reach a worker."""
    try:
        callbacks: list[Any] = [
            entry() if inspect.isclass(entry) else entry for entry in model.callbacks
        ]
        for callback in callbacks:
            if not isinstance(callback, BaseCallback):
                raise TypeError(f"{callback!r} is no BaseCallback")
        dumps(callbacks)
    except Exception as error:
        raise UserError(
            f"The model's callbacks cannot be used: {error}. It must be a list of SB3 "
            "callbacks that can be pickled, such as [CheckpointCallback(1000, 'checkpoints')]."
        ) from error
    return callbacks


def code_digest(model: type[Any], callbacks: list[BaseCallback]) -> str:
    """Return a digest of the user's `fit` and callbacks, or "" if there are none.

    Both decide what is stored, so an edit to either must retrain.
    """
    sources = [source_of(fit) for fit in _user_fits(model)]
    return digest(sources, _described(callbacks)) if sources or callbacks else ""


def _user_classes(model: type[Any]) -> list[type[Any]]:
    """Return a model's class and its bases, up to the first that is ours."""
    return list(
        takewhile(lambda base: not base.__module__.startswith("freqai_ppo."), model.__mro__)
    )


def _user_fits(model: type[Any]) -> list[Any]:
    """Return each `fit` that the user's classes define, without its decorators."""
    return [inspect.unwrap(each.fit) for each in _user_classes(model) if "fit" in vars(each)]


def _described(value: object) -> object:
    """Return a callback's class, source and plain arguments as JSON values, or a list's."""
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if not isinstance(value, BaseCallback):
        return value if isinstance(value, str | int | float) else None
    kind = type(value)
    source = "" if kind.__module__.startswith("stable_baselines3.") else source_of(kind)
    arguments = {name: _described(each) for name, each in vars(value).items() if name != "parent"}
    return kind.__qualname__, source, arguments
