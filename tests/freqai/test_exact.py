"""freqtrade's own backtester against the ledger."""

import numpy as np
import pandas as pd
import pytest
from freqtrade.data.history import get_datahandler
from freqtrade.enums import CandleType

from freqai_ppo import load_agent
from freqai_ppo.data.pair import prices_of
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.market.ledger import simulate
from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from freqai_ppo.storage.track_store import TrackStore
from harness.user_dir import BTC, ETH, FIRST_CANDLE, STRATEGY

NO_STOP = {"stoploss": -0.99}
SPOT = {"trading_mode": "spot", "margin_mode": "", "exchange": {"pair_whitelist": ["BTC/USDT"]}}
START = pd.Timestamp("2024-03-10", tz="UTC")
END = pd.Timestamp("2024-03-30", tz="UTC")
FORCED = ("stop_loss", "liquidation")
LEVERAGE = """
    def leverage(self, **kwargs):
        return {}
"""
# Real candles give an agent no reason to trade, so this one is paid to follow a feature.
FOLLOWER = """
    reward_columns = ["%%-momentum"]

    def reward(step):
        return step.position * step.columns["%%-momentum"]
"""
# Random weights change the size far more often than a trained agent does.
RESTLESS = """
    def fit(self, data_dictionary, dk, **kwargs):
        agent = super().fit(data_dictionary, dk, **kwargs)
        rng = np.random.default_rng(0)
        for weights in agent.policy.weights:
            weights[:] = rng.standard_normal(weights.shape)
        return agent
"""


def expected(user, pair, funding=None, start=START, end=END):
    """The table comes from the stored agents, not from the prediction columns."""
    frame = user.frame(pair)
    agents = [agent for agent in map(load_agent, user.model_files()) if agent.record.pair == pair]
    table = agents[0].action_table(frame)
    for agent in agents[1:]:
        later = (frame["date"] >= agent.record.window.end).to_numpy()
        table[later] = agent.action_table(frame)[later]
    traded = frame["date"].between(start, end).to_numpy()
    costs = agents[0].record.costs
    ledger = simulate(
        table[traded], prices_of(frame[traded], funding), costs, agents[0].policy.levels
    )
    return ledger, frame["date"][traded].iloc[1:-1], costs


def assert_booked_as_the_ledger(user, pair, fee, funding=None, rounding=1e-6):
    ledger, fills, costs = expected(user, pair, funding)
    trades = user.trades(pair)
    held = np.zeros(len(fills), int)
    for trade in trades.itertuples():
        # A stop fires within its candle, and a signal at the open.
        inside = "both" if trade.exit_reason in FORCED else "left"
        held[fills.between(trade.open_date, trade.close_date, inside)] = 2 if trade.is_short else 1
    assert costs.fee == fee
    np.testing.assert_array_equal(held, ledger.positions)
    np.testing.assert_allclose(trades["profit_ratio"], ledger.ratios, rtol=0, atol=rounding)
    assert len(trades) > 5

    # The summary's own ledger, which it builds from the stored windows
    (stretch,) = (s for s in TrackStore(user.kept).backtest().stretches if s.pair == pair)
    np.testing.assert_allclose(trades["profit_ratio"], stretch.ledger.ratios, rtol=0, atol=rounding)
    return trades


def with_funding(folder):
    """Generated candles that move as much as BTC's, and pay or earn funding every eight hours."""
    prices = 650 * reverting_prices(0, 2400, correlation=0, volatility=0.008)
    write_pair(folder, BTC, "1h", candles_of(prices, FIRST_CANDLE, "1h", 0))
    path = folder / "futures/BTC_USDT_USDT-1h-funding_rate.feather"
    rates = pd.read_feather(path)
    rates.assign(open=np.random.default_rng(0).normal(1e-4, 2e-4, len(rates))).to_feather(path)
    return folder


def stored_funding(folder):
    """Read by freqtrade, which knows both of the layouts that a funding file may have."""
    handler = get_datahandler(folder, "feather")
    rates, marks = (
        handler.ohlcv_load(BTC, "1h", kind, fill_missing=False).set_index("date")
        for kind in (CandleType.FUNDING_RATE, CandleType.MARK)
    )
    return (rates["funding_rate"] * marks["open"]).dropna()


def test_longs_shorts_and_reversals_across_windows_with_conv_width_10(user):
    changes = {"exchange": {"pair_whitelist": [BTC, ETH]}, "freqai": {"conv_width": 10}}
    user.backtest(NO_STOP, changes, {"freqai": {"backtest_period_days": 5}}, agents=1)
    trades = pd.concat(assert_booked_as_the_ledger(user, pair, 0.0005) for pair in (BTC, ETH))
    assert set(trades["is_short"]) == {True, False}
    assert "reversal" in set(trades["exit_reason"])
    boundaries = [START + pd.Timedelta(days=days, hours=2) for days in (5, 10, 15)]
    early = trades["open_date"] + pd.Timedelta(hours=2)
    assert any(((early < date) & (trades["close_date"] > date)).any() for date in boundaries)


def test_a_fee_in_the_config_is_the_one_trained_on_and_a_hole_is_flat(user):
    user.write_strategy('dataframe.loc[dataframe["date"].dt.day % 4 == 0, "%%-volume"] = np.nan')
    log = user.backtest(NO_STOP, {"fee": 0.0002}, reward="on_close", agents=1, train_cycles=12)
    trades = assert_booked_as_the_ledger(user, BTC, 0.0002)
    closed = (trades["exit_reason"] == "no_prediction").sum()
    assert closed == log.count("the last candle has no prediction") > 0


def test_spot_is_long_only_at_the_exchanges_fee_on_subprocess_rollouts(user):
    user.backtest(NO_STOP, SPOT, rollouts="subprocess", agents=1, train_cycles=8)
    assert not assert_booked_as_the_ledger(user, "BTC/USDT", 0.001)["is_short"].any()


@pytest.mark.parametrize(
    ("prices", "leverage", "stoploss", "forced"),
    [
        ("real", 1, -0.01, "stop_loss"),
        ("real", 50, -0.99, "liquidation"),
        ("generated", 3, -0.03, "stop_loss"),
        ("generated", 50, -0.99, "liquidation"),
    ],
)
def test_futures_with_funding_leverage_and_stops(user, request, prices, leverage, stoploss, forced):
    if prices == "real":
        user.datadir = request.getfixturevalue("real_candles")
    else:
        user.datadir = with_funding(user.folder)
    user.write_strategy(source=STRATEGY + LEVERAGE.format(leverage))
    user.backtest(user.write_model(FOLLOWER), {"stoploss": stoploss, "stake_amount": 500}, agents=1)
    # freqtrade rounds a stop to the tick of its candles, 0.1 in 65,000.
    funding = stored_funding(user.datadir)
    rounding = 1.6e-6 * leverage
    trades = assert_booked_as_the_ledger(user, BTC, 0.0005, funding, rounding)
    assert (trades["funding_fees"] != 0).sum() > 10
    assert (trades["exit_reason"] == forced).sum() > 3
    assert set(trades["leverage"]) == {leverage}
    signalled = ~trades["exit_reason"].isin(FORCED).to_numpy()
    ratios = expected(user, BTC, funding)[0].ratios
    np.testing.assert_allclose(
        trades["profit_ratio"][signalled], ratios[signalled], rtol=0, atol=1e-7
    )


@pytest.mark.parametrize("mode", [{"stoploss": -0.01}, NO_STOP | SPOT], ids=["futures", "spot"])
def test_sized_exposure_is_freqtrades_on_every_candle(user, mode):
    model = user.write_model(RESTLESS, "import numpy as np")
    user.backtest(mode, model, sizing={}, agents=1, train_cycles=1)
    trades = user.trades(orders=True)
    ledger, fills, _ = expected(user, trades["pair"][0])
    exposure = pd.Series(0.0, fills)
    for trade in trades.itertuples():
        coins = 0.0
        stake = 0.0
        forced = trade.exit_reason.endswith("stop_loss")
        for order in trade.orders:
            amount = order["amount"] * (1 if order["ft_is_entry"] else -1)
            stake += amount * (order["safe_price"] if order["ft_is_entry"] else stake / coins)
            coins += amount
            filled = pd.Timestamp(order["order_filled_timestamp"], unit="ms", tz="UTC")
            later = (
                exposure.index > filled
                if forced and order is trade.orders[-1]
                else exposure.index >= filled
            )
            exposure[later] = stake / 1000 * (-1 if trade.is_short else 1)
    np.testing.assert_allclose(exposure, ledger.exposure, rtol=0, atol=1e-5)
    np.testing.assert_allclose(trades["profit_abs"] / 1000, ledger.ratios, rtol=0, atol=1e-5)
    assert len(set(np.abs(ledger.exposure))) >= 4
    assert trades["orders"].map(len).max() > 3


def test_sized_trades_take_slots_and_meet_the_roi_table_on_paper_as_in_freqtrade(user):
    model = user.write_model(RESTLESS, "import numpy as np")
    rules = {"exchange": {"pair_whitelist": [BTC, ETH]}, "max_open_trades": 1}
    rules |= {"minimal_roi": {"0": 0.006, "180": 0.001}, "stoploss": -0.01}
    user.backtest(rules, model, sizing={}, agents=1, train_cycles=1)
    result = performance(TrackStore(user.kept).backtest())
    booked, on_paper = (
        each.trades.sort_values(["opened", "pair"]) for each in (result.account, result.ungated)
    )
    same = ["pair", "short", "opened", "rule"]
    assert booked[same].to_numpy().tolist() == on_paper[same].to_numpy().tolist()
    np.testing.assert_allclose(booked["profit"], on_paper["profit"], atol=0.01)
    assert booked["rule"].eq("ROI").sum() > 5


def test_no_trade_opens_on_the_candle_of_an_opposite_stop(user):
    # Every possible row of an action table comes up, as no trained agent's would.
    random_table = """
    def populate_indicators(self, dataframe, metadata):
        dataframe = super().populate_indicators(dataframe, metadata)
        columns = ["&-action_if_flat", "&-action_if_long", "&-action_if_short"]
        dataframe[columns] = np.random.default_rng(0).integers(0, 3, (len(dataframe), 3)) * 1.0
        return dataframe
    """
    user.write_strategy(source=STRATEGY + random_table)
    user.backtest({"stoploss": -0.002}, train_cycles=1, agents=1)
    trades = user.trades()
    stops = trades[trades["exit_reason"] == "stop_loss"]
    after = stops.merge(trades, left_on="close_date", right_on="open_date")
    assert len(stops) > 30
    # The only trade that opens on a stop's candle is the stopped one itself.
    assert (after["open_date_x"] == after["open_date_y"]).all()
    assert (after["is_short_x"] == after["is_short_y"]).all()


def test_one_seed_gives_one_result_on_any_number_of_cores(user):
    results = []
    for identifier, cores in (("ppo", 1), ("other", 2)):
        user.backtest(
            {"freqai": {"identifier": identifier}}, cpu_count=cores, agents=3, train_cycles=15
        )
        user.models = user.models.with_name(identifier)
        results.append((user.trades(), [record | {"seconds": 0} for record in user.records()]))
    pd.testing.assert_frame_equal(results[0][0], results[1][0], check_exact=True)
    assert results[0][1] == results[1][1]
    assert len(results[0][1]) == 2


def test_a_funding_rate_that_falls_in_a_hole_of_the_mark_prices_is_booked_too(user):
    user.datadir = with_funding(user.folder)
    path = user.datadir / "futures/BTC_USDT_USDT-1h-mark.feather"
    pd.read_feather(path)[::24].reset_index(drop=True).to_feather(path)
    user.backtest(user.write_model(FOLLOWER), NO_STOP, agents=1, train_cycles=10)
    (stretch,) = TrackStore(user.kept).backtest().stretches
    np.testing.assert_allclose(
        user.trades()["profit_ratio"], stretch.ledger.ratios, rtol=0, atol=2e-6
    )
