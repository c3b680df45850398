"""The one process that is connected to Ray, and what runs on the cluster's nodes.

Ray is an extra, and slow to load, so each function that needs it imports it.
"""

import logging
import os
import socket
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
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
_HEAD_PORT = 6379  # Ray's default
_CLIENT_PORT = 10001  # its default for an address that begins with ray://
_WAIT = 0.05  # seconds for a result, after which new tasks are taken


class DriverRequest(NamedTuple):
    """What the pool tells the driver in one exchange."""

    address: str
    new: dict[int, tuple[bytes, list[str]]]  # by number, each task and the files that it maps
    wanted: set[int]  # every task that is still waited for


class DriverReply(NamedTuple):
    """What the driver answers."""

    done: dict[int, tuple[bytes, Any]]  # by number, a pickled result and the last progress
    failed: dict[int, str]  # by number, the error's message
    cores: int  # of the whole cluster


def exchange(request: DriverRequest, joining: Callable[[bool], None]) -> DriverReply:
    """Hand new tasks to Ray, cancel those that are no longer wanted, and return what has ended."""
    connect(request.address, joining)
    return _driver().exchange(request)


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


def knock(address: str) -> None:
    """Raise if the head takes no connection where Ray looks for it. Ray would try for minutes."""
    import ray

    if address in ("auto", "local"):  # Ray finds or starts the cluster, and then knows where it is
        if not ray.is_initialized():
            return
        address = ray.get_runtime_context().gcs_address
    url = urlsplit(address if "://" in address else f"//{address}")
    try:
        port = url.port or (_CLIENT_PORT if url.scheme else _HEAD_PORT)
        socket.create_connection((url.hostname or "", port), PATIENCE).close()
    except (OSError, ValueError) as error:
        raise TrainingError(
            f"The Ray cluster at {address} does not answer ({error}). Start it, or remove "
            "rl_config.ray_address."
        ) from None
    if url.hostname not in _LOOPBACK or url.scheme or ray.is_initialized():
        return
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


@cache
def _driver() -> "_Driver":
    return _Driver()


class _Driver:
    """The tasks that Ray is running, and the rows that its object store holds for them."""

    def __init__(self) -> None:
        import ray

        self._remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_node_function())
        self._stored: dict[str, Any] = {}  # by file, its object in the store
        self._running: dict[Any, int] = {}  # by Ray's reference, each task's number
        self._checked_at = -np.inf
        self._had_cpus_at = -np.inf
        self._cores = 0

    def exchange(self, request: DriverRequest) -> DriverReply:
        """Carry out one request."""
        import ray

        for task, number in list(self._running.items()):
            if number not in request.wanted:
                ray.cancel(task)
                del self._running[task]
        self._check_cluster(request.address)
        if request.new:
            self._submit(request.new)
        lost = request.wanted.difference(self._running.values())
        failed = dict.fromkeys(lost, "The process that talks to Ray died.")
        done = {}
        for task in self._ended():
            number = self._running.pop(task)
            try:
                done[number] = ray.get(task)
            except ray.exceptions.RayError as error:
                failed[number] = f"A Ray task failed: {error}"
        return DriverReply(done, failed, self._cores)

    def _submit(self, tasks: dict[int, tuple[bytes, list[str]]]) -> None:
        """Start these tasks. Each file enters the object store once, and leaves it once deleted."""
        import ray

        self._stored = {file: rows for file, rows in self._stored.items() if Path(file).exists()}
        for number, (content, files) in tasks.items():
            for file in set(files).difference(self._stored):
                self._stored[file] = ray.put(np.asarray(np.memmap(file, mode="r")))
            arrays = [self._stored[file] for file in files]
            self._running[self._remote.remote(release(), content, *arrays)] = number

    def _ended(self) -> list[Any]:
        """Wait a moment for a task to end, and return all that have."""
        import ray

        tasks = list(self._running)
        if not tasks or not ray.wait(tasks, timeout=_WAIT)[0]:
            return []
        return ray.wait(tasks, num_returns=len(tasks), timeout=0)[0]

    def _check_cluster(self, address: str) -> None:
        """Raise if the head has died, or if tasks have waited too long for a CPU."""
        import ray

        now = time.monotonic()
        if self._running and now - self._checked_at < PATIENCE:
            return
        knock(address)
        self._checked_at = now
        self._cores = int(ray.cluster_resources().get("CPU", 0))
        if self._cores or not self._running:
            self._had_cpus_at = now
        elif now - self._had_cpus_at > JOINING:
            raise TrainingError(
                f"The Ray cluster at {address} has had no CPU for {JOINING} s. Start a worker "
                "node, or remove rl_config.ray_address."
            )


@cache
def release() -> str:
    """Return the installed version of this package, which every node must share."""
    return version("freqai-ppo")


def run_task(task: bytes, arrays: tuple[Any, ...]) -> tuple[bytes, Any]:
    """Run a task on a node, and return its pickled result and its last progress.

    The result stays pickled, so that the driver need not import what it is made of.
    """
    function, argument = loads_apart(task, arrays)
    progress: list[Any] = [None]
    with threadpool_limits(1):
        result = function(argument, progress.append)
    return dumps(result), progress[-1]


def _node_function() -> Callable[..., tuple[bytes, Any]]:
    """Return the function that Ray calls on a node: it checks the version, and runs the task."""

    # A nested function travels by value, so that it runs even where this package is missing.
    def run(wanted: str, task: bytes, *arrays: Any) -> tuple[bytes, Any]:
        try:
            from freqai_ppo.workers import ray_driver

            installed = ray_driver.release()
        except ImportError:
            installed = "no version"
        if installed != wanted:
            raise RuntimeError(
                f"A Ray worker has {installed} of freqai-ppo, and this machine has {wanted}. "
                "Install the same version on every node."
            )
        return ray_driver.run_task(task, arrays)

    return run
