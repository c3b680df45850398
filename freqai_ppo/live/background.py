"""Work that the trading loop needs, and must not wait for: it has stop-losses to check."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")
MOMENT = 0.5  # seconds that the loop does wait


class NotYet(BaseException):
    """Ask again in the next loop. freqtrade would log any Exception as the strategy's fault."""


class Aside(Generic[T]):
    """One piece at a time, in the order in which they were asked for."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "freqai-ppo-deciding")
        self._asked: dict[str, tuple[Hashable, Future[T]]] = {}

    @property
    def busy(self) -> bool:
        return not all(future.done() for _, future in list(self._asked.values()))

    def result(self, pair: str, candle: Hashable, work: Callable[[], T]) -> T:
        """The work is done once for a pair and a candle, however often it is asked for."""
        patience = 0 if self.busy else MOMENT
        if pair not in self._asked or self._asked[pair][0] != candle:
            self._asked[pair] = candle, self._thread.submit(work)
        if not wait([self._asked[pair][1]], patience).done:
            raise NotYet
        return self._asked.pop(pair)[1].result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def in_thread(work: Callable[[], T]) -> Future[T]:
    executor = ThreadPoolExecutor(1, "freqai-ppo-aside")
    future = executor.submit(work)
    executor.shutdown(wait=False)
    return future
