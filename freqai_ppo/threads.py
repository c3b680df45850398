"""Array work on several cores of this process. Results never depend on how many there are."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
_cores = 1  # a worker has no more, and a bot must leave the interpreter to its trading loop


def allow_cores(count: int) -> None:
    """Set how many threads `in_parallel` may use, for the whole process."""
    global _cores
    _cores = count


def in_parallel(function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    """Return the function's result for each item, in order."""
    items = list(items)
    size = min(_cores, len(items))
    if size < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(size, "freqai-ppo-core") as threads:
        return list(threads.map(function, items))
