"""What `walk_forward` returns."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from pandas import DataFrame, Series

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import Importance
from freqai_ppo.evaluation.alternatives import ungated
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


class Result:
    """Printed, it is the backtest's summary."""

    def __init__(self, track: TrackRecord, agents: Sequence[Agent], shifts: Series) -> None:
        """`shifts` are the seconds from each candle's time to the date that the user gave it."""
        self._track = track
        self._shifts = shifts
        self.agents = list(agents)  # by pair, and then by date

    def __repr__(self) -> str:
        return summary(self._track, Importance().top)

    @cached_property
    def summary(self) -> Series:
        """The keys of `freqai-ppo report --format json`, such as "sharpe" and "gate.score"."""
        return pd.json_normalize(result_json(self._track)).iloc[0].rename(self._track.label)

    @cached_property
    def positions(self) -> DataFrame:
        """By date and pair, what is held from that candle's open: 1 is long, and -1 short."""
        return self._held(self._track.stretches)

    @cached_property
    def paper_positions(self) -> DataFrame:
        """The same with no gate."""
        return self._held(ungated(self._track))

    @cached_property
    def track_record(self) -> DataFrame:
        """By day, as it stood at its start. The profit is the day before's, in stakes."""
        gate = self._track.gate
        days = _dates(DAY * (gate.first + np.arange(len(gate.scores))))
        evidence = np.exp(gate.log_evidence.clip(max=700))
        figures = {"paper_profit": gate.profits, "score": gate.scores, "gate_open": gate.opened}
        return DataFrame(figures | {"evidence": evidence}, days)

    @cached_property
    def importance(self) -> DataFrame:
        """By kind of group, such as "indicator" or "column", and its name."""
        track = self._track
        return _by_kind([e for kind in kinds_of(track) for e in importance_entries(track, kind)])

    @cached_property
    def screen(self) -> DataFrame:
        """Likewise, what each says of later returns with no agent."""
        screen, kinds = self._track.screen, kinds_of(self._track)
        return _by_kind(
            [e for kind in kinds for e in screen_entries(screen, kind)] if screen else []
        )

    @cached_property
    def page(self) -> str:
        """The report's HTML."""
        return track_page(self._track).decode()

    def save_page(self, path: str | PathLike[str]) -> None:
        write_atomically(Path(path), self.page.encode())

    def _held(self, parts: Sequence[Stretch]) -> DataFrame:
        times = np.unique(np.concatenate([window.own_times for window in self._track.windows]))
        held = DataFrame(0.0, times, self._track.pairs)
        for part in parts:
            # A position stays while its own market is closed and another pair's is open.
            exposure = Series(np.append(part.ledger.exposure, 0.0), part.times[1:])
            held[part.pair] += exposure.reindex(times, method="ffill").fillna(0.0)
        shifts = self._shifts.reindex(times, method="nearest").to_numpy()
        return held.set_axis(_dates(times + shifts))


def _dates(times: np.ndarray) -> pd.DatetimeIndex:
    return pd.to_datetime(times, unit="s", utc=True).rename("date")


def _by_kind(entries: list[dict]) -> DataFrame:
    return DataFrame(entries, columns=None if entries else ["kind", "feature"]).set_index(
        ["kind", "feature"]
    )
