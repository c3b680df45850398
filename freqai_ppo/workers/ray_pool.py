"""The pool's queue, as Ray tasks.

Ray ends a driver whose cluster has died, so a bot must not be one. The local pool's one worker is
the driver instead. It hands every task to Ray at once, which does all the scheduling.
"""

import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import count
from typing import Any

from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.workers.pool import Pool, Report, Task, ignore
from freqai_ppo.workers.ray_driver import DriverRequest, connect, exchange, knock
from freqai_ppo.workers.sharing import MappedFile, dumps_apart

TO_JOIN = 30  # seconds, for Ray to join a cluster


def require_ray() -> None:
    """Refuse to go on if Ray is not installed."""
    if not find_spec("ray"):
        raise UserError(
            "rl_config.ray_address needs Ray. Install this package with its extra: '.[ray]'."
        )


@dataclass
class _QueuedTask:
    """A task that has not ended."""

    content: bytes
    files: list[MappedFile]  # which last while they are held
    report: Report
    future: Future = field(default_factory=Future)
    sent: bool = False


class RayPool(Pool):
    """A pool whose tasks run on a Ray cluster.

    It counts at least these `cores`, and all of the cluster's once it has heard of them.
    """

    def __init__(self, address: str, cores: int) -> None:
        super().__init__(1)
        self.cores = cores
        self._address = address
        self._tasks: dict[int, _QueuedTask] = {}  # by number
        self._numbers = count()
        self._tasks_lock = threading.Lock()
        self._serving = False  # whether a thread is exchanging tasks with the driver

    def submit_all(
        self, function: Task, arguments: Sequence[Any], report: Callable[[int, Any], None] = ignore
    ) -> list[Future]:
        """Run the function on each argument, on the cluster. Only its last progress is heard."""
        tasks = []
        for index, argument in enumerate(arguments):
            content, files = dumps_apart((function, argument))
            tasks.append(_QueuedTask(content, files, partial(report, index)))
        with self._tasks_lock:
            self._tasks |= {next(self._numbers): task for task in tasks}
            if not self._serving:
                threading.Thread(target=self._serve, name="freqai-ppo-ray", daemon=True).start()
            self._serving = True
        return [task.future for task in tasks]

    def call(self, function: Callable[[], Any]) -> Any:
        """Run a function on the cluster, and return its result."""
        return self.submit_all(_call, [function])[0].result()

    def drive(self, function: Callable[[], Any]) -> Any:
        """Run a function in the process that is connected to the cluster."""
        return self._in_driver(_call_connected, (self._address, function))

    def _in_driver(self, function: Task, argument: Any) -> Any:
        """Run a task that may first join the cluster. Only a kill ends Ray's minutes of trying."""
        overdue = threading.Event()

        def give_up() -> None:
            overdue.set()
            self.kill_workers()

        def joining(has_begun: bool) -> None:
            if has_begun:
                deadline.start()
            else:
                deadline.cancel()

        deadline = threading.Timer(TO_JOIN, give_up)
        deadline.daemon = True
        try:
            return self.submit(function, argument, joining).result()
        except TrainingError:
            if not overdue.is_set():
                raise
            raise TrainingError(
                f"The Ray cluster at {self._address} could not be joined within {TO_JOIN} s. "
                "Check that this is a running head's address, that this machine is one of its "
                "nodes, and that all nodes reach each other. Or remove rl_config.ray_address."
            ) from None
        finally:
            deadline.cancel()

    def _serve(self) -> None:
        """Exchange tasks and results with the driver, until no task is left."""
        while True:
            with self._tasks_lock:
                tasks = {n: task for n, task in self._tasks.items() if not task.future.done()}
                had_tasks = bool(self._tasks)
                self._tasks = dict(tasks)
                # After the last task is cancelled, one more exchange tells the driver of it.
                if not had_tasks:
                    self._serving = False
                    return
            try:
                self._exchange(tasks)
            except Exception as error:
                failure = TrainingError("Training was stopped.") if self._closed else error
                for task in tasks.values():
                    with suppress(InvalidStateError):  # nobody waits for it any more
                        task.future.set_exception(failure)

    def _exchange(self, tasks: dict[int, _QueuedTask]) -> None:
        """Send the driver those tasks that it lacks, and settle the futures of those that ended."""
        new = {
            number: (task.content, [str(file.filename) for file in task.files])
            for number, task in tasks.items()
            if not task.sent
        }
        reply = self._in_driver(exchange, DriverRequest(self._address, new, set(tasks)))
        self.cores = max(self.cores, reply.cores)
        for number in new:
            tasks[number].sent = True
        for number, message in reply.failed.items():
            with suppress(InvalidStateError):
                tasks[number].future.set_exception(TrainingError(message))
        for number, (result, progress) in reply.done.items():
            if progress:
                tasks[number].report(progress)
            with suppress(InvalidStateError):
                tasks[number].future.set_result(pickle.loads(result))


def _call(function: Callable[[], Any], _: Report) -> Any:
    return function()


def _call_connected(task: tuple[str, Callable[[], Any]], joining: Report) -> Any:
    """Join the cluster at the task's address, and call its function."""
    address, function = task
    connect(address, joining)
    knock(address)  # it may have died since it was joined
    return function()
