"""Importing torch makes a million objects, which the garbage collector would walk many times."""

import gc
import pkgutil
from typing import Any


def imported(name: str) -> Any:
    """From "module:attribute", with the collector paused."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        return pkgutil.resolve_name(name)
    finally:
        if enabled:
            gc.enable()
