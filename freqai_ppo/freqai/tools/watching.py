"""A frame that notes which of its columns the user's code reads and writes, and on which lines."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pandas import DataFrame, Series

from freqai_ppo.freqai.users_code import Place, Use, is_users_file

# The functions, here and in pandas, that look a column up for their caller
_PASSING_ON = ("_uses", "__getitem__", "__setitem__", "get", "__getattr__")


@dataclass
class Accesses:
    """The columns that were read and written."""

    reads: set[Use] = field(default_factory=set)
    writes: set[Use] = field(default_factory=set)


_accesses: ContextVar[Accesses] = ContextVar("accesses")


@contextmanager
def watching() -> Iterator[Accesses]:
    """Collect the accesses to any `WatchedFrame`, and to any part of one."""
    accesses = Accesses()
    token = _accesses.set(accesses)
    try:
        yield accesses
    finally:
        _accesses.reset(token)


class _Watched:
    """What a frame and its rows have in common. pandas makes their parts by these constructors."""

    def __getitem__(self, key: Any) -> Any:
        _accesses.get(Accesses()).reads.update(_uses(key))
        return super().__getitem__(key)  # type: ignore[misc]

    def __setitem__(self, key: Any, value: Any) -> None:
        _accesses.get(Accesses()).writes.update(_uses(key))
        super().__setitem__(key, value)  # type: ignore[misc]


class _WatchedRow(_Watched, Series):
    @property
    def _constructor(self) -> type:
        return _WatchedRow


class WatchedFrame(_Watched, DataFrame):
    """A frame whose accesses `watching` collects."""

    _constructor_sliced = _WatchedRow

    @property
    def _constructor(self) -> type:
        return WatchedFrame


def _uses(key: Any) -> list[Use]:
    """Return the names in a key, if it is the user's own code that asks for them."""
    names = [name for name in (key if isinstance(key, list) else [key]) if isinstance(name, str)]
    caller: Any = inspect.currentframe()
    while caller.f_code.co_name in _PASSING_ON:
        caller = caller.f_back
    file = Path(caller.f_code.co_filename)
    if not is_users_file(file):
        return []
    return [Use(Place(file, caller.f_lineno), name) for name in names]
