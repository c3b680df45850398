"""What the bot predicted on each candle, in FreqAI's own file so that its tools can read it."""

import pickle
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.predictions import prediction_columns, values_of
from freqai_ppo.agent.record import check_version
from freqai_ppo.files import write_atomically
from freqai_ppo.storage.repair import BACKUP, PREDICTIONS

VERSION = 1
_VERSION_KEY = "freqai_ppo_version"


class PredictionLog:
    def __init__(self, folder: Path, stored: Mapping[str, DataFrame], levels: int) -> None:
        self._folder, self._names = folder, prediction_columns(levels)
        # On a candle that the bot missed, every position stayed as it was.
        self._missed = values_of(np.arange(2 * max(levels, 1) + 1)[None], levels, 0, 0, 0)
        self._pairs: dict[str, tuple[NDArray, NDArray]] = {}  # Unix times, and their values
        self._others: dict[str, DataFrame] = {}  # columns of another model's, by time
        self._unsaved = False
        self._saving = threading.Lock()
        for pair, frame in stored.items():
            check_version("prediction history", frame.attrs.get(_VERSION_KEY, 0), VERSION)
            if "date_pred" in frame:
                self._load(pair, frame.dropna(subset="date_pred"))

    def add(self, pair: str, times: NDArray, values: NDArray) -> None:
        """`values` are for the last of `times`, the candles that the bot holds."""
        known, table = self._pairs.get(pair, (times[:0], self._missed[:0]))
        earlier = np.searchsorted(known, times[-1])
        missed = times[:-1][times[:-1] > known[earlier - 1]] if earlier else times[:0]
        self._pairs[pair] = (
            np.concatenate([known[:earlier], missed, times[-1:]]),
            np.vstack([table[:earlier], self._missed.repeat(len(missed), axis=0), values]),
        )
        self._unsaved = True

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

    def first_prediction(self, pair: str, since: float) -> int | None:
        known, table = self._pairs.get(pair, (np.zeros(0), self._missed[:0]))
        times = known[(known >= since) & (table[:, -1] == 1)]
        return int(times[0]) if len(times) else None

    def save(self) -> None:
        with self._saving:
            if self._unsaved:
                self._unsaved = False
                content = pickle.dumps({pair: self._frame(pair) for pair in list(self._pairs)})
                for name in (PREDICTIONS, BACKUP):
                    write_atomically(self._folder / name, content)

    def _load(self, pair: str, frame: DataFrame) -> None:
        times = pd.DatetimeIndex(pd.to_datetime(frame["date_pred"], utc=True)).as_unit("s").asi8
        frame = frame.drop(columns="date_pred").set_axis(times).sort_index()
        values = frame.reindex(columns=self._names).to_numpy(float, na_value=0, copy=True)
        if not set(self._names) <= set(frame):
            values[:, -1] = 0  # another model's rows are no predictions of ours
        self._pairs[pair] = frame.index.to_numpy(), values
        if len((others := frame.drop(columns=self._names, errors="ignore")).columns):
            self._others[pair] = others

    def _frame(self, pair: str) -> DataFrame:
        times, values = self._pairs[pair]
        frame = DataFrame(values, times, self._names)
        if pair in self._others:
            frame = frame.join(self._others[pair])
        frame["date_pred"] = pd.to_datetime(times, unit="s", utc=True).as_unit("ms")
        frame = frame.reset_index(drop=True)
        frame.attrs[_VERSION_KEY] = VERSION
        return frame
