"""A state machine of a bot that runs, is killed at any write, stays away, and starts again."""

import os
from contextlib import suppress
from itertools import count
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from freqai_ppo.storage.bot_record import BotRecord
from tests.stand_in import SWING, Bot, hours_in

START = 6  # six hours before a midnight, when a day is recorded
RETRAINS = {"live_retrain_hours": 9}


class Killed(BaseException):
    """No `except Exception` of the bot's may survive it."""


def rows_of(windows):
    """By hour: the fee, and the actions if flat on paper and as traded. No hour may come twice."""
    rows = {}
    for window in windows:
        for row in range(len(window.table)):
            hour = hours_in(window.start) + row
            assert hour not in rows
            rows[hour] = (window.record.costs.fee, window.table[row, 0], window.followed[row, 0])
    return rows


def side_at(hour):
    """That of the stand-in's agent. Its first candle's number is a multiple of the swing's."""
    return 1 if SWING[hour] > 0 else 2


class KilledBot(RuleBasedStateMachine):
    def __init__(self, folder, pool):
        super().__init__()
        self.folder = folder
        self.pool = pool
        self.fee = 0.001
        self.now = START
        self.recorded = {}  # as `rows_of`, at the last look
        self.finished = {}  # by hour, the fee of each candle whose round of work came to its end
        self.seen = set()  # the hours of all candles that a bot began on
        self.restart()
        self.bot.run([START])

    def restart(self):
        self.bot = Bot(self.folder, self.pool, fee=self.fee, freqai=RETRAINS)

    def next_candle(self):
        self.now += 1
        self.seen.add(self.now - 1)
        assert self.bot.run([self.now]) == [1]
        self.finished[self.now - 1] = self.fee

    @rule(candles=st.integers(1, 4))
    def run(self, candles):
        for _ in range(candles):
            self.next_candle()

    @rule(write=st.integers(0, 9), away=st.sampled_from([0, 0, 1, 7]), changes_fee=st.booleans())
    def kill(self, write, away, changes_fee):
        """The kill comes as a file is written and not yet in its place, or else after the round."""
        writes = count()
        replace = os.replace

        def replace_or_die(*paths):
            if next(writes) >= write:
                raise Killed
            replace(*paths)

        with patch("os.replace", replace_or_die), suppress(Killed):
            self.next_candle()
        self.now += away
        if changes_fee:
            self.fee += 0.001
        self.restart()

    @invariant()
    def what_is_recorded_never_changes(self):
        recorded = rows_of(BotRecord(self.folder).windows())
        assert self.recorded.items() <= recorded.items()
        self.recorded = recorded

    @invariant()
    def each_candle_is_there_once_as_it_was_traded(self):
        if not self.finished:
            return
        rows = rows_of(BotRecord(self.folder).track().windows)
        assert set(range(min(self.finished), max(self.finished) + 1)) <= set(rows)
        for hour, fee in self.finished.items():
            assert rows[hour] == (fee, side_at(hour), side_at(hour))
        for hour in set(rows) - self.seen:
            assert rows[hour][2] == 0  # a bot that was away entered nothing


def test_no_kill_loses_repeats_or_changes_a_candle_of_the_record(tmp_path_factory, pool):
    run_state_machine_as_test(
        lambda: KilledBot(tmp_path_factory.mktemp("killed"), pool),
        settings=settings(max_examples=8, stateful_step_count=10),
    )
