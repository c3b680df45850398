"""Copies of a strategy, to run its code on other candles without disturbing the running one."""

import inspect
from collections import deque
from collections.abc import Callable
from copy import copy
from typing import Any

from freqtrade.strategy import IStrategy

from freqai_ppo.freqai.internals import detach_caches

_CONTAINERS = (dict, list, set, deque)


class Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, base: object, **replaced: Any) -> None:
        vars(self).update(replaced, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)


def with_provider(strategy: IStrategy, **methods: Callable[..., Any]) -> Any:
    """Return a shallow copy whose data provider has these methods, and sends no message."""
    strategy_copy: Any = copy(strategy)
    provider = getattr(strategy, "dp", None)
    strategy_copy.dp = Overlay(provider, send_msg=lambda *_, **__: None, **methods)
    detach_caches(strategy_copy)
    return strategy_copy


def detach_containers(strategy_copy: IStrategy) -> None:
    """Give a shallow copy dicts, lists and sets of its own, those of its class included.

    Strategies keep notes in such attributes, as in `self.latest[pair] = ...`. From here on, what
    the copy writes there no longer reaches the running strategy.
    """
    for name, value in inspect.getmembers_static(strategy_copy):
        if isinstance(value, _CONTAINERS) and not name.startswith("__"):
            vars(strategy_copy)[name] = _copied(value, {})


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """Copy nested dicts and the containers in them. `deepcopy` would copy frames, and any lock."""
    if not isinstance(value, _CONTAINERS):
        return value
    if id(value) not in copies:
        container = copy(value)
        copies[id(value)] = container
        if isinstance(container, dict):
            for key, item in list(container.items()):
                container[key] = _copied(item, copies)
    return copies[id(value)]
