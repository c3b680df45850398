"""The copy of a bot's database that its record holds."""

import pytest

from freqai_ppo.evaluation.booked import BookedOrder, BookedTrade
from freqai_ppo.storage.bot_record import BotRecord
from harness.arrays import hour
from tests.stand_in import FIRST, A, Bot


def trade(opened, profit):
    time = int(hour(FIRST + opened).timestamp())
    orders = [BookedOrder(time, 1.0, 100.0, 0.1), BookedOrder(time + 3600, -1.0, 100.0, 0.1)]
    return BookedTrade(A, orders, 1.0, 0.0, profit)


@pytest.fixture
def folder(tmp_path, pool):
    Bot(tmp_path, pool).run(range(12))
    return tmp_path


def run_on(folder, *databases):
    """Start the record, let it read these states of a database, and return the stored profits."""
    record = BotRecord(folder)
    for trades in databases:
        record.note_trades("dry_run", trades)
        record.save_trades("dry_run")
    return [each.profit for each in BotRecord(folder).track().booked]


def test_another_database_erases_no_loss_but_deleting_a_trade_does(folder):
    first = [trade(1, 10.0), trade(2, 20.0)]
    assert run_on(folder, first) == [10, 20]
    assert run_on(folder, [], [trade(4, -30.0)]) == [10, 20, -30]
    assert run_on(folder, first) == [10, 20, -30]
    assert run_on(folder, first, first[1:]) == [20, -30]


def test_an_earlier_strategys_trades_are_left_out(folder):
    assert run_on(folder, [trade(-50, 99.0), trade(1, 10.0)]) == [10]


def test_a_month_that_is_lost_closes_the_gate_until_the_database_mends_it(folder):
    run_on(folder, [trade(1, -10.0)])
    for path in folder.glob("traded/*/booked/dry_run/begun.json"):
        path.write_text("{")
    assert run_on(folder, []) == [-10]

    for path in folder.glob("traded/*/booked/dry_run/2*.json"):
        path.write_text("{")
    assert BotRecord(folder).recorded().lost
    assert run_on(folder, [trade(1, -10.0)]) == [-10]
    assert not BotRecord(folder).recorded().lost
