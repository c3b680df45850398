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
from freqai_ppo.workers.pool import Pool, Report
from freqai_ppo.workers.ray_driver import Order, connect, exchange, knock
from freqai_ppo.workers.sharing import File, dumps_apart

TO_JOIN = 30  # seconds, for Ray to join a cluster


def require_ray() -> None:
    if not find_spec("ray"):
        raise UserError(
            "rl_config.ray_address needs Ray. Install this package with its extra: '.[ray]'."
        )


@dataclass
class _Task:
    content: bytes
    files: list[File]  # which last while they are held
    report: Report
    future: Future = field(default_factory=Future)
    sent: bool = False


class RayPool(Pool):
    elastic = True

    def __init__(self, address: str, cores: int) -> None:
        """It has at least these `cores`, and all of the cluster's once it has heard of them."""
        super().__init__(1)
        self._address, self.cores = address, cores
        self._tasks: dict[int, _Task] = {}
        self._numbers, self._queue = count(), threading.Lock()
        self._serving = False

    def submit_all(
        self,
        function: Callable[[Any, Report], Any],
        arguments: Sequence[Any],
        report: Callable[[int, Any], None],
    ) -> list[Future]:
        tasks = [
            _Task(*dumps_apart((function, argument)), partial(report, n))
            for n, argument in enumerate(arguments)
        ]
        with self._queue:
            self._tasks |= {next(self._numbers): task for task in tasks}
            if not self._serving:
                threading.Thread(target=self._serve, name="freqai-ppo-ray", daemon=True).start()
            self._serving = True
        return [task.future for task in tasks]

    def call(self, function: Callable[[], Any]) -> Any:
        return self.submit_all(_called, [function], lambda *_: None)[0].result()

    def drive(self, function: Callable[[], Any]) -> Any:
        """Run it in the process that is connected to the cluster."""
        return self._in_driver(_driven, (self._address, function))

    def _in_driver(self, function: Callable[[Any, Report], Any], argument: Any) -> Any:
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
        while self._serving_on():
            with self._queue:
                tasks = {n: task for n, task in self._tasks.items() if not task.future.done()}
                self._tasks = dict(tasks)
            try:
                self._exchange(tasks)
            except Exception as error:
                error = TrainingError("Training was stopped.") if self._closed else error
                for task in tasks.values():
                    with suppress(InvalidStateError):  # nobody waits for it any more
                        task.future.set_exception(error)

    def _serving_on(self) -> bool:
        with self._queue:
            self._serving = bool(self._tasks)
            return self._serving

    def _exchange(self, tasks: dict[int, _Task]) -> None:
        new = {
            number: (task.content, [str(file.filename) for file in task.files])
            for number, task in tasks.items()
            if not task.sent
        }
        news = self._in_driver(exchange, Order(self._address, new, set(tasks)))
        self.cores = max(self.cores, news.cores)
        for number in new:
            tasks[number].sent = True
        for number, outcome in news.done.items():
            with suppress(InvalidStateError):
                if isinstance(outcome, str):
                    tasks[number].future.set_exception(TrainingError(outcome))
                    continue
                if outcome[1]:
                    tasks[number].report(outcome[1])
                tasks[number].future.set_result(pickle.loads(outcome[0]))


def _called(function: Callable[[], Any], _: Report) -> Any:
    return function()


def _driven(task: tuple[str, Callable[[], Any]], joining: Report) -> Any:
    address, function = task
    connect(address, joining)
    knock(address)  # it may have died since it was joined
    return function()
