import errno
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from freqai_ppo.errors import TrainingError
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.sharing import dumps
from tests import tasks
from tests.processes import wait_until_gone


@pytest.fixture
def pool():
    pool = Pool(2)
    yield pool
    pool.close()


def test_workers_are_reused_report_progress_and_may_print(pool):
    heard = []
    futures = [pool.submit(tasks.chatter, number, heard.append) for number in range(6)]
    workers = {future.result() for future in futures}
    assert sorted(heard) == list(range(6))
    assert len(workers) <= 2
    assert os.getpid() not in workers


def test_an_error_in_a_worker_shows_its_own_traceback(pool):
    with pytest.raises(TrainingError, match=r"(?s)tasks\.py.*in divide.*ZeroDivisionError"):
        pool.submit(tasks.divide, 0, print).result()
    assert pool.submit(tasks.divide, 4, print).result() == 0.25


def test_a_killed_worker_is_named_and_replaced(pool):
    with pytest.raises(TrainingError, match=r"died \(status -9\).*memory"):
        pool.submit(tasks.hang, None, lambda pid: os.kill(pid, signal.SIGKILL)).result()
    assert pool.submit(tasks.divide, 2, print).result() == 0.5


def test_closing_ends_a_busy_worker(pool):
    busy = threading.Event()
    workers = []
    pool.submit(tasks.hang, None, lambda pid: (workers.append(pid), busy.set()))
    assert busy.wait(60)
    pool.close()
    assert not psutil.pid_exists(workers[0])


def test_workers_end_when_their_parent_is_killed():
    script = (
        "from freqai_ppo.workers.pool import Pool; from tests import tasks;"
        "Pool(1).submit(tasks.hang, None, lambda pid: print(pid, flush=True)).result()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert wait_until_gone([worker]) == []


def test_no_library_in_a_worker_can_wait_behind_the_read_of_its_tasks(pool):
    assert pool.submit(tasks.reads_nothing, None).result()


def test_a_dead_pipe_as_windows_reports_it_is_a_dead_worker(monkeypatch):
    def invalid(*_):
        os.kill(worker, signal.SIGKILL)
        raise OSError(errno.EINVAL, "Invalid argument")

    with closing(Pool(1)) as pool:
        worker = pool.submit(tasks.chatter, 0).result()
        monkeypatch.setattr(pickle, "dump", invalid)
        with pytest.raises(TrainingError, match="A worker process died"):
            pool.submit(tasks.divide, 2).result()


def test_a_worker_gets_no_ctrl_c_and_a_bots_has_a_lower_priority():
    with closing(Pool(1, niceness=3)) as pool:
        worker = pool.submit(tasks.chatter, 0).result()
        assert os.getpgid(worker) == worker
        assert psutil.Process(worker).nice() == min(psutil.Process().nice() + 3, 19)


def test_any_slice_of_shared_rows_travels_without_its_values_while_one_file_lasts(pool):
    rows = np.arange(60_000.0).reshape(-1, 3)
    shared, other = pool.share((rows, -rows))
    assert pool.share(shared) is shared
    part = shared[15_000:100:-2, 1:]
    del shared, other
    (file,) = Path(pool._scratch).iterdir()
    assert len(dumps(part)) < 1000
    assert pool.submit(tasks.total_by_file, part).result() == rows[15_000:100:-2, 1:].sum()
    del part
    pool.submit(tasks.divide, 1).result()  # by now its thread has let go of the task before
    assert not file.exists()


def test_rows_that_a_closed_pool_shared_still_reach_the_next_pools_workers(pool):
    with closing(Pool(1)) as first:
        shared = first.share(np.ones(5000))
    for rows in (shared, pool.share(shared)):
        assert pool.submit(tasks.total_by_file, rows).result() == 5000
