"""Workers that are forked before a command begins, and so need not import torch again.

Each is a child of the command, and runs the real worker on real pipes. A command that needs more
of them starts the rest as it always does.
"""

import json
import os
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


class Spare:
    """As much of a `Popen` as the pool uses."""

    def __init__(self, others):
        requests, replies = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(requests[1], "wb"), os.fdopen(replies[0], "rb")
        self.pid, self._status, self._lock = os.fork(), None, threading.Lock()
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
            if self._status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
                self._status = os.waitstatus_to_exitcode(ended[1])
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
            sys.path[:], tempfile.tempdir = env["PYTHONPATH"].split(os.pathsep), None
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def keep_spares(count):
    """Call it while this process has no threads."""
    spares = []
    for _ in range(count):
        spares.append(Spare(spares))

    def start(*arguments, **options):
        return (spares.pop().start if spares else subprocess.Popen)(*arguments, **options)

    pool.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start})
