"""How every kernel is compiled, and kept on disk."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching, serialize

from freqai_ppo.hashing import digest

# Two registers: with four rows at once, that keeps both of a core's multipliers busy.
WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 16
# Numba notices an edit to a kernel's own file, but not to a kernel or constant that it imports.
COMPILED_FOLDERS = ("kernels", "market")
_SOURCES = [
    path.read_text("utf-8")
    for folder in COMPILED_FOLDERS
    for path in sorted(Path(__file__).parent.glob(f"{folder}/*.py"))
]
_CACHE_KEY = digest(_SOURCES, WIDTH)
# Sums may be reordered. NaN must still spread, since it is how a failed training is noticed.
_REORDERED = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], fastmath: object = _REORDERED) -> Any:
    """Python may call it, always with the same types: processes can race to cache a second set."""
    function.__qualname__ += f"-{_CACHE_KEY}"
    compiled = numba.njit(function, nogil=True, fastmath=fastmath, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles
        compiled._cache = _RenewingCache(function)
    return compiled


exact_kernel = partial(kernel, fastmath=False)  # its sums are in the order written


def inner(function: Callable[..., Any]) -> Any:
    """Only kernels may call it. It allocates nothing, so its slices need no reference counts."""
    own = {"no_cpython_wrapper": True, "_nrt": False, "fastmath": _REORDERED}
    return numba.njit(function, **own, **_OPTIONS)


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
