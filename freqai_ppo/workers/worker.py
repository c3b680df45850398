"""A worker process: it runs what arrives on standard input, and ends when that closes.

So it cannot outlive its parent, however the parent dies.
"""

import gc
import os
import pickle
import queue
import shutil
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from freqai_ppo.errors import TrainingError


def main(scratch: str, niceness: int) -> None:
    """Run one task after the other, and reply with its progress and then its outcome.

    A reply is "progress", "done", "refused" (a message for the user) or "failed" (a traceback).
    """
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not corrupt the replies
    # On Windows, a library that is being loaded looks at descriptor 0, and would wait behind the
    # listener's read. Nor through sys.stdin, whose lock a forked child would inherit while held.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if niceness and hasattr(os, "nice"):
        os.nice(niceness)
    tasks: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, tasks, scratch), daemon=True).start()

    def reply(kind: str, value: Any) -> None:
        with suppress(OSError):  # the listener is about to end this process
            replies.write(pickle.dumps((kind, value)))
            replies.flush()

    while True:
        task = tasks.get()
        try:
            reply("done", _run(task, lambda progress: reply("progress", progress)))
        except TrainingError as error:
            reply("refused", str(error))
        except Exception:
            reply("failed", traceback.format_exc())
        gc.collect()  # models have reference cycles, and hold their window's rows
        gc.freeze()  # what is left is code, which no later collection need walk


def _run(task: bytes, report: Callable[[Any], None]) -> Any:
    """Load a task and run it, so that nothing refers to its rows afterwards."""
    function, argument = pickle.loads(task)
    return function(argument, report)


def _listen(requests: BinaryIO, tasks: queue.Queue[bytes], scratch: str) -> None:
    """Queue the tasks that arrive. Once the pipe closes, end the process, even within a task."""
    try:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                tasks.put(pickle.load(requests))
        shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
