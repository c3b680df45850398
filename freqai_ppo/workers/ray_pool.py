"""The pool's queue, as Ray tasks.

Ray ends a driver whose cluster has died, so a bot must not be one. The local pool's workers are
the drivers instead: each hands one window to Ray, which does all the scheduling.
"""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

from freqai_ppo.errors import UserError
from freqai_ppo.workers.pool import Pool, Report
from freqai_ppo.workers.ray_driver import Batch, connect, run_batch
from freqai_ppo.workers.sharing import dumps_apart


def require_ray() -> None:
    if not find_spec("ray"):
        raise UserError(
            "rl_config.ray_address needs Ray. Install this package with its extra: '.[ray]'."
        )


class RayPool(Pool):
    def __init__(self, address: str, windows: int) -> None:
        super().__init__(windows)
        self._address = address

    def submit_all(
        self,
        function: Callable[[Any, Report], Any],
        arguments: Sequence[Any],
        report: Callable[[int, Any], None],
    ) -> list[Future]:
        files: list[str] = []
        tasks = [dumps_apart((function, argument), files) for argument in arguments]
        batch = self.submit(run_batch, Batch(self._address, tasks, files), lambda r: report(*r))
        futures: list[Future] = [Future() for _ in arguments]
        batch.add_done_callback(partial(_hand_out, futures))
        return futures

    def call(self, function: Callable[[], Any]) -> Any:
        return self.submit_all(_called, [function], lambda *_: None)[0].result()

    def drive(self, function: Callable[[], Any]) -> Any:
        """Run it in a process that is connected to the cluster."""
        return self.submit(_driven, (self._address, function)).result()


def _called(function: Callable[[], Any], _: Report) -> Any:
    return function()


def _driven(task: tuple[str, Callable[[], Any]], _: Report) -> Any:
    connect(task[0])
    return task[1]()


def _hand_out(futures: Sequence[Future], batch: Future) -> None:
    for index, future in enumerate(futures):
        with suppress(InvalidStateError):  # nobody waits for it any more
            if batch.cancelled():
                future.cancel()
            elif batch.exception():
                future.set_exception(batch.exception())
            else:
                future.set_result(pickle.loads(batch.result()[index]))
