"""Candles that are not yet in freqtrade's file of their series, which can only be written whole."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.files import file_name
from freqai_ppo.storage.formats import VERSIONS

_NUMBER = np.dtype("<f8")


def joined_logs(name: str, earlier: bytes, later: bytes) -> bytes:
    """Return the content of one log with the rows of two files of this name."""
    columns = 2 if "-funding_rate." in name else 6
    cut_row = len(earlier) % (columns * _NUMBER.itemsize)
    return earlier[: len(earlier) - cut_row] + later


class CandleLog:
    """A file to which one series' candles are appended, in the order of their arrival.

    Each is a row of `columns` doubles: the Unix time, then freqtrade's columns.
    """

    def __init__(self, folder: Path, pair: str, seconds: int, kind: str, columns: int) -> None:
        self.path = folder / f"{file_name(pair)}-{seconds}s-{kind}.v{VERSIONS['candle log']}.f64"
        self._columns = columns

    @property
    def size(self) -> int:
        """The file's length in bytes, without a row that a kill has cut."""
        size = self.path.stat().st_size if self.path.exists() else 0
        return size - size % (self._columns * _NUMBER.itemsize)

    def append(self, rows: NDArray) -> None:
        """Add rows of the shape (candles, columns), in place of any row that was cut."""
        if len(rows):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.truncate(self.size)
                file.write(rows.astype(_NUMBER).tobytes())

    def rows(self) -> NDArray:
        """Return every whole row, with the shape (candles, columns)."""
        size = self.size
        content = self.path.read_bytes()[:size] if size else b""
        rows = np.frombuffer(content, _NUMBER).reshape(-1, self._columns)
        return rows[rows[:, 0] > 0]  # a power cut can leave zeros

    def clear(self) -> None:
        """Delete the file, once its candles are in freqtrade's."""
        self.path.unlink(missing_ok=True)
