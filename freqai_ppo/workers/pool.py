"""Long-lived worker processes, each on one thread.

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

# Else glibc hands each batch's arrays back to the system, and faults them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}

_NEW_PROCESS_GROUP, _BELOW_NORMAL_PRIORITY = 0x200, 0x4000  # Windows', which only it defines

Report = Callable[[Any], None]
T = TypeVar("T")


class Pool:
    """Up to `size` workers, started when they are first needed."""

    elastic = False  # whether it may run far more tasks at once than this machine has cores

    def __init__(self, size: int, niceness: int = 0) -> None:
        self.cores, self._niceness = size, niceness
        self._threads = ThreadPoolExecutor(size, "freqai-ppo")
        self._workers: dict[int, _Worker] = {}  # by the thread that drives each
        self._lock = threading.Lock()
        self._closed = False
        Path(tempfile.gettempdir()).mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.mkdtemp(prefix="freqai-ppo-")
        self._removal = weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)

    def has_lost_its_folder(self) -> bool:
        """A system's cleaner removes temporary folders that have lain unused for days."""
        return not Path(self._scratch).is_dir()

    def share(self, value: T) -> T:
        """A copy whose arrays, and every slice of them, reach a task without being copied again."""
        try:
            return mapped(value, self._scratch)
        except OSError as error:
            raise TrainingError(
                f"The rows cannot be written to {self._scratch} ({error}). Free some space there, "
                "or point TMPDIR elsewhere."
            ) from error

    def submit(
        self, function: Callable[[Any, Report], Any], argument: Any, report: Report = lambda _: None
    ) -> Future:
        """Run `function(argument, report)` in a worker. `report` is called in this process."""
        return self._threads.submit(lambda: self._worker().run(function, argument, report))

    def submit_all(
        self,
        function: Callable[[Any, Report], Any],
        arguments: Sequence[Any],
        report: Callable[[int, Any], None],
    ) -> list[Future]:
        """Tasks that share arrays. `report` is also told which of them it hears from."""
        return [self.submit(function, a, partial(report, n)) for n, a in enumerate(arguments)]

    def call(self, function: Callable[[], Any]) -> Any:
        """Do a short piece of work where it suits this pool: here, rather than behind agents."""
        return function()

    def close(self) -> None:
        """Drop what is queued, and end the workers at once."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            workers, self._workers = self._workers.values(), {}
        for worker in workers:
            worker.kill()
        self._threads.shutdown()
        for worker in workers:
            worker.release()
        self._removal()

    def kill_workers(self) -> None:
        """Fail the tasks that are running. Later ones get new workers."""
        with self._lock:
            for worker in self._workers.values():
                worker.kill()

    def _worker(self) -> "_Worker":
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise TrainingError("Training was stopped.")
            if thread in self._workers and self._workers[thread].has_ended():
                self._workers.pop(thread).release()
            if thread not in self._workers:
                self._workers[thread] = _Worker(self._scratch, self._niceness)
            return self._workers[thread]


def apart(niceness: int, system: str = os.name) -> dict[str, Any]:
    """In a group of its own, Ctrl-C reaches the parent alone, and one signal ends its children."""
    if system == "nt":
        return {"creationflags": _NEW_PROCESS_GROUP | _BELOW_NORMAL_PRIORITY * bool(niceness)}
    return {"process_group": 0}


class _Worker:
    def __init__(self, scratch: str, niceness: int) -> None:
        paths = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": scratch}
        self._process = subprocess.Popen(
            [sys.executable, "-Pm", "freqai_ppo.workers.worker", scratch, str(niceness)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | _KEEP_MEMORY | paths,
            **apart(niceness),
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def run(self, function: Callable, argument: Any, report: Report) -> Any:
        # Pickled twice, so that a task that cannot be loaded fails like any other.
        task = dumps((function, argument))
        with self._alive():
            pickle.dump(task, self._requests)
            self._requests.flush()
        while (reply := self._reply())[0] == "progress":
            report(reply[1])
        kind, value = reply
        if kind == "refused":
            raise TrainingError(value)
        if kind == "failed":
            raise TrainingError(f"A worker process raised an error:\n{value}")
        return value

    def _reply(self) -> tuple[str, Any]:
        with self._alive():
            return pickle.load(self._replies)

    @contextmanager
    def _alive(self) -> Iterator[None]:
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

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        if self.has_ended():
            return
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def release(self) -> None:
        self._process.wait()
        self._replies.close()
        with suppress(OSError):
            self._requests.close()
