"""What the bot predicted on each candle, in FreqAI's own format so that its tools can read it.

That file can only be written whole. So new rows are appended to a second file, until they are
enough to pay for it. Both lie with the bot's record, and FreqAI's folder gets a copy of the first.
"""

import json
import os
import pickle
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.predictions import ACTIONS, prediction_columns, table_of, values_of
from freqai_ppo.errors import DAMAGE
from freqai_ppo.files import sweep, write_atomically
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.formats import VERSIONS, check_version, read_json, write_json
from freqai_ppo.storage.repair import BACKUP, METADATA, PREDICTIONS, repair

RECENT = "historic_predictions.recent.jsonl"
REWRITE_AT = 0.05  # the share of all rows that may wait in it
_FORMAT, _VERSION_KEY = "prediction history", "freqai_ppo_version"


def with_recent(folder: Path, stored: Mapping[str, DataFrame]) -> dict[str, DataFrame]:
    """The frames of FreqAI's file, with the rows that have not reached it yet."""
    for frame in stored.values():
        check_version(_FORMAT, frame.attrs.get(_VERSION_KEY, 0))
    frames = {pair: frame for pair, frame in stored.items() if "date_pred" in frame}
    recent: dict[str, list[dict[str, Any]]] = {}
    for line in _recent_lines(folder):
        with suppress(*DAMAGE):  # a kill can cut a line
            row = read_json(_FORMAT, line)
            recent.setdefault(row["pair"], []).append(row["values"] | {"date_pred": row["time"]})
    for pair, rows in recent.items():
        new = DataFrame(rows)
        new["date_pred"] = pd.to_datetime(new["date_pred"], unit="s", utc=True).dt.as_unit("ms")
        whole = pd.concat([frames.get(pair), new])
        frames[pair] = whole.drop_duplicates("date_pred", keep="last", ignore_index=True)
    return frames


def stored_predictions(folders: Folders) -> dict[str, DataFrame]:
    """Return the bot's frames. Until it has any, they are those that another model left."""
    for folder in (folders.records, folders.models):
        repair(folder)
        if (folder / PREDICTIONS).exists():
            return pickle.loads((folder / PREDICTIONS).read_bytes())
    return {}


def bring_up_to_date(folders: Folders) -> None:
    """Write the files that FreqAI replays. The recent rows stay, since their bot may be running."""
    if not any((folders.records / name).exists() for name in (PREDICTIONS, RECENT)):
        return
    frames = with_recent(folders.records, stored_predictions(folders))
    for frame in frames.values():
        frame.attrs[_VERSION_KEY] = VERSIONS[_FORMAT]
    write_atomically(folders.models / PREDICTIONS, pickle.dumps(frames))
    repair(folders.models)
    if frames and not (folders.models / METADATA).exists():
        first = min(frame["date_pred"].min() for frame in frames.values())
        metadata = {"start_dry_live_date": int(first.timestamp())}
        write_atomically(folders.models / METADATA, json.dumps(metadata).encode())


def _recent_lines(folder: Path) -> list[bytes]:
    return (folder / RECENT).read_bytes().splitlines() if (folder / RECENT).exists() else []


class PredictionLog:
    def __init__(
        self,
        folder: Path,
        stored: Mapping[str, DataFrame],
        levels: int,
        freqai_folder: Path | None = None,
    ) -> None:
        self._folder = folder
        self._freqai_folder = freqai_folder or folder
        self._names = prediction_columns(levels)
        # On a candle that the bot missed, every position stayed as it was.
        self._missed = values_of(np.arange(2 * max(levels, 1) + 1)[None], levels, 0, 0, 0)
        self._pairs: dict[str, tuple[NDArray, NDArray]] = {}  # Unix times, and their values
        self._others: dict[str, DataFrame] = {}  # columns that are not ours today, by time
        self._unsaved: list[tuple[str, int, list[float]]] = []
        self._waiting = len(_recent_lines(folder))
        self._saving = threading.Lock()
        for pair, frame in with_recent(folder, stored).items():
            self._load(pair, frame.dropna(subset="date_pred"))

    def add(self, pair: str, times: NDArray, values: NDArray) -> None:
        """`values` are for the last of `times`, the candles that the bot holds."""
        known, table = self._pairs.get(pair, (times[:0], self._missed[:0]))
        earlier = np.searchsorted(known, times[-1])
        times = times[times > known[earlier - 1]] if earlier else times[-1:]
        values = np.vstack([self._missed.repeat(len(times) - 1, axis=0), values])
        self._pairs[pair] = np.append(known[:earlier], times), np.vstack([table[:earlier], values])
        self._unsaved += [(pair, *row) for row in zip(times.tolist(), values.tolist(), strict=True)]

    def at(self, pair: str, times: NDArray) -> NDArray:
        """Before the bot's first candle there is no prediction."""
        values = np.zeros((len(times), len(self._names)))
        known, table = self._pairs.get(pair, (times[:0], values))
        if len(known):
            rows = np.minimum(np.searchsorted(known, times), len(known) - 1)
            found = known[rows] == times
            values[found] = table[rows[found]]
            values[~found & (times > known[0]) & (times < known[-1])] = self._missed
        return values

    def table(self, pair: str, times: NDArray, levels: int) -> NDArray:
        """The action table that the bot followed, while its sizing had this many levels."""
        values = self.at(pair, times)
        frame = self._joined(pair, times, values).reindex(columns=prediction_columns(levels))
        table = table_of(frame.to_numpy(float, na_value=0), levels)
        table[self.missed(pair, times)] = np.arange(table.shape[1])
        return table

    def missed(self, pair: str, times: NDArray) -> NDArray:
        """Which of these candles the bot was not there for."""
        marks = [*range(len(ACTIONS)), -1]
        stays = (self.at(pair, times)[:, marks] == self._missed[:, marks]).all(axis=1)
        return stays | ~np.isin(times, self._pairs.get(pair, (times[:0],))[0])

    def column(self, pair: str, times: NDArray, name: str) -> NDArray:
        return self.at(pair, times)[:, self._names.index(name)]

    def first_prediction(self, pair: str, since: float) -> int | None:
        known, table = self._pairs.get(pair, (np.zeros(0), self._missed[:0]))
        times = known[(known >= since) & (table[:, -1] == 1)]
        return int(times[0]) if len(times) else None

    def last(self, pair: str) -> int:
        """The Unix time of the pair's latest row, or zero."""
        return int(self._pairs[pair][0].max(initial=0)) if pair in self._pairs else 0

    def save(self, rewrite_at: float = REWRITE_AT) -> None:
        """Rows that cannot be written stay unsaved, for the next call."""
        with self._saving:
            rows, pairs = list(self._unsaved), list(self._pairs)
            waiting = self._waiting + len(rows)
            held = sum(len(self._pairs[pair][0]) for pair in pairs)
            if waiting > rewrite_at * held * (self._folder / PREDICTIONS).exists():
                content = pickle.dumps({pair: self._frame(pair) for pair in pairs})
                for name in (PREDICTIONS, BACKUP):
                    sweep(self._folder / name)
                    write_atomically(self._folder / name, content)
                (self._folder / RECENT).unlink(missing_ok=True)
                self._copy_for_freqai(content)
                waiting = 0
            elif rows:
                with (self._folder / RECENT).open("a", encoding="utf-8") as file:
                    for pair, time, values in rows:
                        named = dict(zip(self._names, values, strict=True))
                        row = write_json(_FORMAT, {"pair": pair, "time": time, "values": named})
                        file.write(f"\n{row}")  # never joined to a line that was cut
                    file.flush()
                    os.fsync(file.fileno())
            self._waiting = waiting
            del self._unsaved[: len(rows)]

    def _copy_for_freqai(self, content: bytes) -> None:
        if self._freqai_folder != self._folder:
            with suppress(OSError):  # `bring_up_to_date` makes it again before FreqAI reads it
                sweep(self._freqai_folder / PREDICTIONS)
                write_atomically(self._freqai_folder / PREDICTIONS, content)

    def _load(self, pair: str, frame: DataFrame) -> None:
        times = pd.DatetimeIndex(pd.to_datetime(frame["date_pred"], utc=True)).as_unit("s").asi8
        frame = frame.drop(columns="date_pred").set_axis(times).sort_index()
        # A column that is newer than a row is zero there. Only without actions is a row not ours.
        values = frame.reindex(columns=self._names).to_numpy(float, na_value=0, copy=True)
        values[frame.reindex(columns=ACTIONS).isna().any(axis=1), -1] = 0
        self._pairs[pair] = frame.index.to_numpy(), values
        if len((others := frame.drop(columns=self._names, errors="ignore")).columns):
            self._others[pair] = others

    def _joined(self, pair: str, times: NDArray, values: NDArray) -> DataFrame:
        frame = DataFrame(values, times, self._names)
        return frame.join(self._others[pair]) if pair in self._others else frame

    def _frame(self, pair: str) -> DataFrame:
        frame = self._joined(pair, *self._pairs[pair])
        frame["date_pred"] = pd.to_datetime(frame.index, unit="s", utc=True).as_unit("ms")
        frame = frame.reset_index(drop=True)
        frame.attrs[_VERSION_KEY] = VERSIONS[_FORMAT]
        return frame
