"""How every kernel is compiled, and kept on disk."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba

from freqai_ppo.hashing import digest

# Numba notices an edit to a kernel's own file, but not to the file of one that it calls.
_SOURCES = digest([path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])
# Sums may be reordered. NaN must still spread, since it is how a failed training is noticed.
_REORDERED = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], fastmath: object = _REORDERED) -> Any:
    """Python may call it, always with the same types: processes can race to cache a second set."""
    function.__qualname__ += f"-{_SOURCES}"
    compiled = numba.njit(function, nogil=True, fastmath=fastmath, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles
        compiled.enable_caching()
    return compiled


exact_kernel = partial(kernel, fastmath=False)  # its sums are in the order written


def inner(function: Callable[..., Any]) -> Any:
    """Only kernels may call it. It allocates nothing, so its slices need no reference counts."""
    own = {"no_cpython_wrapper": True, "_nrt": False, "fastmath": _REORDERED}
    return numba.njit(function, **own, **_OPTIONS)
