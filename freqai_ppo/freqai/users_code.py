"""The user's own code in a strategy: its methods, the helpers that they name, and their lines."""

import dis
import inspect
import linecache
import site
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

import freqtrade

from freqai_ppo.text import printable

TARGETS = "set_freqai_targets"
SIGNALS = ("populate_entry_trend", "populate_exit_trend")
FEATURE_METHODS = (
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

TEMPLATES = Path(freqtrade.__file__).parent / "templates"
_LIBRARIES = [
    Path(sysconfig.get_path("stdlib")),
    Path(sysconfig.get_path("purelib")),
    TEMPLATES.parent,  # freqtrade
    Path(__file__).parents[1],  # this package
    Path(site.getusersitepackages()),
]


class Place(NamedTuple):
    """A line of source. It prints with its file's name and its code."""

    file: Path
    line: int

    @property
    def code(self) -> str:
        """What stands on that line."""
        return linecache.getline(str(self.file), self.line).strip()

    def __str__(self) -> str:
        return printable(f"{self.file.name}:{self.line}: {self.code}")


class Use(NamedTuple):
    """A column's or a tag's name, and a line that has it."""

    place: Place
    name: str


def is_users(function: object) -> bool:
    """Say whether the user defined this function. freqtrade's templates count as the user's."""
    module = getattr(function, "__module__", None) or ""
    is_library = module.startswith(("freqtrade.", "freqai_ppo."))
    return not is_library or module.startswith("freqtrade.templates.")


@cache
def is_users_file(file: Path) -> bool:
    """Say whether a file is the user's or one of freqtrade's templates, and no library's."""
    is_library = any(file.is_relative_to(folder) for folder in _LIBRARIES)
    return file.is_file() and (file.parent == TEMPLATES or not is_library)


def place_of_member(owner: object, name: str) -> Place | None:
    """Return where the user defined a method or a property, if they did and it has a source."""
    function = _users_function(inspect.getattr_static(owner, name, None))
    if not function:
        return None
    return Place(Path(function.__code__.co_filename), function.__code__.co_firstlineno)


def functions_of(strategy: object, *methods: str) -> list[FunctionType]:
    """Return those of these methods that the user wrote, and all of theirs that those name."""
    queue = [inspect.getattr_static(type(strategy), name, None) for name in methods]
    functions: dict[FunctionType, None] = {}
    while queue:
        function = _users_function(queue.pop())
        if function and function not in functions:
            functions[function] = None
            queue += [named for _, named in named_by(function, strategy)]
    return list(functions)


def named_by(function: FunctionType, strategy: object) -> Iterator[tuple[str, object]]:
    """Yield each attribute of the strategy's classes and each global that a function names."""
    for code in _within(function.__code__):
        for name in code.co_names:
            yield from ((name, named) for named in _meanings(name, function, strategy))


def texts_in(strategy: object, *methods: str) -> list[Use]:
    """Return each constant text that these methods or their helpers hold, with its line.

    That reaches the branches which a run of the method does not.
    """
    uses = set()
    for function in functions_of(strategy, *methods):
        file = Path(function.__code__.co_filename)
        for code in _within(function.__code__):
            for step in dis.get_instructions(code):
                values = [step.argval] if step.opcode in dis.hasconst else []
                if step.opcode in dis.hasname:
                    values = _meanings(step.argval, function, strategy)
                line = step.positions.lineno if step.positions else None
                uses |= {Use(Place(file, line or 0), text) for text in _texts(values)}
    return sorted(uses)


def _texts(value: object) -> list[str]:
    if isinstance(value, list | tuple | set | frozenset):
        return [text for part in value for text in _texts(part)]
    return [value] if isinstance(value, str) else []


def _meanings(name: str, function: FunctionType, strategy: object) -> list[object]:
    """Return what a name within a function may stand for."""
    return [*_members(strategy, name), function.__globals__.get(name)]


def _members(strategy: object, name: str) -> list[object]:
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


def _within(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of every function and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)
