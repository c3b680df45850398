"""Work that the trading loop must not wait for, since it has stop-losses to check."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    """One thread beside the trading loop. It runs one job at a time, and chores in between.

    The loop collects a job's result. Nobody awaits a chore.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "freqai-ppo-deciding")
        self._job: Future[T] | None = None

    @property
    def is_free(self) -> bool:
        """Whether the last job has been collected, so that another may start."""
        return self._job is None

    def start(self, job: Callable[[], T]) -> None:
        """Start a job, and return at once."""
        assert self.is_free
        self._job = self._thread.submit(job)

    def await_job(self) -> bool:
        """Wait until the job has ended, and return whether there is one to collect."""
        if self._job:
            wait([self._job])
        return not self.is_free

    def collect(self, patience: float = 0) -> T | None:
        """Return the job's result, once, if it ends within `patience` seconds. Else return None.

        If the job has raised an error, so does this.
        """
        job = self._job
        if job is None or not wait([job], patience).done:
            return None
        self._job = None
        return job.result()

    def add_chore(self, chore: Callable[[], None]) -> None:
        """Have this done after what the thread has in hand. Any thread may ask."""
        with suppress(RuntimeError):  # it has been closed
            self._thread.submit(chore)

    def close(self) -> None:
        """Wait for what is under way, and drop the rest."""
        self._thread.shutdown(cancel_futures=True)


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Start work that may hang on a download, so that the caller can give up waiting for it."""
    executor = ThreadPoolExecutor(1, "freqai-ppo-download")
    future = executor.submit(work)
    executor.shutdown(wait=False)
    return future


FIRST_PAUSE = 60  # seconds
LONGEST_PAUSE = 3600


def pause_after(failures: int) -> int:
    """Return the seconds to wait after this many failures in a row. Each doubles the pause."""
    return min(FIRST_PAUSE * 2 ** min(failures - 1, 10), LONGEST_PAUSE)
