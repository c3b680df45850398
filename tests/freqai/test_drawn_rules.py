"""Paper trades against freqtrade's backtester, on real candles, under drawn rules."""

import os

import numpy as np
import pytest

from freqai_ppo.evaluation.performance import performance
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.report.result import result_json
from tests.drawn import SAME, backtest_drawn, side_by_side

COMMANDS = int(os.environ.get("FREQAI_PPO_DRAWS", 4))  # of eight strategies each
TIMERANGES = ("20240220-20240307", "20220428-20220514", "20241124-20241210")


@pytest.fixture
def real_user(user, real_candles):
    with ReplayExchange(CandleFeed(real_candles)) as user.exchange:
        user.datadir = real_candles
        yield user


@pytest.mark.parametrize("seed", range(COMMANDS))
def test_paper_trades_are_freqtrades_and_so_is_the_headline(real_user, seed):
    for source, track, result in backtest_drawn(real_user, seed, 8, TIMERANGES[seed % 3]):
        accounts = performance(track)
        ours, theirs = side_by_side(accounts.ungated, result)
        assert len(theirs)
        assert ours[SAME].to_numpy().tolist() == theirs[SAME].to_numpy().tolist(), source
        np.testing.assert_allclose(ours["exit_price"], theirs["exit_price"], 1e-9, err_msg=source)
        # freqtrade rounds an amount down to a millionth of a coin, which is worth up to 0.10.
        np.testing.assert_allclose(ours["profit"], theirs["profit"], 1e-3, 0.01, err_msg=source)

        figures = result_json(track)
        assert figures["trades"] == figures["paper"]["trades"] == result["total_trades"]
        assert figures["profit_abs"] == pytest.approx(result["profit_total_abs"], abs=1e-6)

        assert accounts.account.profit == pytest.approx(result["profit_total_abs"], abs=1e-6)
        # On paper, a stop is dated a candle early if a reversal follows it, and the end one late.
        stops = theirs[(theirs["reason"] != "") & (theirs["closed"] > theirs["opened"])]
        early = stops.merge(theirs, left_on=["pair", "closed"], right_on=["pair", "opened"])
        dates = accounts.account.worth.index[:-2].difference(early["closed_x"])
        booked, on_paper = (each.worth[dates] for each in (accounts.account, accounts.ungated))
        np.testing.assert_allclose(booked, on_paper, 1e-3, err_msg=source)
