"""A bot's track record only grows, whatever happens to the bot."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.formats import read_traded
from harness.arrays import hour
from tests.stand_in import FIRST, SWING, A, B, Bot, candles_with, recorded

SWINGING = [1, 1, 1, 2, 2, 2]


def track(folder):
    return BotRecord(folder).track()


def held(folder):
    """The position that each candle's signal led to."""
    return [position for part in track(folder).stretches for position in part.ledger.positions]


def on_paper(folder):
    return [action for window in track(folder).windows for action in window.table[:, 0]]


def test_it_is_current_to_the_last_candle(bot, tmp_path):
    running = bot(freqai={"live_retrain_hours": 100})
    running.run([0])
    for now in range(1, 30):  # past midnight, when the day's candles are settled
        running.run([now])
        assert held(tmp_path) == (SWINGING * 5)[:now]
    opens = running.candles["open"][FIRST + 1 : FIRST + 29 : 3].to_numpy()
    growth = opens[1:] / opens[:-1]
    sides = (-1) ** np.arange(9)
    profits = performance(track(tmp_path)).account.trades["profit"][:-1]
    np.testing.assert_allclose(profits, 100 * (sides * (growth - 1) - 0.001 * (1 + growth)))


def test_funding_is_booked_once_also_where_a_day_joins_the_next(bot, tmp_path):
    running = bot(freqai={"live_retrain_hours": 100})
    running.funding = pd.Series(0.01, pd.date_range(hour(0), periods=2400, freq="30min"))
    running.run(range(62))
    (window,) = BotRecord(tmp_path).recorded().windows
    assert len(window.table) == 59
    np.testing.assert_allclose(window.prices.funding, 0.01)


def test_a_bot_that_was_away_kept_its_trade_while_its_agent_went_on_on_paper(bot, tmp_path):
    bot().run(range(3))
    bot().run([9, 10])
    assert on_paper(tmp_path) == (SWINGING * 2)[:10]
    assert held(tmp_path) == [*[1] * 9, 2]


def test_an_entry_that_came_too_late_is_no_trade_also_after_a_restart(bot, tmp_path):
    running = bot()
    running.run(range(4))
    running.late = True
    running.run([4])
    bot().run([5, 6])
    assert held(tmp_path) == [1, 1, 1, 0, 2, 2]
    assert on_paper(tmp_path) == SWINGING


@pytest.mark.parametrize("loss", ["an edited formula", "a new feature", "damaged files"])
def test_a_restart_that_drops_the_agent_loses_no_candle_of_the_record(bot, tmp_path, loss):
    bot().run(range(9))
    running = bot()
    if loss == "damaged files":
        shutil.rmtree(tmp_path / "bot")
    else:
        name = "%-swing" if "edited" in loss else "%-other"
        running.features = lambda _, candles: {name: 3 * SWING[candles.index]}
    assert running.run([9, 10]) == [0, 1]
    assert held(tmp_path) == on_paper(tmp_path) == [1, 1, 1, 2, 2, 2, 1, 1, 0, 2]


def test_the_candle_on_which_a_start_waits_for_its_agent_is_recorded_as_it_was_decided(
    bot, tmp_path
):
    bot().run(range(8))
    running = bot()
    running.features = lambda _, candles: {"%-other": SWING[candles.index]}
    running.position = lambda _: 1
    assert running.run([8, 20])[0] == 1
    assert [window[:2] for window in recorded(tmp_path)] == [(0, 7), (7, 13)]
    assert held(tmp_path)[7] == 1


def test_each_candle_keeps_the_costs_and_the_permission_that_held(bot, tmp_path, caplog):
    bot(trade_when="edge").run(range(7))  # no edge, so it never trades
    assert "is idle: the verdict (no edge) forbids trading" in caplog.text
    bot().run(range(7, 10))
    bot(fee=0.002).run(range(10, 12))
    assert recorded(tmp_path) == [
        (0, 6, 0.001, "edge"),
        (6, 3, 0.001, "always"),
        (9, 1, 0.002, "always"),
        (10, 1, 0.002, "always"),
    ]
    assert held(tmp_path) == [*[0] * 6, 1, 1, 1, 2, 2]
    (stretch,) = track(tmp_path).stretches
    assert stretch.per_order[stretch.ledger.entries].tolist() == [0.001, 0.002]


def test_candles_that_an_earlier_release_left_open_are_recorded_at_their_agents_costs(
    bot, tmp_path
):
    bot().run(range(7))
    shutil.rmtree(tmp_path / "traded")
    bot(fee=0.002).run([7])
    assert recorded(tmp_path) == [(0, 6, 0.001, "always"), (6, 1, 0.002, "always")]


def test_no_one_damaged_file_changes_what_was_traded(bot, tmp_path, pool, tmp_path_factory):
    bot(trade_when="edge").run(range(15))
    bot(trade_when="edge").run(range(15, 20))
    files = [p for p in tmp_path.rglob("*") if p.is_file() and "reports" not in p.parts]
    files = [path for path in files if not path.name.startswith("historic_predictions.")]
    assert len(files) > 10
    for path in [None, *files, tmp_path / "historic_predictions.pkl"]:
        folder = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        if path and path.suffix == ".pkl":
            for each in folder.glob("historic_predictions.*"):
                each.unlink()
        elif path:
            os.truncate(folder / path.relative_to(tmp_path), 20)
        Bot(folder, pool).run([20, 21])
        assert held(folder)[:19] == [0] * 19, path
        assert on_paper(folder)[:19] == (SWINGING * 4)[:19], path


def test_a_window_that_is_lost_in_both_copies_keeps_the_gate_closed_and_is_named(
    bot, tmp_path, caplog
):
    running = bot(trade_when="record")
    running.candles = candles_with(0.01)
    running.run(range(24 * 9))
    assert held(tmp_path)[-1] != 0
    for copy in ("bot", "bot_copy"):
        os.truncate(min(tmp_path.glob(f"traded/{copy}/*/2*.npz")), 20)
    running = bot(trade_when="record")
    running.candles = candles_with(0.01)
    running.run([24 * 9])
    assert held(tmp_path)[-1] == 0
    assert "1 file of the track record cannot be read in either copy" in " ".join(running.told)


def test_a_pair_that_leaves_keeps_its_losses_even_if_the_exchange_has_dropped_it(bot, tmp_path):
    bot(pairs=(A, B)).run(range(8))
    running = bot(pairs=[B])

    def prices(spec, *dates):
        if spec.pair == A:
            raise UserError("No such market.")
        return Bot.prices(running, spec, *dates)

    running.prices = prices
    running.run(range(8, 40))
    left = [w for w in BotRecord(tmp_path).recorded().windows if w.record.pair == A]
    assert [w.table[:, 0].tolist() for w in left] == [[*SWINGING, 1]]


def test_one_agents_windows_share_its_record_in_memory_and_equal_their_files(bot, tmp_path):
    bot(pairs=(A, B), train_on="whitelist", freqai={"live_retrain_hours": 100}).run(range(30))
    first, second = BotRecord(tmp_path).windows()
    assert first.record.settings is second.record.settings
    files = sorted(tmp_path.glob("traded/bot/*/[0-9]*.npz"))
    assert [first.record, second.record] == [read_traded(f.read_bytes()).record for f in files]

    other = replace(second.record, steps=second.record.steps + 1)
    BotRecord(tmp_path).save(replace(second, record=other))
    assert [window.record for window in BotRecord(tmp_path).windows()] == [first.record, other]
