"""A strategy's own code, on other data than freqtrade's, and beside the running one."""

from collections.abc import Callable
from copy import copy
from typing import Any

from freqtrade.strategy import IStrategy


class Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, base: object, **replaced: Any) -> None:
        vars(self).update(replaced, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)


def with_provider(strategy: IStrategy, **methods: Callable[..., Any]) -> Any:
    """A copy whose `dp` has these methods. It sends no message, and shares no cache."""
    own: Any = copy(strategy)
    own.dp = Overlay(getattr(strategy, "dp", None), send_msg=lambda *_, **__: None, **methods)
    own._ft_informative_cache, own._cached_grouped_trades_per_pair = None, {}
    return own
