"""Which of a strategy's columns came from another FreqAI model, and which methods read them."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from freqtrade.strategy import IStrategy

from freqai_ppo.agent.predictions import labels
from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import MOST_LEVELS
from freqai_ppo.freqai.checks.source import UNKNOWN, Code, Use, code_of

TARGETS, SIGNALS = "set_freqai_targets", ("populate_entry_trend", "populate_exit_trend")
FEATURES = tuple(
    f"feature_engineering_{kind}" for kind in ("expand_all", "expand_basic", "standard")
)
# Callbacks whose answer changes a trade, and then those that only look on.
DECIDING = (
    *("custom_exit", "custom_sell", "custom_stoploss", "custom_roi", "custom_stake_amount"),
    *("custom_entry_price", "custom_exit_price", "confirm_trade_entry", "confirm_trade_exit"),
    *("adjust_trade_position", "adjust_entry_price", "adjust_exit_price", "adjust_order_price"),
    *("check_entry_timeout", "check_exit_timeout", "leverage"),
)
CALLBACKS = (*DECIDING, "bot_loop_start", "order_filled", "plot_annotations")
TAGS = ("enter_tag", "exit_tag", "buy_tag")
_SIGNAL_COLUMNS = {"enter_long", "enter_short", "exit_long", "exit_short", "buy", "sell", *TAGS}
_CANDLE = {"date", "open", "high", "low", "close", "volume"}
_OURS = labels(MOST_LEVELS)


class OldLabels:
    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        self._targets = code_of(strategy, TARGETS)
        self._indicators = code_of(strategy, "populate_indicators")
        self._signals = code_of(strategy, *SIGNALS, "populate_buy_trend", "populate_sell_trend")
        kept = (*self._indicators, *code_of(strategy, *FEATURES))
        self._made = {name for code in kept for name in code.writes()} | _CANDLE
        self._named = {
            "DI_values",
            *(lookup(strategy.config, "freqai.extra_returns_per_train") or ()),
            *(name for code in self._targets for name in (*code.writes(), *_classes(code))),
        }

    def is_old(self, name: str) -> bool:
        """Whether the other model made it: a label, its statistics, or a class's probability."""
        pattern = ".*".join(map(re.escape, name.split(UNKNOWN)))
        if name.startswith("&") and any(re.fullmatch(pattern, label) for label in _OURS):
            return False
        return name in self._named or bool(re.fullmatch(r"&[-\w{}.%/]+", name))

    def uses(self, method: str) -> list[Use]:
        """Where it reads such a column, or one that is computed from it."""
        return sorted(
            {
                use
                for code in code_of(self._strategy, method)
                for use in code.reads()
                if use.name in self._derived or self._is_gone(use.name)
            },
            key=lambda use: (use.place, use.name),
        )

    def read_by(self, *methods: str) -> list[str]:
        """The old columns that these need in the frame, to run at all."""
        names = (use.name for code in code_of(self._strategy, *methods) for use in code.reads())
        wanted = {name for name in names if self.is_old(name)} - _CANDLE
        if unknown := {name for name in wanted if UNKNOWN in name}:  # such as f"{label}_mean"
            own = [name for name in self._named if name.startswith("&") and UNKNOWN not in name]
            wanted |= {name + end for name in own for end in ("", "_mean", "_std")}
        return sorted(wanted - unknown)

    def made_beside(self, signal: str) -> set[str]:
        """Indicators that are made in the same method as the signals."""
        written = {name for code in code_of(self._strategy, signal) for name in code.writes()}
        return written - _SIGNAL_COLUMNS - self._derived

    def tag_uses(self, method: str) -> list[Use]:
        """Where it compares something with a tag that the old signals set."""
        tags = {tag for code in self._signals for tag in _tags(code)}
        return [
            Use(text, code.place(node))
            for code in code_of(self._strategy, method)
            for node in ast.walk(code.tree)
            if isinstance(node, ast.Compare) and re.search("tag|reason", ast.unparse(node))
            for side in (node.left, *node.comparators)
            for text in code.texts(side)
            if text in tags
        ]

    def _is_gone(self, name: str) -> bool:
        return self.is_old(name) and name not in self._made

    @cached_property
    def _derived(self) -> set[str]:
        """It follows assignments in their order, through local names."""
        derived: set[str] = set()
        for code in 2 * [*self._indicators, *self._signals]:  # a helper may come before its caller
            frames, tainted = _frames(code), set()
            for statement in _assignments(code):
                names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
                reads = {use.name for use in code.reads(statement)}
                if (
                    reads & derived
                    or any(map(self._is_gone, reads))
                    or any(name.id in tainted and isinstance(name.ctx, ast.Load) for name in names)
                ):
                    derived.update(code.writes(statement))
                    tainted |= {n.id for n in names if isinstance(n.ctx, ast.Store)} - frames
        return derived - _SIGNAL_COLUMNS - _CANDLE - {"do_predict"}


def _assignments(code: Code) -> list[ast.Assign | ast.AugAssign | ast.AnnAssign]:
    kinds = ast.Assign | ast.AugAssign | ast.AnnAssign
    found = (node for node in ast.walk(code.tree) if isinstance(node, kinds))
    return sorted(found, key=lambda node: node.lineno)


def _frames(code: Code) -> set[str]:
    """Local names that hold the whole frame, most of which is still sound."""
    stores = (
        n
        for n in ast.walk(code.tree)
        if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)
    )
    own = code.function.__code__
    arguments = own.co_varnames[: own.co_argcount]
    return {*arguments, *(n.value.id for n in stores if isinstance(n.value, ast.Name))}


def _classes(code: Code) -> Iterator[str]:
    """A classifier also returns a column for each class."""
    for statement in _assignments(code):
        labelled = any(name.startswith("&") for name in code.writes(statement))
        if statement.value and (labelled or "class_names" in ast.unparse(statement)):
            yield from _values(code, statement.value)


def _tags(code: Code) -> Iterator[str]:
    for statement in _assignments(code):
        if statement.value and set(TAGS) & set(code.writes(statement)):
            yield from _values(code, statement.value)


def _values(code: Code, tree: ast.AST) -> set[str]:
    texts = {text for node in ast.walk(tree) for text in code.texts(node)}
    return texts - {use.name for use in code.reads(tree)} - {""}
