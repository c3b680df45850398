"""Workers that are forked before a command begins, and so need not import torch again.

Each is a child of the command, and runs the real worker on real pipes. A command that needs more
of them starts the rest as it always does.
"""

import ctypes
import json
import os
import platform
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from types import SimpleNamespace

from freqai_ppo.workers import pool

_M_TRIM_THRESHOLD = -1  # mallopt's names
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


class Spare:
    """As much of a `Popen` as the pool uses."""

    def __init__(self, others):
        requests = os.pipe()
        replies = os.pipe()
        self.stdin = os.fdopen(requests[1], "wb")
        self.stdout = os.fdopen(replies[0], "rb")
        self.pid = os.fork()
        self._status = None
        self._lock = threading.Lock()
        if not self.pid:
            for spare in (*others, self):  # else none would see its pipe close
                spare.stdin.close()
                spare.stdout.close()
            os.dup2(requests[0], 0)
            os.dup2(replies[1], 1)
        os.close(requests[0])
        os.close(replies[1])
        if not self.pid:
            _work()
        os.setpgid(self.pid, 0)

    def start(self, command, env, **_):
        self.stdin.write(json.dumps([command[2:], env]).encode() + b"\n")
        self.stdin.flush()
        return self

    def poll(self):
        with self._lock:
            if self._status is None:
                has_ended, status = os.waitpid(self.pid, os.WNOHANG)
                if has_ended:
                    self._status = os.waitstatus_to_exitcode(status)
            return self._status

    def wait(self, timeout=float("inf")):
        began = time.monotonic()
        while self.poll() is None:
            if time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.005)
        return self._status

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _work():
    try:
        # Unbuffered, since the first task follows on the same pipe.
        with open(0, "rb", buffering=0, closefd=False) as requests:
            line = requests.readline()
        if line:
            sys.argv, env = json.loads(line)
            os.environ.update(env)
            sys.path[:] = env["PYTHONPATH"].split(os.pathsep)
            tempfile.tempdir = None
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def keep_freed_memory():
    """Have glibc reuse large blocks, as in a fresh worker. Page faults are a tenth of a command."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)


def keep_one_heap():
    """Else glibc gives new threads up to eight heaps a core, whose filling looks like a leak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def keep_spares(count):
    """Fork this process's first workers now. Call it while there are no threads."""
    keep_freed_memory()
    spares = []
    for _ in range(count):
        spares.append(Spare(spares))

    def start(*arguments, **options):
        return (spares.pop().start if spares else subprocess.Popen)(*arguments, **options)

    pool.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start})
