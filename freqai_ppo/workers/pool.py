"""Long-lived worker processes, each of which computes on one core.

They start as fresh interpreters. `multiprocessing` would import the `freqtrade` script in each,
and forking is unsafe in a bot, which has threads.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from freqai_ppo.errors import TrainingError
from freqai_ppo.workers.sharing import dumps, mapped

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

Report = Callable[[Any], None]  # hears of a task's progress
Task = Callable[[Any, Report], Any]  # from an argument and a report to a result
T = TypeVar("T")


def ignore(*_: object) -> None:
    """Do nothing with a task's progress."""


class Pool:
    """Up to `size` workers, started when they are first needed.

    Each worker is driven by one thread of this process, so the threads' queue is the pool's.
    """

    def __init__(self, size: int, niceness: int = 0) -> None:
        self.cores = size
        self._niceness = niceness
        self._threads = ThreadPoolExecutor(size, "freqai-ppo")
        self._workers: dict[int, _Worker] = {}  # by the thread that drives each
        self._lock = threading.Lock()
        self._closed = False
        Path(tempfile.gettempdir()).mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.mkdtemp(prefix="freqai-ppo-")
        self._remove_scratch = weakref.finalize(
            self, shutil.rmtree, self._scratch, ignore_errors=True
        )

    def has_lost_its_folder(self) -> bool:
        """Return whether its temporary folder is gone, as when a system cleans up unused ones."""
        return not Path(self._scratch).is_dir()

    def share(self, value: T) -> T:
        """Return a copy whose arrays, and every slice of them, reach a task without a copy."""
        try:
            return mapped(value, self._scratch)
        except OSError as error:
            raise TrainingError(
                f"The rows cannot be written to {self._scratch} ({error}). Free some space there, "
                "or point TMPDIR elsewhere."
            ) from error

    def submit(self, function: Task, argument: Any, report: Report = ignore) -> Future:
        """Run `function(argument, report)` in a worker. `report` is called in this process."""
        return self._threads.submit(lambda: self._worker().run(function, argument, report))

    def submit_all(
        self, function: Task, arguments: Sequence[Any], report: Callable[[int, Any], None] = ignore
    ) -> list[Future]:
        """Run the function on each argument. `report` is also told the argument's index."""
        return [
            self.submit(function, argument, partial(report, index))
            for index, argument in enumerate(arguments)
        ]

    def call(self, function: Callable[[], Any]) -> Any:
        """Do a short piece of work where it suits this pool: here, rather than behind members."""
        return function()

    def close(self) -> None:
        """Drop what is queued, and end the workers at once."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            workers = list(self._workers.values())
            self._workers = {}
        for worker in workers:
            worker.kill()
        self._threads.shutdown()
        for worker in workers:
            worker.release()
        self._remove_scratch()

    def kill_workers(self) -> None:
        """Fail the tasks that are running. Later ones get new workers."""
        with self._lock:
            for worker in self._workers.values():
                worker.kill()

    def _worker(self) -> "_Worker":
        """Return the calling thread's worker, and start one if it has none that lives."""
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise TrainingError("Training was stopped.")
            if thread in self._workers and self._workers[thread].has_ended():
                self._workers.pop(thread).release()
            if thread not in self._workers:
                self._workers[thread] = _Worker(self._scratch, self._niceness)
            return self._workers[thread]


def _group_options(niceness: int) -> dict[str, Any]:
    """Return the options of `Popen` that give a worker a process group of its own.

    Ctrl-C then reaches the parent alone, and one signal ends the worker with its children.
    """
    if sys.platform == "win32":
        priority = subprocess.BELOW_NORMAL_PRIORITY_CLASS if niceness else 0
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | priority}
    return {"process_group": 0}


class _Worker:
    """This process's end of one worker. `worker.py` is the other end."""

    def __init__(self, scratch: str, niceness: int) -> None:
        paths = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": scratch}
        self._process = subprocess.Popen(
            [sys.executable, "-Pm", "freqai_ppo.workers.worker", scratch, str(niceness)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | paths,
            **_group_options(niceness),
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout

    def run(self, function: Task, argument: Any, report: Report) -> Any:
        """Send a task, pass on its progress, and return its result."""
        # Pickled twice, so that a task that cannot be loaded fails like any other.
        task = dumps((function, argument))
        with self._noticing_death():
            pickle.dump(task, self._requests)
            self._requests.flush()
        while True:
            with self._noticing_death():
                kind, value = pickle.load(self._replies)
            if kind == "done":
                return value
            if kind == "refused":
                raise TrainingError(value)
            if kind == "failed":
                raise TrainingError(f"A worker process raised an error:\n{value}")
            report(value)

    def has_ended(self) -> bool:
        """Return whether the process has ended."""
        return self._process.poll() is not None

    def kill(self) -> None:
        """End the process at once, with any that it has started."""
        if self.has_ended():
            return
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def release(self) -> None:
        """Wait for the process to end, and close its pipes."""
        self._process.wait()
        self._replies.close()
        with suppress(OSError):
            self._requests.close()

    @contextmanager
    def _noticing_death(self) -> Iterator[None]:
        """Turn a broken pipe into an error that says that the worker died."""
        try:
            yield
        except (EOFError, OSError, pickle.UnpicklingError):  # on Windows a dead pipe is EINVAL
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=5)
            self.kill()
            raise TrainingError(
                f"A worker process died (status {self._process.wait()}). If the system killed it "
                "for memory, lower rl_config.cpu_count, or use fewer features or candles."
            ) from None
