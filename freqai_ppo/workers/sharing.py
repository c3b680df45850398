"""Sending work to another process: big arrays by their file, users' code by value."""

import io
import mmap
import pickle
import tempfile
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray


def mapped(array: NDArray, folder: str) -> np.memmap:
    """A read-only copy in a file, which every process on this machine maps to the same memory."""
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".npy", delete=False) as file:
        np.save(file, array)
    return np.load(file.name, "r")


def dumps(value: Any) -> bytes:
    content = io.BytesIO()
    _Pickler(content, protocol=5).dump(value)
    return content.getvalue()


def dumps_apart(value: Any, files: list[str]) -> bytes:
    """For another machine: mapped arrays are left out, and their files are added to `files`."""

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not _is_mapped(value):
                return None
            if value.filename not in files:
                files.append(value.filename)
            return files.index(value.filename)

    content = io.BytesIO()
    Pickler(content, protocol=5).dump(value)
    return content.getvalue()


def loads_apart(content: bytes, arrays: Sequence[NDArray]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> NDArray:
            return arrays[index]

    return Unpickler(io.BytesIO(content)).load()


class _Pickler(cloudpickle.Pickler):
    """freqtrade's loader leaves a model file unimportable, so its functions go by value."""

    def reducer_override(self, value: Any) -> Any:
        if _is_mapped(value):
            return np.load, (value.filename, "r")
        return super().reducer_override(value)


def _is_mapped(value: Any) -> bool:
    # A slice of a mapped array has that array as its base, and is copied like any other.
    return isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap)
