"""Giving freed memory back. glibc keeps each thread's, so their peaks would add up."""

import ctypes
import gc
import platform


def trim_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release_memory() -> None:
    """Also what only reference cycles hold."""
    gc.collect()
    trim_memory()
