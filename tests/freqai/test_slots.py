"""Slots go to the strongest entries."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
import time_machine

from freqai_ppo.freqai.bot import loop_state
from freqai_ppo.freqai.internals import backtested_pairs
from freqai_ppo.freqai.slots import Signal, ranked
from freqai_ppo.market.table import FLAT, LONG, SHORT
from harness.user_dir import BTC, ETH, SOL, STRATEGY
from tests.drawn import FOLLOWER, IMPORTS

PAIRS = [BTC, ETH, SOL]
GO_SHORT = (SHORT, SHORT, SHORT)
NO_SHORTS = """
    def confirm_trade_entry(self, pair, side, **kwargs):
        return side == "long"

    def bot_loop_start(self, current_time, **kwargs):
        pass
"""


def test_a_reversal_keeps_its_slot_only_among_the_strongest_for_the_free_slots():
    signals = {"reverses": Signal(GO_SHORT, 1.0), "waits": Signal(GO_SHORT, 2.0)}
    held = {"reverses": LONG, "other": LONG}
    stays = {"other": Signal((LONG, LONG, LONG), 9.0)}
    leaves = {"other": Signal((FLAT, FLAT, FLAT), 0.0)}
    assert ranked(signals | stays, held, slots=2).outranked == {"reverses"}
    assert not ranked(signals | leaves, held, slots=2).outranked
    order = ranked(signals | stays, held, slots=3).in_order(["other", "reverses", "waits"])
    assert order == ["waits", "reverses", "other"]


def test_outside_the_backtester_there_is_no_list_to_sort():
    with pytest.raises(LookupError, match="time_pair_generator"):
        backtested_pairs()


def backtest(user, pairs, rules="", stoploss=-0.99, **rl_config):
    user.write_strategy(source=STRATEGY + rules)
    changes = {"exchange": {"pair_whitelist": pairs}, "max_open_trades": 1, "stoploss": stoploss}
    user.backtest(user.write_model(FOLLOWER, IMPORTS), changes, refit=False, **rl_config)
    return user.trades().sort_values("open_date", ignore_index=True)


def at_each_entry(user, trades, column):
    """A column of every pair, on the candle that signalled each trade."""
    by_pair = {pair: user.frame(pair).set_index("date")[column] for pair in PAIRS}
    return pd.DataFrame(by_pair).loc[trades["open_date"] - pd.Timedelta(hours=1)]


def test_each_entry_is_the_most_confident_whatever_the_whitelists_order(user):
    trades = backtest(user, PAIRS)
    strongest = at_each_entry(user, trades, "&-confidence").idxmax(axis=1)
    assert trades["pair"].tolist() == strongest.tolist()
    assert set(trades["pair"]) == set(PAIRS)
    pd.testing.assert_frame_equal(backtest(user, PAIRS[::-1]), trades)


def assert_only_stops_are_waited_for(trades):
    waits = (trades["open_date"].shift(-1) - trades["close_date"]).dropna()
    by_stop = trades["exit_reason"] == "stop_loss"
    assert by_stop.sum() > 10
    assert waits[by_stop].min() == pd.Timedelta(hours=1)
    assert waits[~by_stop].min() == pd.Timedelta(0)


def test_a_slot_that_a_stop_frees_is_filled_only_at_the_next_open(user):
    assert_only_stops_are_waited_for(backtest(user, PAIRS, stoploss=-0.004))


def test_an_entry_that_a_callback_refuses_leaves_its_slot_to_the_next_strongest(user):
    trades = backtest(user, PAIRS, NO_SHORTS)
    convictions = at_each_entry(user, trades, "&-conviction")
    of_longs = convictions.where(at_each_entry(user, trades, "enter_long") == 1)
    assert trades["pair"].tolist() == of_longs.idxmax(axis=1).tolist()
    assert (of_longs.max(axis=1) < convictions.max(axis=1)).sum() > 2


@pytest.mark.parametrize(
    ("slots", "seconds", "may_enter"), [(1, 2, False), (1, 20, True), (2, 2, True)]
)
def test_a_bots_last_slot_waits_briefly_for_a_pair_that_is_late(
    monkeypatch, slots, seconds, may_enter
):
    monkeypatch.setattr(loop_state, "open_trades", dict)
    monkeypatch.setattr(loop_state, "forced_out_since", lambda time: [])
    monkeypatch.setattr(loop_state, "trade_in_order", lambda pairs: None)
    strategy = SimpleNamespace(
        timeframe="1h", can_short=True, use_exit_signal=True, max_open_trades=slots
    )
    state = loop_state.LoopState()
    for pair, date in ((BTC, "2024-01-01 10:00Z"), (ETH, "2024-01-01 09:00Z")):
        frame = pd.DataFrame({"date": [pd.Timestamp(date)], "enter_long": 1})
        state.signals.note(pair, frame, strategy)
    with time_machine.travel(pd.Timestamp("2024-01-01 11:00Z").timestamp() + seconds):
        state.rank_entries([BTC, ETH], strategy)
    assert state.may_take_slot(BTC, strategy) == may_enter


def test_hyperopts_workers_make_the_backtests_trades_at_its_stakes(user):
    knob = """
    from freqtrade.strategy import IntParameter
    unused = IntParameter(0, 9, default=4, space="buy")
"""
    trades = backtest(user, PAIRS, knob, volatility_target=0.2)
    flags = ("-j", 2, "-e", 1, "--spaces", "buy", "--hyperopt-loss", "OnlyProfitHyperOptLoss")
    user.freqtrade("hyperopt", *user.dates(), *flags)
    (path,) = (user.user_data / "hyperopt_results").glob("*.fthypt")
    epoch = json.loads(path.read_text().splitlines()[0])["results_metrics"]
    assert epoch["total_trades"] == len(trades)
    assert epoch["profit_total_abs"] == pytest.approx(trades["profit_abs"].sum())


def test_money_that_a_stop_frees_is_staked_only_at_the_next_open(user):
    money_for_one = {"max_open_trades": -1, "stake_amount": 6000, "stoploss": -0.004}
    pairs = {"exchange": {"pair_whitelist": PAIRS}}
    user.backtest(user.write_model(FOLLOWER, IMPORTS), pairs, money_for_one, refit=False)
    assert_only_stops_are_waited_for(user.trades().sort_values("open_date", ignore_index=True))
