"""Array work on several cores of this process. Results never depend on how many there are."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
_cores = 1  # a worker has no more, and a bot must leave the interpreter to its trading loop


def allow_cores(count: int) -> None:
    global _cores
    _cores = count


def in_parallel(function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    if (size := min(_cores, len(items := list(items)))) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(size, "freqai-ppo-core") as threads:
        return list(threads.map(function, items))
