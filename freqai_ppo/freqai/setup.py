"""What a model class and its config come to, with the checks of what the class overrides."""

import inspect
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from freqtrade.constants import Config
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.config.settings import OwnCode
from freqai_ppo.errors import UserError
from freqai_ppo.files import user_file
from freqai_ppo.freqai.config import check_timerange, load_settings
from freqai_ppo.freqai.custom_code import load_hook, reward_of, source_of
from freqai_ppo.hashing import digest
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.walkforward.frozen import Frozen
from freqai_ppo.walkforward.hooks import built_in_hooks
from freqai_ppo.workers.sharing import dumps

CALLED = {
    *("fit", "start", "start_backtesting", "start_live", "shutdown", "clean_up", "assert_config"),
    *("start_backtesting_from_historic_predictions", "set_full_path", "_set_train_queue"),
    *("inference_timer", "update_metadata", "unset_outlier_removal", "__init__", "__getstate__"),
}
# By a word in the name of a base method, what does its job here
_INSTEAD = {
    "env": "set `reward` or `MyRLEnv`",
    "pipeline": "transform features in the strategy, or set rl_config.exclude_features",
    "cleaning": "transform features in the strategy, or set rl_config.exclude_features",
    "ohlc": "set rl_config.drop_ohlc_from_features",
    "predict": "override the strategy's populate_entry_trend, or return another agent from `fit`",
    "stop": "override `shutdown`",
    "": "override `fit`, or add a hook",
}


def refuse_unused(model: type[Any]) -> None:
    base = dict(inspect.getmembers(BaseReinforcementLearningModel, inspect.isfunction))
    lines = []
    for kind in _own(model):
        for name in sorted(base.keys() & vars(kind).keys() - CALLED):
            fix = next(fix for word, fix in _INSTEAD.items() if word in name)
            lines.append(f"{kind.__name__}.{name} is never called here. Delete it, and {fix}")
    if any({"train_env", "eval_env"} & set(fit.__code__.co_names) for fit in _fits(model)):
        lines.append("fit uses train_env or eval_env, which are not set here. Call super().fit")
    if lines:
        raise UserError(".\n".join([*lines, "See docs/customising.md."]))


def callbacks_of(model: Any) -> list[BaseCallback]:
    try:
        callbacks: list[Any] = [c() if inspect.isclass(c) else c for c in model.callbacks]
        if others := [entry for entry in callbacks if not isinstance(entry, BaseCallback)]:
            raise TypeError(f"{others[0]!r} is no BaseCallback")
        dumps(callbacks)
    except Exception as error:
        raise UserError(
            f"The model's callbacks cannot be used: {error}. It must be a list of SB3 "
            "callbacks that can be pickled, such as [CheckpointCallback(1000, 'checkpoints')]."
        ) from error
    return callbacks


def code_digest(model: type[Any], callbacks: list[BaseCallback]) -> str:
    """Both decide what is stored, so an edit to either must retrain. Empty without them."""
    sources = list(map(source_of, _fits(model)))
    return digest(sources, _described(callbacks)) if sources or callbacks else ""


def _fits(model: type[Any]) -> list[Any]:
    return [inspect.unwrap(kind.fit) for kind in _own(model) if "fit" in vars(kind)]


def _own(model: type[Any]) -> list[type[Any]]:
    return list(takewhile(lambda k: not k.__module__.startswith("freqai_ppo."), model.__mro__))


def _described(value: object) -> object:
    """A callback's class and plain arguments."""
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if not isinstance(value, BaseCallback):
        return value if isinstance(value, str | int | float) else None
    kind = type(value)
    source = "" if kind.__module__.startswith("stable_baselines3.") else source_of(kind)
    arguments = {name: _described(each) for name, each in vars(value).items() if name != "parent"}
    return kind.__qualname__, source, arguments


class Parts:
    """What a model, or its class, brings of its own."""

    def __init__(self, model: Any) -> None:
        kind = model if inspect.isclass(model) else type(model)
        if not issubclass(kind, BaseReinforcementLearningModel):
            raise UserError("model must be a subclass of freqai_ppo.PPOModel.")
        self.reward, self.callbacks = reward_of(kind), callbacks_of(model)
        refuse_unused(kind)
        self.code = code_digest(kind, self.callbacks)
        self._kind = kind
        self.own = OwnCode(
            env=self.reward.env is not MarketEnv,
            timed_reward=self.reward.is_timed(),
            callbacks=bool(self.callbacks),
        )

    def has_files(self) -> bool:
        return all(map(source_of, [*_fits(self._kind), *map(type, self.callbacks)]))


class Setup(Parts):
    """All that is checked before a run starts, for the model and the doctor alike."""

    def __init__(self, model: Any, config: Config) -> None:
        super().__init__(model)
        self.settings = settings = load_settings(config, self.own)
        check_timerange(config)
        user_data, self.frozen = Path(config["user_data_dir"]), None
        self.hooks = [*built_in_hooks(settings), *model.hooks]
        self.hooks += [load_hook(name, user_data) for name in settings.rl.hooks]
        if settings.rl.frozen:
            self.frozen = Frozen(user_file(settings.rl.frozen, user_data), settings)
            self.frozen.check_market(config["timeframe"], str(config.get("trading_mode", "spot")))
            # The export says whether its agent is shared, and nothing is learnt from history.
            training = replace(settings.training, train_on=self.frozen.train_on, history_days=None)
            self.settings = replace(settings, training=training)
