"""A strategy's rules that are code: their names, and a digest that shows an edit."""

import ast
import inspect
import textwrap
from contextlib import suppress
from types import FunctionType

from freqtrade.strategy import IStrategy
from freqtrade.strategy.parameters import BaseParameter

from freqai_ppo.config.fields import lookup
from freqai_ppo.freqai.custom_code import syntax_of
from freqai_ppo.freqai.leverage import leverage_varies
from freqai_ppo.freqai.market import whitelist_of
from freqai_ppo.freqai.users_code import DECIDING, SIGNALS, functions_of, is_users, named_by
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
        for function in functions_of(strategy, "populate_indicators", *SIGNALS, *DECIDING):
            self._add_function(function)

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

    def _add_function(self, function: FunctionType) -> None:
        with suppress(OSError, SyntaxError):  # code that no file holds, or a lambda
            self._parts.add(syntax_of(ast.parse(textwrap.dedent(inspect.getsource(function)))))
        for name, named in named_by(function, self._strategy):
            if isinstance(named, BaseParameter):
                self._parameters[name] = named
            elif isinstance(named, _CONSTANTS):
                self._parts.add(f"{name} = {_text_of(named)}")


def _text_of(constant: object) -> str:
    """Return a constant as text that is the same in every process. Objects give only their kind."""
    if isinstance(constant, dict):
        return _text_of(list(constant.items()))
    if isinstance(constant, set | frozenset):
        return str(sorted(map(_text_of, constant)))
    if isinstance(constant, list | tuple):
        return str(list(map(_text_of, constant)))
    return str(constant) if isinstance(constant, _CONSTANTS) else type(constant).__name__
