"""How every kernel is compiled, and kept on disk."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from freqai_ppo.hashing import digest

# Numba notices an edit to a kernel's own file, but not to a kernel or constant that it imports.
COMPILED_FOLDERS = ("agent", "kernels", "market")
_SOURCES = [
    path.read_text("utf-8")
    for folder in COMPILED_FOLDERS
    for path in sorted(Path(__file__).parent.glob(f"{folder}/*.py"))
]
_CACHE_KEY = digest(_SOURCES)
# Sums may be reordered. NaN must still spread, since it is how a failed training is noticed.
_REORDERED = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], fastmath: object = _REORDERED) -> Any:
    """Compile a function that Python calls, and cache it on disk.

    Call it always with the same types: processes can race to cache a second set.
    """
    # Numba names the cache's files after the function, so this is how the key gets in.
    function.__qualname__ += f"-{_CACHE_KEY}"
    compiled = numba.njit(function, nogil=True, fastmath=fastmath, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles
        compiled._cache = _RenewingCache(function)
    return compiled


def exact_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel whose sums keep the order in which they are written."""
    return kernel(function, fastmath=False)


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. Its code is cached as a part of theirs.

    Numba compiles it anew for each constant that it is called with, so pass those as `np.int64`.
    """
    return numba.njit(function, no_cpython_wrapper=True, fastmath=_REORDERED, **_OPTIONS)


class _ChecksummedCode(caching.CompileResultCacheImpl):
    """Store machine code with a checksum, since loading damaged code crashes the process."""

    def reduce(self, compiled: Any) -> tuple[bytes, int]:
        content = serialize.dumps(super().reduce(compiled))
        return content, zlib.crc32(content)

    def rebuild(self, context: Any, stored: tuple[bytes, int]) -> Any:
        content, checksum = stored
        if zlib.crc32(content) != checksum:
            raise ValueError("A compiled kernel's file is damaged.")
        return super().rebuild(context, pickle.loads(content))


class _RenewingCache(caching.FunctionCache):
    """Compile a kernel again if its files are damaged. Numba writes them without a sync."""

    _impl_class = _ChecksummedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise any
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that could not be replaced
            super().save_overload(signature, compiled)
