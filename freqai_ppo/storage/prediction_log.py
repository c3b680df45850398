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

from freqai_ppo.agent.predictions import (
    ACTIONS,
    DO_PREDICT,
    PREDICTED,
    REJECTED,
    Predictions,
    prediction_columns,
)
from freqai_ppo.errors import DAMAGE
from freqai_ppo.files import sweep, write_atomically
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.formats import VERSIONS, check_version, read_json, write_json
from freqai_ppo.storage.repair import BACKUP, METADATA, PREDICTIONS, repair

RECENT = "historic_predictions.recent.jsonl"
REWRITE_AT = 0.05  # the share of all rows that may wait in it
_FORMAT = "prediction history"
_VERSION_KEY = "freqai_ppo_version"  # in a frame's attrs
_Row = tuple[str, int, list[float]]  # a pair, a candle's Unix time, and its values


def with_recent(folder: Path, stored: Mapping[str, DataFrame]) -> dict[str, DataFrame]:
    """Return the frames of FreqAI's file, with the rows that have not reached it yet."""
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
    """Return the lines of the file of recent rows, if there is one."""
    return (folder / RECENT).read_bytes().splitlines() if (folder / RECENT).exists() else []


class PredictionLog:
    """Every pair's predictions, in memory and in the two files. Times are Unix times of candles."""

    def __init__(
        self,
        folder: Path,
        stored: Mapping[str, DataFrame],
        levels: int,
        freqai_folder: Path | None = None,
    ) -> None:
        """Go on from `stored`, the frames of FreqAI's file, and the recent rows in `folder`."""
        self._folder = folder
        self._freqai_folder = freqai_folder or folder
        self._levels = levels
        self._names = prediction_columns(levels)
        # On a candle that the bot missed, every position stayed as it was.
        staying = Predictions.of(np.arange(2 * max(levels, 1) + 1)[None], levels)
        self._missed_row = self._values_of(staying)  # (1, columns)
        # By pair: its times, (candles,), and its values, (candles, columns)
        self._pairs: dict[str, tuple[NDArray, NDArray]] = {}
        self._others: dict[str, DataFrame] = {}  # by pair, stored columns that are not in `_names`
        self._unsaved: list[_Row] = []
        self._recent_rows = len(_recent_lines(folder))
        self._saving = threading.Lock()
        for pair, frame in with_recent(folder, stored).items():
            self._load(pair, frame.dropna(subset="date_pred"))

    def add(self, pair: str, times: NDArray, prediction: Predictions) -> None:
        """Log the prediction for the last of `times`, which are the candles that the bot holds.

        Those between the pair's last row and that candle are logged as missed.
        """
        known_times, known_values = self._rows(pair)
        kept = np.searchsorted(known_times, times[-1])
        new_times = times[times > known_times[kept - 1]] if kept else times[-1:]
        missed = self._missed_row.repeat(len(new_times) - 1, axis=0)
        new_values = np.vstack([missed, self._values_of(prediction)])
        self._pairs[pair] = (
            np.append(known_times[:kept], new_times),
            np.vstack([known_values[:kept], new_values]),
        )
        rows = zip(new_times.tolist(), new_values.tolist(), strict=True)
        self._unsaved += [(pair, time, values) for time, values in rows]

    def at(self, pair: str, times: NDArray) -> Predictions:
        """Return the predictions for these candles. Outside the pair's rows they are idle."""
        frame = DataFrame(self._values_at(pair, times), columns=self._names)
        return Predictions.from_frame(frame, self._levels)

    def table(self, pair: str, times: NDArray, levels: int) -> NDArray:
        """Return the action table that the bot followed, while its sizing had this many levels."""
        frame = self._joined(pair, times, self._values_at(pair, times))
        table = Predictions.from_frame(frame, levels).table
        table[self.missed(pair, times)] = np.arange(table.shape[1])
        return table

    def missed(self, pair: str, times: NDArray) -> NDArray:
        """Return, for each of these candles, whether the bot was not there for it."""
        marks = [self._names.index(name) for name in (*ACTIONS, DO_PREDICT)]
        stays = (self._values_at(pair, times)[:, marks] == self._missed_row[:, marks]).all(axis=1)
        known_times, _ = self._rows(pair)
        return stays | ~np.isin(times, known_times)

    def first_prediction(self, pair: str, since: float) -> int | None:
        """Return the first candle from `since` on for which an agent predicted, if there is one."""
        times, values = self._rows(pair)
        predicted = values[:, self._names.index(DO_PREDICT)] == PREDICTED
        times = times[(times >= since) & predicted]
        return int(times[0]) if len(times) else None

    def last(self, pair: str) -> int:
        """Return the time of the pair's latest row, or 0 if it has none."""
        times, _ = self._rows(pair)
        return int(times.max(initial=0))

    def save(self, rewrite_at: float = REWRITE_AT) -> None:
        """Append the new rows to the recent ones, or write FreqAI's file again with all of them.

        That is done once the recent rows are more than the share `rewrite_at` of all. Rows that
        cannot be written stay unsaved, for the next call.
        """
        with self._saving:
            # Copies, since the trading loop goes on adding.
            rows = list(self._unsaved)
            pairs = list(self._pairs)
            all_rows = sum(len(self._pairs[pair][0]) for pair in pairs)
            may_wait = rewrite_at * all_rows if (self._folder / PREDICTIONS).exists() else 0
            if self._recent_rows + len(rows) > may_wait:
                self._rewrite(pairs)
                self._recent_rows = 0
            elif rows:
                self._append(rows)
                self._recent_rows += len(rows)
            del self._unsaved[: len(rows)]

    def _rewrite(self, pairs: list[str]) -> None:
        """Write FreqAI's file and its backup whole, and empty the file of recent rows."""
        content = pickle.dumps({pair: self._frame(pair) for pair in pairs})
        for name in (PREDICTIONS, BACKUP):
            sweep(self._folder / name)
            write_atomically(self._folder / name, content)
        (self._folder / RECENT).unlink(missing_ok=True)
        if self._freqai_folder != self._folder:
            with suppress(OSError):  # `bring_up_to_date` makes it again before FreqAI reads it
                sweep(self._freqai_folder / PREDICTIONS)
                write_atomically(self._freqai_folder / PREDICTIONS, content)

    def _append(self, rows: list[_Row]) -> None:
        """Add a line of JSON for each row to the file of recent rows."""
        with (self._folder / RECENT).open("a", encoding="utf-8") as file:
            for pair, time, values in rows:
                named = dict(zip(self._names, values, strict=True))
                line = write_json(_FORMAT, {"pair": pair, "time": time, "values": named})
                file.write(f"\n{line}")  # so it is never joined to a line that a kill has cut
            file.flush()
            os.fsync(file.fileno())

    def _rows(self, pair: str) -> tuple[NDArray, NDArray]:
        """Return a pair's times and values, which are empty for a new pair."""
        return self._pairs.get(pair, (np.zeros(0, np.int64), self._missed_row[:0]))

    def _values_of(self, predictions: Predictions) -> NDArray:
        """Return predictions as rows of the stored columns."""
        return predictions.to_frame().reindex(columns=self._names, fill_value=0.0).to_numpy()

    def _values_at(self, pair: str, times: NDArray) -> NDArray:
        """Return the rows for these candles: zeros outside the pair's rows, missed between them."""
        values = np.zeros((len(times), len(self._names)))
        known_times, known_values = self._rows(pair)
        if len(known_times):
            rows = np.minimum(np.searchsorted(known_times, times), len(known_times) - 1)
            is_known = known_times[rows] == times
            is_inside = (times > known_times[0]) & (times < known_times[-1])
            values[is_known] = known_values[rows[is_known]]
            values[is_inside & ~is_known] = self._missed_row
        return values

    def _load(self, pair: str, frame: DataFrame) -> None:
        """Take in a pair's stored frame, which another model or release may have begun."""
        times = pd.DatetimeIndex(pd.to_datetime(frame["date_pred"], utc=True)).as_unit("s").asi8
        frame = frame.drop(columns="date_pred").set_axis(times).sort_index()
        # A column that is newer than a row is zero there.
        values = frame.reindex(columns=self._names).to_numpy(float, na_value=0, copy=True)
        is_another_models = frame.reindex(columns=ACTIONS).isna().any(axis=1)
        values[is_another_models, self._names.index(DO_PREDICT)] = REJECTED
        self._pairs[pair] = (frame.index.to_numpy(), values)
        others = frame.drop(columns=self._names, errors="ignore")
        if len(others.columns):
            self._others[pair] = others

    def _joined(self, pair: str, times: NDArray, values: NDArray) -> DataFrame:
        """Return these rows as a frame by time, with the pair's other stored columns."""
        frame = DataFrame(values, times, self._names)
        return frame.join(self._others[pair]) if pair in self._others else frame

    def _frame(self, pair: str) -> DataFrame:
        """Return all of a pair's rows, as FreqAI's file holds them."""
        frame = self._joined(pair, *self._pairs[pair])
        frame["date_pred"] = pd.to_datetime(frame.index, unit="s", utc=True).as_unit("ms")
        frame = frame.reset_index(drop=True)
        frame.attrs[_VERSION_KEY] = VERSIONS[_FORMAT]
        return frame
