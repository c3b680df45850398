"""The one process that is connected to Ray, and what runs on the cluster's nodes."""

import logging
import os
import socket
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
from threadpoolctl import threadpool_limits

from freqai_ppo.errors import TrainingError
from freqai_ppo.workers.sharing import dumps, loads_apart

PATIENCE = 5  # seconds, for the cluster's head to answer
JOINING = 120  # seconds, for a cluster without CPUs to get a worker node
RETRIES = 3  # of a task whose worker died
_LOOPBACK = ("localhost", "127.0.0.1", "::1")  # Ray puts the machine's address in their place
_WAIT = 0.05  # seconds for a result, after which new tasks are taken


class Order(NamedTuple):
    address: str
    new: dict[int, tuple[bytes, list[str]]]  # by number, each task and the files that it maps
    wanted: set[int]  # every task that is still waited for


class News(NamedTuple):
    done: dict[int, tuple[bytes, Any] | str]  # a result and the last progress, or a failure
    cores: int


def exchange(order: Order, joining: Callable[[bool], None]) -> News:
    connect(order.address, joining)
    return _driver().exchange(order)


@cache
def _driver() -> "_Driver":
    return _Driver()


class _Driver:
    def __init__(self) -> None:
        import ray

        self._remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_runner())
        self._stored: dict[str, Any] = {}  # by file, its object
        self._waiting: dict[Any, int] = {}
        self._checked = self._staffed = -np.inf  # the last, when the cluster had a CPU
        self._cores = 0

    def exchange(self, order: Order) -> News:
        import ray

        for task in [task for task, number in self._waiting.items() if number not in order.wanted]:
            ray.cancel(task)
            del self._waiting[task]
        self._check(order.address)
        if order.new:
            self._stored = {file: own for file, own in self._stored.items() if Path(file).exists()}
        for number, (task, files) in order.new.items():
            for file in set(files).difference(self._stored):
                self._stored[file] = ray.put(np.asarray(np.memmap(file, mode="r")))
            queued = self._remote.remote(release(), task, *map(self._stored.get, files))
            self._waiting[queued] = number
        lost = order.wanted.difference(self._waiting.values())
        done: dict[int, Any] = dict.fromkeys(lost, "The process that talks to Ray died.")
        if (tasks := list(self._waiting)) and ray.wait(tasks, timeout=_WAIT)[0]:
            for task in ray.wait(tasks, num_returns=len(tasks), timeout=0)[0]:
                number = self._waiting.pop(task)
                try:
                    done[number] = ray.get(task)
                except ray.exceptions.RayError as error:
                    done[number] = f"A Ray task failed: {error}"
        return News(done, self._cores)

    def _check(self, address: str) -> None:
        import ray

        if (now := time.monotonic()) - self._checked < PATIENCE and self._waiting:
            return
        knock(address)
        self._checked, self._cores = now, int(ray.cluster_resources().get("CPU", 0))
        if self._cores or not self._waiting:
            self._staffed = now
        elif now - self._staffed > JOINING:
            raise TrainingError(
                f"The Ray cluster at {address} has had no CPU for {JOINING} s. Start a worker "
                "node, or remove rl_config.ray_address."
            )


def connect(address: str, joining: Callable[[bool], None]) -> None:
    """Join the cluster, once. `joining` hears when Ray begins and ends that, to limit its time."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ray.is_initialized():
        return
    knock(address)
    joining(address != "local")  # that one is started first, which takes longer
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (RuntimeError, ConnectionError, ValueError) as error:
        raise TrainingError(f"The Ray cluster at {address} cannot be used: {error}") from None
    finally:
        joining(False)


@cache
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
            from freqai_ppo.workers import ray_driver

            found = ray_driver.release()
        except ImportError:
            found = "no version"
        if found != wanted:
            raise RuntimeError(
                f"A Ray worker has {found} of freqai-ppo, and this machine has {wanted}. Install "
                "the same version on every node."
            )
        return ray_driver.run_task(task, arrays)

    return run


def knock(address: str) -> None:
    """Raise if the head takes no connection where Ray looks for it. Ray tries for minutes."""
    import ray

    if address in ("auto", "local"):  # Ray finds or starts the cluster, and then knows where it is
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
    if url.hostname in _LOOPBACK and not (url.scheme or ray.is_initialized()):
        machine = ray.util.get_node_ip_address()
        try:
            socket.create_connection((machine, port), PATIENCE).close()
        except OSError as error:
            raise TrainingError(
                f"The Ray cluster at {address} answers only on loopback, and Ray looks for it at "
                f"this machine's address, {machine} ({error}). Start its head on that address. "
                "For a cluster that is all on loopback, set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 "
                "for its nodes and for freqtrade."
            ) from None
