"""The cause of an entry that differs, on runs that are made by hand."""

from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.evaluation.booked import BY_CUSTOM_EXIT, BookedOrder, BookedTrade
from freqai_ppo.evaluation.track_record import Origin
from freqai_ppo.market.table import FLAT, LONG, signals_of
from freqai_ppo.market.wallet import CLAIM, Wallet
from freqai_ppo.replay.comparison import BACKTEST, BOT, Comparison, OddColumn, Run
from freqai_ppo.replay.comparison_text import comparison_json, comparison_text
from harness.arrays import START
from tests.track_records import track_of

A, B = PAIRS = ["A/X", "B/X"]
CANDLES = 20
FIRST = int(START.timestamp())
EVERY_CANDLE = {(pair, FIRST + 3600 * hour): {"sum"} for pair in PAIRS for hour in range(CANDLES)}
ALL_FLAT = np.full((CANDLES, 3), FLAT)


def trade(pair, opened, closed, reason="agent_flat", price=100.0, rule=""):
    orders = [
        BookedOrder(FIRST + int(3600 * opened), 1.0, 100.0, 0.0),
        BookedOrder(FIRST + int(3600 * closed), -1.0, price, 0.0),
    ]
    return BookedTrade(pair, orders, 1.0, 0.0, price - 100, reason=reason, rule=rule)


def run(name, trades, rules=(), slots=2, **changes):
    """Its agents always want a long."""
    tracks = [track_of(np.full(CANDLES, LONG), np.zeros(CANDLES), pair=pair) for pair in PAIRS]
    track = replace(
        tracks[0],
        windows=[replace(each.windows[0], **changes) for each in tracks],
        booked=trades,
        known_wallets=[Wallet.of_stakes(PAIRS, slots)],
        origin=Origin(settings={"rules": rules}),
    )
    return Run(name, track, FIRST + 3600 * CANDLES)


def compared(bot, backtest, columns=(), in_use=EVERY_CANDLE):
    return Comparison(bot, backtest, FIRST, FIRST + 3600 * CANDLES, columns, in_use)


def causes(*runs, **others):
    entries = comparison_json(compared(*runs, **others))["first_differing_entries"]
    return [(entry["only_in"], entry["cause"]) for entry in entries]


def column(fault, is_feature=True, size=0.5, name="sum"):
    return OddColumn(name, is_feature, fault, {(A, FIRST + 3600 * 2): size})


def test_orders_within_a_candle_count_as_its_and_exits_are_measured():
    bot = run(BOT, [trade(A, 3.001, 5.6, "roi", 103), trade(B, 3.001, 8.2, "stop_loss", 90)])
    backtest = run(BACKTEST, [trade(A, 3, 5, "roi", 102), trade(B, 3, 7, "stop_loss", 90)])
    comparison = compared(bot, backtest)
    figures = comparison_json(comparison)
    assert (figures["trades"], figures["differing_entries"]) == (2, 0)
    assert [each["profit_gain"] for each in figures["differing_exits"]] == [1, 0]
    rows = [line.split() for line in comparison_text(comparison).splitlines()[-2:]]
    assert [row[:4] for row in rows] == [
        ["roi", "1", "0", "+0.98%"],
        ["stop_loss", "1", "1", "+0.00%"],
    ]


def test_what_the_backtester_closes_at_its_end_is_still_open():
    backtest = run(BACKTEST, [trade(A, 3, 19, "force_exit", 150)])
    assert backtest.profit == 0
    assert compared(run(BOT, [trade(A, 3, 19)]), backtest).exits == []


def test_no_trades_are_not_called_a_match():
    assert "NO TRADES" in comparison_text(compared(run(BOT, []), run(BACKTEST, [])))


@pytest.mark.parametrize(
    ("bots", "others", "cause"),
    [
        ({"table": ALL_FLAT}, {"columns": [column("history")]}, "history"),
        ({"table": ALL_FLAT}, {"columns": [column("future", is_feature=False)]}, "agent"),
        ({"table": ALL_FLAT}, {"columns": [column("history", name="ignored")]}, "agent"),
        ({"signals": signals_of(ALL_FLAT)}, {"columns": [column("future", False)]}, "future"),
        ({"signals": signals_of(ALL_FLAT)}, {"columns": [column("history")]}, "signals"),
        ({"followed": ALL_FLAT}, {"columns": [column("history")]}, "gate"),
        ({"followed": ALL_FLAT}, {"columns": [column("future", size=np.inf)]}, "future"),
        ({}, {"in_use": {}}, "no_decision"),
        ({}, {"columns": [column("history")]}, "fill"),
    ],
)
def test_the_cause_is_the_first_step_that_differs(bots, others, cause):
    runs = run(BOT, [], **bots), run(BACKTEST, [trade(A, 3, 5)])
    assert causes(*runs, **others) == [(BACKTEST, cause)]


def test_every_feature_that_may_have_tipped_the_agent_is_named():
    columns = [column("history"), column("future", size=2, name="mean"), column("column", name="x")]
    in_use = dict.fromkeys(EVERY_CANDLE, frozenset({"sum", "mean"}))
    runs = run(BOT, [], table=ALL_FLAT), run(BACKTEST, [trade(A, 3, 5)])
    (entry,) = comparison_json(compared(*runs, columns, in_use))["first_differing_entries"]
    assert entry["explanation"] == (
        "The feature mean sees the future. Or it was another that differs there: sum."
    )


def test_a_callback_is_blamed_for_a_refused_entry_and_the_next_follows_from_that():
    bot = run(BOT, [trade(A, 4, 6)])
    backtest = run(BACKTEST, [trade(A, 3, 6)], rules=["confirm_trade_entry"])
    assert causes(bot, backtest) == [(BACKTEST, "callback"), (BOT, "earlier_entry")]


@pytest.mark.parametrize(
    ("exit_by", "cause"),
    [({"reason": "trailing_stop_loss"}, "fill"), ({"rule": BY_CUSTOM_EXIT}, "callback")],
)
def test_an_entry_after_an_exit_that_only_one_made_has_that_exits_cause(exit_by, cause):
    backtest = run(BACKTEST, [trade(A, 3, 5, **exit_by), trade(A, 6, 9)])
    assert causes(run(BOT, [trade(A, 3, 9)]), backtest) == [(BACKTEST, cause)]


def test_a_slot_is_named_with_who_had_it_and_why():
    bot = run(BOT, [trade(A, 3, 9)], slots=1)
    backtest = run(BACKTEST, [trade(A, 3, 5, "roi"), trade(B, 6, 9)], slots=1)
    assert causes(bot, backtest) == [(BACKTEST, "slot")]
    text = " ".join(comparison_text(compared(bot, backtest)).split())
    assert "The bot had given its slots to A/X. Only the backtest had left A/X on" in text


def test_a_slot_that_goes_elsewhere_by_another_conviction_names_the_feature():
    claims = np.ones(CANDLES, CLAIM)
    backtest = run(BACKTEST, [trade(A, 3, 9)], slots=1)
    odd = {"columns": [column("history")]}
    assert causes(run(BOT, [trade(B, 3, 9)], slots=1), backtest, **odd)[0] == (BACKTEST, "slot")
    bot = run(BOT, [trade(B, 3, 9)], slots=1, claims=claims)
    assert causes(bot, backtest, **odd) == [(BACKTEST, "history"), (BOT, "history")]


@pytest.mark.parametrize(("size", "words"), [(320.4, "up to 320 standard"), (0.0123, "to 0.012 s")])
def test_a_column_that_differs_is_named_though_no_trade_does(size, words):
    comparison = compared(run(BOT, []), run(BACKTEST, []), [column("history", size=size)])
    text = " ".join(comparison_text(comparison).split())
    assert "The feature sum depends on where the history starts. On 1 candle" in text
    assert words in text
