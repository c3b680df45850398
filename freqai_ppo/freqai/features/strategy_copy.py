"""Copies of a strategy, to run its code on other candles without disturbing the running one."""

from collections.abc import Callable
from copy import copy
from typing import Any

from freqtrade.strategy import IStrategy

from freqai_ppo.freqai.internals import detach_caches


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
