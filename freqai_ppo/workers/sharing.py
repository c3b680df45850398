"""Sending work to another process: big arrays by their file, users' code by value.

`mapped` moves a value's arrays into a file. `dumps` then pickles any view of them as the file's
name and an offset, so a window's rows are never copied on their way to a worker.
"""

import io
import pickle
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

_SMALL = 4096  # bytes of an array that is as quickly copied
_CACHE_LINE = 64  # bytes, on a multiple of which each array begins


class MappedFile(np.memmap):
    """Bytes that every process on this machine maps to the same memory."""


def mapped(value: Any, folder: str) -> Any:
    """Return a copy whose big arrays lie, read-only, in one new file of this folder.

    The file lasts as long as any view of them. Arrays that are in such a file already stay there.
    """
    content, arrays = _dumps_without(value, np.ndarray)
    to_move = [
        index
        for index, array in enumerate(arrays)
        if array.nbytes > _SMALL and not array.dtype.hasobject and _file_of(array) is None
    ]
    if not to_move:
        return value
    offsets = {}
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".rows", delete=False) as written:
        for index in to_move:
            padding = -written.tell() % _CACHE_LINE
            offsets[index] = written.seek(padding, io.SEEK_CUR)
            written.write(np.ascontiguousarray(arrays[index]).reshape(-1).view(np.uint8).data)
    file = _open(written.name)
    weakref.finalize(file.base, _remove, written.name)
    for index, offset in offsets.items():
        arrays[index] = np.ndarray(arrays[index].shape, arrays[index].dtype, file, offset)
    return loads_apart(content, arrays)


def dumps(value: Any) -> bytes:
    """Pickle a value for another process on this machine."""
    content = io.BytesIO()
    _Pickler(content, protocol=5).dump(value)
    return content.getvalue()


def dumps_apart(value: Any) -> tuple[bytes, list[MappedFile]]:
    """Pickle a value for another machine, and return the files that must travel beside it."""
    return _dumps_without(value, MappedFile)


def loads_apart(content: bytes, arrays: Sequence[NDArray]) -> Any:
    """Unpickle a value, with these arrays in the places of those that were left out."""
    return _ApartUnpickler(content, arrays).load()


def _dumps_without(value: Any, kind: type) -> tuple[bytes, list[Any]]:
    """Pickle a value without its objects of one type, and return those too."""
    content = io.BytesIO()
    pickler = _ApartPickler(content, kind)
    pickler.dump(value)
    return content.getvalue(), pickler.left_out


class _Pickler(cloudpickle.Pickler):
    """Pickle mapped arrays by their place in a file.

    cloudpickle sends a model's functions by value, since freqtrade's loader leaves their file
    unimportable.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, MappedFile):
            return _open, (str(value.filename),)
        if type(value) is np.ndarray and value.size:
            file = _file_of(value)
            if file is not None:
                offset = value.ctypes.data - file.ctypes.data
                return np.ndarray, (value.shape, value.dtype, file, offset, value.strides)
        return super().reducer_override(value)


class _ApartPickler(_Pickler):
    """Write each object of one type as its index in `left_out`."""

    def __init__(self, content: io.BytesIO, kind: type) -> None:
        super().__init__(content, protocol=5)
        self.left_out: list[Any] = []
        self._kind = kind
        self._indices: dict[int, int] = {}  # by an object's id

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not self._kind:
            return None
        if id(value) not in self._indices:
            self._indices[id(value)] = len(self.left_out)
            self.left_out.append(value)
        return self._indices[id(value)]


class _ApartUnpickler(pickle.Unpickler):
    """Read what `_ApartPickler` wrote."""

    def __init__(self, content: bytes, arrays: Sequence[NDArray]) -> None:
        super().__init__(io.BytesIO(content))
        self._arrays = arrays

    def persistent_load(self, index: int) -> NDArray:
        return self._arrays[index]


def _open(path: str) -> MappedFile:
    return MappedFile(path, mode="r")


def _file_of(array: Any) -> MappedFile | None:
    """Return the file that an array is a view of, if another process can still open it."""
    while array is not None and not isinstance(array, MappedFile):
        array = getattr(array, "base", None)
    # A pool that has closed has taken its files away, though they are still mapped.
    if array is None or not Path(str(array.filename)).exists():
        return None
    return array


def _remove(path: str) -> None:
    with suppress(OSError):  # on Windows, a worker may still map it. It goes with its folder.
        Path(path).unlink()
