"""The gate of a running bot: judged once a day, with a word to the user."""

import logging
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime

import numpy as np

from freqai_ppo.errors import logger
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.live.background import in_thread
from freqai_ppo.live.host import Host
from freqai_ppo.live.recorder import TrackRecorder
from freqai_ppo.report.gate_text import (
    change_sentence,
    distance_sentence,
    lost_sentence,
    state_sentence,
)
from freqai_ppo.text import wrapped

REMINDER = 7  # days between messages while the gate is closed
PATIENCE = 60  # seconds that a day's first decision waits for the day before to be recorded


class Gatekeeper:
    """Judge the gate from the bot's track record, and tell the user how it stands."""

    def __init__(self, recorder: TrackRecorder, host: Host) -> None:
        self._recorder = recorder
        self._host = host
        self._is_open = False
        self._basis: tuple[date, int] | None = None  # of the last judgement: see `allows`
        self._last_told = date.min
        self._recording: Future[None] | None = None

    def allows(self, now: datetime) -> bool:
        """Return whether the gate is open for orders that fill at this moment."""
        # A complete record is judged once a day, and an incomplete one on each candle.
        period = now.date() if self._await_record(now) else now
        record = self._recorder.record
        basis = (period, record.trials)  # the trials change when a backtest is taken over
        if basis != self._basis:
            track = record.recorded()
            if not track.known_wallets:  # its first day
                track = replace(track, known_wallets=[self._host.wallet()])
            was_open = self._is_open
            is_first = self._basis is None
            score_allows = bool(track.gate.allows(np.array(int(now.timestamp()))))
            self._is_open = score_allows and not track.lost
            has_changed = not is_first and self._is_open != was_open
            self._announce(track, now.date(), is_first=is_first, has_changed=has_changed)
            self._basis = basis
        return self._is_open

    def _await_record(self, now: datetime) -> bool:
        """Have the candles up to this day recorded, and return whether they are.

        If a download takes long, the gate is judged on what there is, until that has ended.
        """
        is_under_way = self._recording is not None and not self._recording.done()
        if not self._recorder.is_complete(now) and not is_under_way:
            self._recording = in_thread(lambda: self._recorder.complete(now))
            with suppress(TimeoutError):
                self._recording.result(PATIENCE)
        return self._recorder.is_complete(now)

    def _announce(
        self, track: TrackRecord, today: date, *, is_first: bool, has_changed: bool
    ) -> None:
        """Log and send any news. A closed gate is also logged daily, and sent weekly."""
        gate = track.gate
        wallet = self._host.wallet()
        has_changes = len(gate.changes) > 0
        changed_today = has_changes and gate.date(gate.changes[-1]).date() == today
        if track.lost:
            text = lost_sentence(track)
        elif (has_changed and has_changes) or (is_first and changed_today):
            text = change_sentence(gate, gate.changes[-1], wallet)
            if not self._is_open:
                text += f" {distance_sentence(gate, wallet)}"
        else:
            text = state_sentence(gate, wallet)

        is_news = is_first or has_changed
        if is_news or not self._is_open:
            logger.log(logging.ERROR if track.lost else logging.INFO, "\n".join(wrapped(text)))
        needs_reminder = not self._is_open and (today - self._last_told).days >= REMINDER
        if is_news or needs_reminder:
            self._host.tell(text)
            self._last_told = today
