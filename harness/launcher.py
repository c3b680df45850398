"""Real commands in processes of their own, forked from one that has done the slow imports."""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from harness.spares import keep_spares

_SLOW = (
    "freqtrade.main",
    "freqtrade.optimize.backtesting",
    "freqtrade.worker",
    "freqtrade.freqai.RL.BaseReinforcementLearningModel",
    "freqtrade.data.history.datahandlers.featherdatahandler",
    "freqai_ppo.freqai.model",
    "freqai_ppo.freqai.strategy",
    "freqai_ppo.training.member",
)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_WITH_SPARES = ("freqtrade", "freqai_ppo")  # for a bot, its plan decides


def environment():
    # Under PYTEST_VERSION, freqtrade leaves its logging unconfigured.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTEST_VERSION"}
    return inherited | {"COLUMNS": "1000", "PYTHONPATH": str(Path(__file__).parents[1])}


class Launcher:
    """It runs one command at a time."""

    def __init__(self, patience=600):
        """A command that takes more seconds than that hangs, and is ended."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        # A fork is safe only while there are no threads.
        self._server = subprocess.Popen(
            [sys.executable, __file__], env=environment() | ONE_THREAD, **pipes
        )
        self.pid = None
        self._patience = patience

    def start(self, folder, log, module, arguments, env=None, spares=True):
        """Fork a command. Without `spares`, its workers start fresh, as a user's do."""
        self.kill()
        words = list(map(str, arguments))
        request = [str(folder), str(log), module, words, self._patience, env or {}, spares]
        print(json.dumps(request), file=self._server.stdin, flush=True)
        self.pid = int(self._server.stdout.readline())

    def wait(self):
        status = int(self._server.stdout.readline())
        self.pid = None
        return status

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)

    def kill(self):
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self.wait()

    def close(self):
        self.kill()
        self._server.communicate()


def _run(folder, log, module, arguments, patience, env, spares):
    os.environ.update(env)
    signal.alarm(patience)
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    if spares and module in _WITH_SPARES:
        keep_spares(2)
    sys.argv = [module, *arguments]
    status = 0
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status if isinstance(status, int) else 1)


def _serve():
    """Fork a command for each line of standard input, and print its pid and then its status."""
    del sys.path[0]
    for name in _SLOW:
        import_module(name)
    import_module("numba").njit(lambda: 0)()  # Numba's set-up takes a quarter of a second
    gc.freeze()  # else each command's collections walk, and so copy, all that was imported
    for line in iter(sys.stdin.readline, ""):
        pid = os.fork()
        if not pid:
            _run(*json.loads(line))
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
