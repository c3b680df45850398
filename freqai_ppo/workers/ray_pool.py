"""The pool's queue, as Ray tasks.

Ray ends a driver whose cluster has died, so a bot must not be one. The local pool's workers are
the drivers instead: each hands one window to Ray, which does all the scheduling.
"""

import logging
import os
import pickle
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from threadpoolctl import threadpool_limits

from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.workers.pool import Pool, Report
from freqai_ppo.workers.sharing import dumps, dumps_apart, loads_apart

PATIENCE = 5  # seconds, for the cluster's head to answer
JOINING = 120  # seconds, for a cluster without CPUs to get a worker node
RETRIES = 3  # of a task whose worker died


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


@dataclass(frozen=True)
class Batch:
    address: str
    tasks: list[bytes]
    files: list[str]  # the arrays that the tasks share


def run_batch(batch: Batch, report: Callable[[Any], None]) -> list[bytes]:
    import ray

    connect(batch.address)
    arrays = [ray.put(np.load(file)) for file in batch.files]
    remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_runner())
    waiting = {remote.remote(release(), task, *arrays): n for n, task in enumerate(batch.tasks)}
    results, checked = {}, time.monotonic()
    staffed = checked  # when the cluster last had a CPU
    while waiting:
        for done in ray.wait(list(waiting), timeout=1)[0]:
            number = waiting.pop(done)
            try:
                results[number], progress = ray.get(done)
            except ray.exceptions.RayError as error:
                for other in waiting:
                    ray.cancel(other)
                raise TrainingError(f"A Ray task failed: {error}") from None
            if progress:
                report((number, progress))
        if time.monotonic() - checked > PATIENCE:
            checked = time.monotonic()
            knock(batch.address)
            if ray.cluster_resources().get("CPU"):
                staffed = checked
            elif checked - staffed > JOINING:
                for task in waiting:
                    ray.cancel(task)
                raise TrainingError(
                    f"The Ray cluster at {batch.address} has had no CPU for {JOINING} s. Start a "
                    "worker node, or remove rl_config.ray_address."
                )
    return [results[number] for number in range(len(results))]


def connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    knock(address)
    if not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (RuntimeError, ConnectionError, ValueError) as error:
            raise TrainingError(f"The Ray cluster at {address} cannot be used: {error}") from None


def release() -> str:
    try:
        return version("freqai-ppo")
    except PackageNotFoundError:
        return "unknown"


def run_task(task: bytes, arrays: tuple[Any, ...]) -> tuple[bytes, Any]:
    """The result stays packed, so that the driver need not import what it is made of."""
    function, argument = loads_apart(task, arrays)
    progress: list[Any] = [None]
    with threadpool_limits(1):
        return dumps(function(argument, progress.append)), progress[-1]


def _runner() -> Callable[..., tuple[bytes, Any]]:
    # A nested function travels by value, so that it runs even where this package is missing.
    def run(wanted: str, task: bytes, *arrays: Any) -> tuple[bytes, Any]:
        try:
            from freqai_ppo.workers import ray_pool

            found = ray_pool.release()
        except ImportError:
            found = "no version"
        if found != wanted:
            raise RuntimeError(
                f"A Ray worker has {found} of freqai-ppo, and this machine has {wanted}. Install "
                "the same version on every node."
            )
        return ray_pool.run_task(task, arrays)

    return run


def knock(address: str) -> None:
    """Ray itself goes on trying for minutes."""
    if address in ("auto", "local"):  # Ray finds or starts the cluster, and then knows where it is
        import ray

        if not ray.is_initialized():
            return
        address = ray.get_runtime_context().gcs_address
    url = urlsplit(address if "://" in address else f"//{address}")
    try:
        port = url.port or (10001 if url.scheme else 6379)
        socket.create_connection((url.hostname or "", port), PATIENCE).close()
    except (OSError, ValueError) as error:
        raise TrainingError(
            f"The Ray cluster at {address} does not answer ({error}). Start it, or remove "
            "rl_config.ray_address."
        ) from None
