"""What a subclass of the model overrides: the methods that we never call, `fit`, and callbacks."""

import inspect
from itertools import takewhile
from typing import Any

from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.errors import UserError
from freqai_ppo.freqai.own_code import source_of
from freqai_ppo.hashing import digest
from freqai_ppo.workers.sharing import dumps

CALLED = {
    *("fit", "start", "start_backtesting", "start_live", "shutdown", "clean_up", "assert_config"),
    *("start_backtesting_from_historic_predictions", "set_full_path", "_set_train_queue"),
    *("inference_timer", "update_metadata", "unset_outlier_removal"),
}
# By a word in the name of a base method, what does its job here
_INSTEAD = {
    "env": "set `reward` or `MyRLEnv`",
    "pipeline": "transform features in the strategy, or set rl_config.exclude_features",
    "cleaning": "transform features in the strategy, or set rl_config.exclude_features",
    "ohlc": "set rl_config.drop_ohlc_from_features",
    "predict": "override the strategy's populate_entry_trend, or return another agent from `fit`",
    "stop": "override `shutdown`",
}


def refuse_unused(model: type[Any]) -> None:
    base = dict(inspect.getmembers(BaseReinforcementLearningModel, inspect.isfunction))
    lines = [
        f"{kind.__name__}.{name} is never called by freqai-ppo. Delete it, and "
        + next(
            (fix for word, fix in _INSTEAD.items() if word in name), "override `fit`, or add a hook"
        )
        for kind in _own(model)
        for name in vars(kind)
        if name in base and name not in CALLED and not name.startswith("__")
    ]
    if lines:
        raise UserError(".\n".join([*lines, "See docs/customising.md."]))


def callbacks_of(model: type[Any]) -> list[BaseCallback]:
    try:
        callbacks: list[Any] = [
            entry() if inspect.isclass(entry) else entry for entry in model.callbacks
        ]
        if others := [entry for entry in callbacks if not isinstance(entry, BaseCallback)]:
            raise TypeError(f"{others[0]!r} is no BaseCallback")
        dumps(callbacks)
    except Exception as error:
        raise UserError(
            f"{model.__name__}.callbacks cannot be used: {error}. It must be a list of SB3 "
            "callbacks that can be pickled, such as [CheckpointCallback(1000, 'checkpoints')]."
        ) from error
    return callbacks


def code_digest(model: type[Any], callbacks: list[BaseCallback]) -> str:
    """Both decide what is stored, so an edit to either must retrain. Empty without them."""
    fits = [source_of(inspect.unwrap(kind.fit)) for kind in _own(model) if "fit" in vars(kind)]
    return digest(fits, _described(callbacks)) if fits or callbacks else ""


def _own(model: type[Any]) -> list[type[Any]]:
    return list(
        takewhile(lambda kind: not kind.__module__.startswith("freqai_ppo."), model.__mro__)
    )


def _described(value: object) -> object:
    """A callback's class and plain arguments."""
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if not isinstance(value, BaseCallback):
        return value if isinstance(value, str | int | float) else None
    kind = type(value)
    source = "" if kind.__module__.startswith("stable_baselines3.") else source_of(kind)
    return (
        kind.__qualname__,
        source,
        {k: _described(v) for k, v in vars(value).items() if k != "parent"},
    )
