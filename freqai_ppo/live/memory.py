"""Giving a retrain's memory back, since a bot idles for days between two."""

import ctypes
import gc
import platform


def release_memory() -> None:
    gc.collect()
    # glibc keeps what each thread has freed, so a bot would grow to the sum of their peaks.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
