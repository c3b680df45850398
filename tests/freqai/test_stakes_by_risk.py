"""`volatility_target` through the real command."""

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.evaluation.performance import performance
from freqai_ppo.storage.track_store import TrackStore
from harness.user_dir import BTC, ETH, STRATEGY
from tests.drawn import FOLLOWER, IMPORTS

BOTH = {"exchange": {"pair_whitelist": [BTC, ETH]}}
TARGET = 0.2
LEVERED = """
    def leverage(self, **kwargs):
        return 2.0
"""
OWN_STAKE = """
    def custom_stake_amount(self, pair, **kwargs):
        return 300.0
"""


def with_shares(user):
    """freqtrade's trades, each with what the target leaves on the candle that signalled it."""
    trades = user.trades(orders=True)
    for pair in (BTC, ETH):
        opens = user.frame(pair).set_index("date")["open"]
        variance = (np.log(opens).diff() ** 2).rolling(120).mean() * 24 * 365
        signalled = trades.loc[trades["pair"] == pair, "open_date"] - pd.Timedelta(hours=1)
        trades.loc[signalled.index, "share"] = TARGET / np.sqrt(variance[signalled].to_numpy())
    assert trades["share"].between(0.1, 0.9, "neither").all()
    return trades


def assert_paper_trades_are_the_same(user):
    track = TrackStore(user.kept).backtest()
    result = performance(track)
    assert len(result.allowed.trades) == len(result.account.trades) > 5
    assert result.allowed.profit == pytest.approx(result.account.profit, rel=1e-3, abs=0.01)
    return track


def test_a_stake_is_its_share_at_any_leverage_and_another_target_is_a_trial_that_trains_nothing(
    user,
):
    model = user.write_model(FOLLOWER, IMPORTS)
    user.write_strategy(source=STRATEGY + LEVERED)
    user.backtest(model, BOTH)
    assert "0 trained" in user.backtest(model, BOTH, volatility_target=TARGET)
    trades = with_shares(user)
    np.testing.assert_allclose(trades["stake_amount"], 1000 * trades["share"], 1e-4)
    track = assert_paper_trades_are_the_same(user)
    assert track.trials == 2

    whole = performance(TrackStore(user.kept).backtest(back=1))
    shrunk = performance(track)
    for name in ("trend", "holding"):
        risks = [getattr(result, name).gains.std() for result in (shrunk, whole)]
        assert risks[0] / risks[1] == pytest.approx(trades["share"].mean(), rel=0.2)


def test_a_stake_that_would_be_too_small_is_the_exchanges_least(user):
    model = user.write_model(FOLLOWER, IMPORTS)
    user.backtest(model, BOTH, {"stake_amount": 6}, volatility_target=0.02)
    np.testing.assert_allclose(user.trades()["stake_amount"], 5 * 1.05 / 0.95, 1e-3)
    assert_paper_trades_are_the_same(user)


def test_it_shrinks_a_callbacks_own_stake_too_and_that_is_no_shortfall(user):
    user.write_strategy(source=STRATEGY + OWN_STAKE)
    user.backtest(user.write_model(FOLLOWER, IMPORTS), BOTH, volatility_target=TARGET)
    trades = with_shares(user)
    np.testing.assert_allclose(trades["stake_amount"], 300 * trades["share"], 1e-4)
    track = TrackStore(user.kept).backtest()
    assert track.origin.settings["rules"] == ["custom_stake_amount"]
    assert track.shortfall.missed[:-1] == pytest.approx(np.zeros(19), abs=1e-4)


@pytest.mark.parametrize("stake", [1000, "unlimited"])
def test_sizing_steps_within_the_shrunken_stake(user, stake):
    changes = BOTH | {"stake_amount": stake, "max_open_trades": 1}
    user.backtest(changes, volatility_target=TARGET, sizing={"levels": 4}, train_cycles=20)
    trades = with_shares(user)
    assert (trades["orders"].map(len) > 2).any()
    if stake == 1000:
        first_orders = trades["orders"].map(lambda orders: orders[0]["amount"])
        steps = first_orders * trades["open_rate"] / (250 * trades["share"])
        np.testing.assert_allclose(steps, steps.round(), atol=0.15)
    assert_paper_trades_are_the_same(user)
