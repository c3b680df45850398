"""Sending work to another process: big arrays by their file, users' code by value."""

import io
import pickle
import pkgutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

_SMALL = 4096  # bytes of an array that is as quickly copied
_LINE = 64  # bytes, on a multiple of which each array begins


@dataclass(frozen=True)
class Named:
    """A function that only the process which calls it imports."""

    name: str  # "module:function"

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self.name)(*arguments)


class File(np.memmap):
    """Bytes that every process on this machine maps to the same memory."""


def opened(path: str) -> File:
    return File(path, mode="r")


def mapped(value: Any, folder: str) -> Any:
    """A copy whose big arrays lie, read-only, in one file. That lasts as long as any view of them.

    Arrays that are in such a file already stay where they are.
    """
    content, arrays = _dumps(value, np.ndarray)
    moved = [
        n
        for n, own in enumerate(arrays)
        if own.nbytes > _SMALL and not own.dtype.hasobject and _file_of(own) is None
    ]
    if not moved:
        return value
    offsets = []
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".rows", delete=False) as written:
        for n in moved:
            offsets.append(written.seek(-written.tell() % _LINE, io.SEEK_CUR))
            written.write(np.ascontiguousarray(arrays[n]).reshape(-1).view(np.uint8).data)
    weakref.finalize((file := opened(written.name)).base, _remove, written.name)
    for n, offset in zip(moved, offsets, strict=True):
        arrays[n] = np.ndarray(arrays[n].shape, arrays[n].dtype, file, offset)
    return loads_apart(content, arrays)


def dumps(value: Any) -> bytes:
    content = io.BytesIO()
    _Pickler(content, protocol=5).dump(value)
    return content.getvalue()


def dumps_apart(value: Any) -> tuple[bytes, list[File]]:
    """For another machine: without the files that it maps, which come beside it."""
    return _dumps(value, File)


def loads_apart(content: bytes, apart: Sequence[NDArray]) -> Any:
    return _ApartUnpickler(content, apart).load()


def _dumps(value: Any, kind: type) -> tuple[bytes, list[Any]]:
    pickler = _ApartPickler(content := io.BytesIO(), kind)
    pickler.dump(value)
    return content.getvalue(), [own for _, own in pickler.apart.values()]


class _Pickler(cloudpickle.Pickler):
    """freqtrade's loader leaves a model file unimportable, so its functions go by value."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, File):
            return opened, (str(value.filename),)
        if type(value) is np.ndarray and value.size and (file := _file_of(value)) is not None:
            offset = value.ctypes.data - file.ctypes.data
            return np.ndarray, (value.shape, value.dtype, file, offset, value.strides)
        return super().reducer_override(value)


class _ApartPickler(_Pickler):
    def __init__(self, content: io.BytesIO, kind: type) -> None:
        super().__init__(content, protocol=5)
        self._kind = kind
        self.apart: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not self._kind:
            return None
        return self.apart.setdefault(id(value), (len(self.apart), value))[0]


class _ApartUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, apart: Sequence[NDArray]) -> None:
        super().__init__(io.BytesIO(content))
        self._apart = apart

    def persistent_load(self, index: int) -> NDArray:
        return self._apart[index]


def _file_of(array: Any) -> File | None:
    while not (array is None or isinstance(array, File)):
        array = getattr(array, "base", None)
    # A pool that has closed has taken its files away, though they are still mapped.
    return array if array is not None and Path(str(array.filename)).exists() else None


def _remove(path: str) -> None:
    with suppress(OSError):  # on Windows, a worker may still map it. It goes with its folder.
        Path(path).unlink()
