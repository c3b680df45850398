"""A strategy's rules that are code: their names, and a digest that shows an edit."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType

from freqtrade.strategy import IStrategy
from freqtrade.strategy.parameters import BaseParameter

from freqai_ppo.config.fields import lookup
from freqai_ppo.freqai.checks.old_labels import DECIDING, SIGNALS
from freqai_ppo.freqai.checks.source import is_users, is_users_file
from freqai_ppo.freqai.custom_code import syntax_of
from freqai_ppo.freqai.leverage import leverage_varies
from freqai_ppo.freqai.market import whitelist_of
from freqai_ppo.hashing import digest

_CONSTANTS = (str, int, float, list, tuple, dict, set, frozenset)


def rules_of(strategy: IStrategy) -> list[str]:
    """Name the strategy's rules that close, block or resize trades, and that no ledger can book."""
    is_sized = lookup(strategy.config, "freqai.rl_config.sizing") is not None
    adjusts = strategy.position_adjustment_enable
    in_use = {
        "custom_roi": strategy.use_custom_roi,
        "custom_stoploss": strategy.use_custom_stoploss,
        "custom_exit": is_users(strategy.custom_exit),
        "custom_stake_amount": is_users(strategy.custom_stake_amount),
        "confirm_trade_entry": is_users(strategy.confirm_trade_entry),
        "confirm_trade_exit": is_users(strategy.confirm_trade_exit),
        "exit_profit_only": strategy.exit_profit_only,
        "protections": strategy.protections,
        "limit orders": "limit" in (strategy.order_types["entry"], strategy.order_types["exit"]),
        "position_stacking": strategy.config.get("position_stacking"),
        "position_adjustment_enable: false, which ends resizing": is_sized and not adjusts,
        "adjust_trade_position": adjusts and is_users(strategy.adjust_trade_position),
        "a leverage that changes from trade to trade": leverage_varies(
            strategy, whitelist_of(strategy)
        ),
    }
    return [name for name, used in in_use.items() if used]


def unknown_rules(strategy: IStrategy) -> str | None:
    """Return one warning for all the rules that the agent does not learn, if there are any."""
    # An agent decides alike at any stake.
    names = [name for name in rules_of(strategy) if name != "custom_stake_amount"]
    if not strategy.use_exit_signal:
        names.append("use_exit_signal: false")
    if not names:
        return None
    return (
        f"The agent is trained and validated without {', '.join(names)}. The summary, the gate and "
        "the proof count freqtrade's own trades, which include that."
    )


class WrittenRules:
    """The user's signals and callbacks, with the functions and constants that they name.

    Comments, layout and the rest of the file play no part. Read them before `bot_start`, which may
    fill a list in one way for a backtest, and in another for a bot.
    """

    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        self._parts: set[str] = set()
        self._parameters: dict[str, BaseParameter] = {}
        self._seen: set[FunctionType] = set()
        for name in ("populate_indicators", *SIGNALS, *DECIDING):
            for member in _members(strategy, name):
                self._add_function(member)

    def digest(self) -> str:
        """Return their digest, or "" if there are none. Hyperopt's parameters must be loaded."""
        strategy = self._strategy
        parts = self._parts | set(rules_of(strategy))
        for name, parameter in self._parameters.items():
            parts.add(f"{name} = {getattr(strategy, name, parameter).value}")
        if strategy.protections:
            parts.add(_text_of(strategy.protections))
        if not strategy.use_exit_signal:
            parts.add("use_exit_signal = False")
        return digest(sorted(parts)) if parts else ""

    def _add_function(self, value: object) -> None:
        function = _users_function(value)
        if not function or function in self._seen:
            return
        self._seen.add(function)
        with suppress(OSError, SyntaxError):  # code that no file holds, or a lambda
            self._parts.add(syntax_of(ast.parse(textwrap.dedent(inspect.getsource(function)))))
        for name in _names_in(function.__code__):
            for named in (*_members(self._strategy, name), function.__globals__.get(name)):
                if isinstance(named, BaseParameter):
                    self._parameters[name] = named
                elif isinstance(named, _CONSTANTS):
                    self._parts.add(f"{name} = {_text_of(named)}")
                else:
                    self._add_function(named)


def _text_of(constant: object) -> str:
    """Return a constant as text that is the same in every process. Objects give only their kind."""
    if isinstance(constant, dict):
        return _text_of(list(constant.items()))
    if isinstance(constant, set | frozenset):
        return str(sorted(map(_text_of, constant)))
    if isinstance(constant, list | tuple):
        return str(list(map(_text_of, constant)))
    return str(constant) if isinstance(constant, _CONSTANTS) else type(constant).__name__


def _members(strategy: IStrategy, name: str) -> list[object]:
    """Return what each of the user's classes defines under this name."""
    classes = filter(is_users, type(strategy).__mro__[:-1])
    return [vars(each)[name] for each in classes if name in vars(each)]


def _users_function(value: object) -> FunctionType | None:
    """Return the function in a method, property or decorator, if a file of the user's has it."""
    if isinstance(value, property):
        value = value.fget
    if not isinstance(value, FunctionType | staticmethod | classmethod):
        return None
    function = inspect.unwrap(value)  # type: ignore[arg-type]
    if isinstance(function, FunctionType) and is_users_file(Path(function.__code__.co_filename)):
        return function
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the attributes and global names that this code, or any within it, uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
