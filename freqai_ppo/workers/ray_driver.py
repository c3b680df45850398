"""What a local worker does to have tasks run by Ray."""

import logging
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from threadpoolctl import threadpool_limits

from freqai_ppo.errors import TrainingError
from freqai_ppo.workers.sharing import dumps, loads_apart

PATIENCE = 5  # seconds, for the cluster's head to answer
RETRIES = 3  # of a task whose worker died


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
            _knock(batch.address)
    return [results[number] for number in range(len(results))]


def connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    _knock(address)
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
            from freqai_ppo.workers import ray_driver as driver

            found = driver.release()
        except ImportError:
            found = "no version"
        if found != wanted:
            raise RuntimeError(
                f"A Ray worker has {found} of freqai-ppo, and this machine has {wanted}. Install "
                "the same version on every node."
            )
        return driver.run_task(task, arrays)

    return run


def _knock(address: str) -> None:
    """Ray itself goes on trying for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    try:
        port = url.port or (10001 if url.scheme else 6379)
        socket.create_connection((url.hostname or "", port), PATIENCE).close()
    except (OSError, ValueError) as error:
        raise TrainingError(
            f"The Ray cluster at {address} does not answer ({error}). Start it, or remove "
            "rl_config.ray_address."
        ) from None
