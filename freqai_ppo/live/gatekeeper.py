"""The gate of a running bot: judged once a day, with a word to the user."""

import logging
from concurrent.futures import Future
from contextlib import suppress
from datetime import date, datetime

import numpy as np

from freqai_ppo.errors import logger
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.live.background import in_thread
from freqai_ppo.live.host import Host
from freqai_ppo.live.recorder import Recorder
from freqai_ppo.report.gate_text import (
    change_sentence,
    distance_sentence,
    lost_sentence,
    state_sentence,
)
from freqai_ppo.text import wrapped

REMINDER = 7  # days between messages while it is closed
PATIENCE = 60  # seconds that a day's first decision waits for the day before to be recorded


class Gatekeeper:
    def __init__(self, recorder: Recorder, host: Host) -> None:
        self._recorder, self._host = recorder, host
        self._judged: object = None  # what the answer was last made from
        self._open, self._told = False, date.min
        self._settling: Future[None] | None = None

    def allows(self, now: datetime) -> bool:
        """Orders that fill at this moment."""
        complete, record = self._settled(now), self._recorder.record
        if self._judged != (basis := (now.date() if complete else now, record.trials)):
            track, was_open = record.settled(), self._open
            self._open = bool(track.gate.allows(np.array(int(now.timestamp())))) and not track.lost
            self._say(track, now.date(), changed=bool(self._judged) and self._open != was_open)
            self._judged = basis
        return self._open

    def _settled(self, now: datetime) -> bool:
        """If a download takes long, the gate is judged on what there is, until that has ended."""
        if not self._recorder.is_settled(now) and (not self._settling or self._settling.done()):
            self._settling = in_thread(lambda: self._recorder.settle(now))
            with suppress(TimeoutError):
                self._settling.result(PATIENCE)
        return self._recorder.is_settled(now)

    def _say(self, track: TrackRecord, today: date, *, changed: bool) -> None:
        gate, wallet, first = track.gate, self._host.wallet(), not self._judged
        text = state_sentence(gate, wallet)
        if track.lost:
            text = lost_sentence(track)
        elif len(gate.changes) and (
            changed or (first and gate.date(gate.changes[-1]).date() == today)
        ):
            text = change_sentence(gate, gate.changes[-1], wallet)
            text += "" if self._open else f" {distance_sentence(gate, wallet)}"
        if first or changed or not self._open:
            logger.log(logging.ERROR if track.lost else logging.INFO, "\n".join(wrapped(text)))
        if first or changed or (not self._open and (today - self._told).days >= REMINDER):
            self._host.tell(text)
            self._told = today
