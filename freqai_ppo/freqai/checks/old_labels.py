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

TARGETS = "set_freqai_targets"
SIGNALS = ("populate_entry_trend", "populate_exit_trend")
FEATURES = (
    "feature_engineering_expand_all",
    "feature_engineering_expand_basic",
    "feature_engineering_standard",
)
# The callbacks whose answer changes a trade
DECIDING = (
    "custom_exit",
    "custom_sell",
    "custom_stoploss",
    "custom_roi",
    "custom_stake_amount",
    "custom_entry_price",
    "custom_exit_price",
    "confirm_trade_entry",
    "confirm_trade_exit",
    "adjust_trade_position",
    "adjust_entry_price",
    "adjust_exit_price",
    "adjust_order_price",
    "check_entry_timeout",
    "check_exit_timeout",
    "leverage",
)
CALLBACKS = (*DECIDING, "bot_loop_start", "order_filled", "plot_annotations")
TAGS = ("enter_tag", "exit_tag", "buy_tag")
_SIGNAL_COLUMNS = {"enter_long", "enter_short", "exit_long", "exit_short", "buy", "sell", *TAGS}
_CANDLE_COLUMNS = {"date", "open", "high", "low", "close", "volume"}
_OUR_LABELS = labels(MOST_LEVELS)
_LABEL = re.compile(r"&[-\w{}.%/]+")


class OldLabels:
    """Finds, in a strategy's source, the columns that another model made and who reads them."""

    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        self._indicators = code_of(strategy, "populate_indicators")
        self._signals = code_of(strategy, *SIGNALS, "populate_buy_trend", "populate_sell_trend")
        # The columns that are there with any model
        self._still_made = set(_CANDLE_COLUMNS)
        for code in (*self._indicators, *code_of(strategy, *FEATURES)):
            self._still_made.update(code.writes())
        # The old model's columns, as far as the config and the targets name them
        extra_returns = lookup(strategy.config, "freqai.extra_returns_per_train") or ()
        self._declared = {"DI_values", *extra_returns}
        for code in code_of(strategy, TARGETS):
            self._declared.update(code.writes(), _classes(code))

    def is_old(self, name: str) -> bool:
        """Say whether the other model made a column: a label, a statistic, or a probability."""
        pattern = ".*".join(map(re.escape, name.split(UNKNOWN)))
        if name.startswith("&") and any(re.fullmatch(pattern, label) for label in _OUR_LABELS):
            return False
        return name in self._declared or bool(_LABEL.fullmatch(name))

    def uses(self, method: str) -> list[Use]:
        """Return where a method reads an old column, or one that is computed from such."""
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
        """Return the old columns that these methods need in the frame, to run at all."""
        names = (use.name for code in code_of(self._strategy, *methods) for use in code.reads())
        wanted = {name for name in names if self.is_old(name)} - _CANDLE_COLUMNS
        unknown = {name for name in wanted if UNKNOWN in name}
        if unknown:  # such as f"{label}_mean", which may stand for any label's
            for label in self._declared:
                if label.startswith("&") and UNKNOWN not in label:
                    wanted |= {label, f"{label}_mean", f"{label}_std"}
        return sorted(wanted - unknown)

    def made_beside(self, signal: str) -> set[str]:
        """Return the indicators that a signal method also makes, and that need no old column."""
        written = {name for code in code_of(self._strategy, signal) for name in code.writes()}
        return written - _SIGNAL_COLUMNS - self._derived

    def tag_uses(self, method: str) -> list[Use]:
        """Return where a method compares something with a tag that the old signals set."""
        tags = {tag for code in self._signals for tag in _tags(code)}
        uses = []
        for code in code_of(self._strategy, method):
            for node in ast.walk(code.tree):
                if isinstance(node, ast.Compare) and re.search("tag|reason", ast.unparse(node)):
                    sides = (node.left, *node.comparators)
                    texts = [text for side in sides for text in code.texts(side)]
                    uses += [Use(text, code.place(node)) for text in texts if text in tags]
        return uses

    def _is_gone(self, name: str) -> bool:
        """Say whether a column was the old model's, and nothing else makes it."""
        return self.is_old(name) and name not in self._still_made

    @cached_property
    def _derived(self) -> set[str]:
        """The columns that the indicators and signals compute from old ones."""
        derived: set[str] = set()
        for _ in range(2):  # a helper may be listed after a caller that reads what it makes
            for code in (*self._indicators, *self._signals):
                self._add_derived(code, derived)
        return derived - _SIGNAL_COLUMNS - _CANDLE_COLUMNS - {"do_predict"}

    def _add_derived(self, code: Code, derived: set[str]) -> None:
        """Follow a function's assignments in order, and add each column that rests on old ones."""
        frames = _frame_variables(code)
        tainted: set[str] = set()  # the local variables that rest on old columns
        for statement in _assignments(code):
            columns = {use.name for use in code.reads(statement)}
            reads_old = columns & derived or any(map(self._is_gone, columns))
            if reads_old or _variables(statement, ast.Load) & tainted:
                derived.update(code.writes(statement))
                tainted |= _variables(statement, ast.Store) - frames


def _assignments(code: Code) -> list[ast.Assign | ast.AugAssign | ast.AnnAssign]:
    """Return a function's assignments, in the order of their lines."""
    kinds = ast.Assign | ast.AugAssign | ast.AnnAssign
    statements = (node for node in ast.walk(code.tree) if isinstance(node, kinds))
    return sorted(statements, key=lambda node: node.lineno)


def _variables(statement: ast.AST, context: type[ast.expr_context]) -> set[str]:
    """Return the variables that a statement reads (`ast.Load`) or assigns to (`ast.Store`)."""
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, context)}


def _frame_variables(code: Code) -> set[str]:
    """Return the variables that may hold the whole frame, which one old column does not taint."""
    compiled = code.function.__code__
    variables = set(compiled.co_varnames[: compiled.co_argcount])
    for node in ast.walk(code.tree):
        match node:
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
                variables.add(name)
    return variables


def _classes(code: Code) -> Iterator[str]:
    """Yield the names of a classifier's classes, for each of which it returns a column."""
    for statement in _assignments(code):
        labelled = any(name.startswith("&") for name in code.writes(statement))
        if statement.value and (labelled or "class_names" in ast.unparse(statement)):
            yield from _values(code, statement.value)


def _tags(code: Code) -> Iterator[str]:
    """Yield the entry and exit tags that a function sets."""
    for statement in _assignments(code):
        if statement.value and set(TAGS) & set(code.writes(statement)):
            yield from _values(code, statement.value)


def _values(code: Code, tree: ast.AST) -> set[str]:
    """Return the strings in an expression that are values, and not names of columns."""
    texts = {text for node in ast.walk(tree) for text in code.texts(node)}
    return texts - {use.name for use in code.reads(tree)} - {""}
