"""What `walk_forward` returns."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from pandas import DataFrame, Series

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import ImportanceSettings
from freqai_ppo.evaluation.performance import ungated
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.files import write_atomically
from freqai_ppo.importance.pooled import kinds_of
from freqai_ppo.market.candles import DAY
from freqai_ppo.report.page import track_page
from freqai_ppo.report.ranking import importance_entries
from freqai_ppo.report.result import result_json
from freqai_ppo.report.screen_text import screen_entries
from freqai_ppo.report.summary import summary

_MOST_LOG_EVIDENCE = 700  # a float holds no larger power of e


class Result:
    """The trades, figures, agents and report of one `walk_forward`.

    Print it for the summary that a backtest logs.
    """

    def __init__(self, track: TrackRecord, agents: Sequence[Agent], shifts: Series) -> None:
        """Keep a finished run.

        `shifts` are the seconds from each candle's time to the date that the user gave it.
        """
        self._track = track
        self._shifts = shifts
        self.agents = list(agents)  # each window's agent, ordered by pair and then by date

    def __repr__(self) -> str:
        return summary(self._track, ImportanceSettings().top)

    @cached_property
    def summary(self) -> Series:
        """A Series of the summary's figures, such as `profit_abs`, `sharpe` and `gate.score`.

        Its keys are those of `freqai-ppo report --format json`. Plain frames have no wallet, so
        they count money in stakes, one for each slot.
        """
        return pd.json_normalize(result_json(self._track)).iloc[0].rename(self._track.label)

    @cached_property
    def positions(self) -> DataFrame:
        """What is held from each candle's open, by date and pair: from -1 (short) to 1 (long).

        That is the side, times the share of a full stake that `sizing` and `volatility_target`
        leave. It is 0 wherever `trade_when` forbids trading, and while a pair waits for a slot.
        """
        return self._held(self._track.stretches)

    @cached_property
    def paper_positions(self) -> DataFrame:
        """What the agents would hold if the gate were always open, in the form of `positions`."""
        return self._held(ungated(self._track))

    @cached_property
    def track_record(self) -> DataFrame:
        """The track record as it stood at the start of each day, with a row for each day.

        `paper_profit` is the day before's, in stakes. `score` decides `gate_open`, and `evidence`
        is what the proof has gathered so far.
        """
        gate = self._track.gate
        days = gate.first + np.arange(len(gate.scores))
        figures = {
            "paper_profit": gate.profits,
            "score": gate.scores,
            "gate_open": gate.opened,
            "evidence": np.exp(gate.log_evidence.clip(max=_MOST_LOG_EVIDENCE)),
        }
        return DataFrame(figures, _dates(DAY * days))

    @cached_property
    def importance(self) -> DataFrame:
        """Each feature's reliance and value, on the candles that the agents traded.

        The index is the kind of group and its name, so `importance.loc["indicator"]` has a row
        for each indicator. The columns are those of `freqai-ppo importance --format csv`.
        """
        entries = []
        for kind in kinds_of(self._track):
            entries += importance_entries(self._track, kind)
        return _by_kind(entries)

    @cached_property
    def screen(self) -> DataFrame:
        """What each feature says of later returns by itself, with no agent.

        The index is the kind of group and its name. The columns are those of
        `freqai-ppo screen --format csv`.
        """
        entries = []
        if self._track.screen:
            for kind in kinds_of(self._track):
                entries += screen_entries(self._track.screen, kind)
        return _by_kind(entries)

    @cached_property
    def page(self) -> str:
        """The report as one HTML page, which needs no network."""
        return track_page(self._track).decode()

    def save_page(self, path: str | PathLike[str]) -> None:
        """Write the report's page to a file, and replace any that is there."""
        write_atomically(Path(path), self.page.encode())

    def _held(self, stretches: Sequence[Stretch]) -> DataFrame:
        """Return the exposure of these stretches, by the user's dates and by pair."""
        times = np.unique(np.concatenate([window.decision_times for window in self._track.windows]))
        held = DataFrame(0.0, times, self._track.pairs)
        for stretch in stretches:
            # A position stays while its own market is closed and another pair's is open.
            exposure = Series(np.append(stretch.exposure, 0.0), stretch.times[1:])
            held[stretch.pair] += exposure.reindex(times, method="ffill").fillna(0.0)
        shifts = self._shifts.reindex(times, method="nearest").to_numpy()
        return held.set_axis(_dates(times + shifts))


def _dates(times: np.ndarray) -> pd.DatetimeIndex:
    """Return Unix times as an index of dates."""
    return pd.to_datetime(times, unit="s", utc=True).rename("date")


def _by_kind(entries: list[dict]) -> DataFrame:
    """Return entries as a table, indexed by their kind of group and their name."""
    index = ["kind", "feature"]
    table = DataFrame(entries) if entries else DataFrame(columns=index)
    return table.set_index(index)
