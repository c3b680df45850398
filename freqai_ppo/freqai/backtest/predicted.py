"""The predictions of a backtest's agents, kept by pair until freqtrade asks for them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Index, concat

from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.data.schedule import times_of
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.evaluation.gate import Gate
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.market.candles import seconds_of


@dataclass
class Predicted:
    """Every pair's predictions so far. Where no agent has predicted, a pair is idle."""

    timeframe: str
    levels: int  # of sizing, or 0 without it
    gate: Gate | None = None  # a stored run's
    is_open: bool = False  # what stands for the gate while there is none
    # By pair, each window's Unix times with their predictions
    _windows: dict[str, list[tuple[NDArray, Predictions]]] = field(default_factory=dict)

    def add(self, panel: Panel, split: Split, predictions: dict[str, Predictions]) -> None:
        """Keep an agent's predictions on the candles that it trades, which come by pair."""
        for data in panel.trading_in(split):
            times = data.between(split.end, split.until).dates.asi8
            window = (times, predictions[data.spec.pair])
            self._windows.setdefault(data.spec.pair, []).append(window)

    def take_volatility(self, traded: OutOfSample) -> None:
        """Take a stored window's volatility, which had more earlier candles to look back on."""
        for times, predictions in self._windows.get(traded.record.pair, ()):
            _, rows, stored_rows = np.intersect1d(times, traded.decision_times, return_indices=True)
            predictions.volatility[rows] = traded.final_claims["volatility"][stored_rows]

    def added_to(self, frame: DataFrame, pair: str) -> DataFrame:
        """Return a pair's frame with the prediction columns of its dates."""
        times = Index(times_of(frame))
        predictions = Predictions.idle(len(frame), self.levels)
        for window_times, window in self._windows.get(pair, ()):
            rows = times.get_indexer(window_times)
            in_frame = np.flatnonzero(rows >= 0)
            predictions[rows[in_frame]] = window[in_frame]
        predictions.gate_open[:] = self.is_open
        if self.gate is not None:
            fills = times.to_numpy() + seconds_of(self.timeframe)
            predictions.gate_open[:] = self.gate.allows(fills)
        columns = predictions.to_frame(frame.index)
        return concat([frame.drop(columns=columns.columns, errors="ignore"), columns], axis=1)
