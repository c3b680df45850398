"""freqtrade's own backtester against the ledger."""

import numpy as np
import pandas as pd

from freqai_ppo import load_agent
from freqai_ppo.market.ledger import play
from tests.desk import BTC, ETH, STRATEGY

NO_STOP = {"stoploss": -0.99}
SPOT = {"trading_mode": "spot", "margin_mode": "", "exchange": {"pair_whitelist": ["BTC/USDT"]}}
START, END = pd.Timestamp("2024-03-10", tz="UTC"), pd.Timestamp("2024-03-30", tz="UTC")


def assert_booked_as_the_ledger(desk, pair, fee, start=START, end=END):
    """The expected table comes from the stored agents, not from the prediction columns."""
    frame = desk.frame(pair)
    table = np.zeros((len(frame), 3), int)
    for agent in map(load_agent, desk.model_files()):
        if agent.record.pair == pair:
            later = (frame["date"] >= agent.record.window.end).to_numpy()
            table[later] = agent.action_table(frame)[later]
            assert agent.record.fee == fee
    traded = frame["date"].between(start, end).to_numpy()
    ledger = play(table[traded], frame["open"].to_numpy()[traded], fee)

    trades, fills = desk.trades(pair), frame["date"][traded].iloc[1:-1]
    held = np.zeros(len(fills), int)
    for trade in trades.itertuples():
        held[(fills >= trade.open_date) & (fills < trade.close_date)] = 2 if trade.is_short else 1
    np.testing.assert_array_equal(held, ledger.positions)
    at_cost = trades["amount"] * trades["open_rate"] * (1 + np.where(trades["is_short"], -fee, fee))
    before_funding = trades["profit_ratio"] - trades["funding_fees"].fillna(0) / at_cost
    np.testing.assert_allclose(before_funding, ledger.ratios, rtol=0, atol=1e-6)
    assert len(trades) > 5
    return trades


def test_longs_shorts_and_reversals_across_windows_with_conv_width_10(desk):
    changes = {"exchange": {"pair_whitelist": [BTC, ETH]}, "freqai": {"conv_width": 10}}
    desk.backtest(NO_STOP, changes, {"freqai": {"backtest_period_days": 5}})
    trades = pd.concat(assert_booked_as_the_ledger(desk, pair, 0.0005) for pair in (BTC, ETH))
    assert set(trades["is_short"]) == {True, False}
    assert "reversal" in set(trades["exit_reason"])
    boundaries = [START + pd.Timedelta(days=days, hours=2) for days in (5, 10, 15)]
    early = trades["open_date"] + pd.Timedelta(hours=2)
    assert any(((early < date) & (trades["close_date"] > date)).any() for date in boundaries)


def test_a_fee_in_the_config_is_the_one_trained_on_and_a_hole_is_flat(desk):
    desk.write_strategy('dataframe.loc[dataframe["date"].dt.day % 4 == 0, "%%-volume"] = np.nan')
    log = desk.backtest(NO_STOP, {"fee": 0.0002}, reward="on_close")
    trades = assert_booked_as_the_ledger(desk, BTC, 0.0002)
    closed = (trades["exit_reason"] == "no_prediction").sum()
    assert closed == log.count("the last candle has no prediction") > 0


def test_spot_is_long_only_at_the_exchanges_fee_on_subprocess_rollouts(desk):
    desk.backtest(NO_STOP, SPOT, rollouts="subprocess", agents=1, train_cycles=20)
    assert not assert_booked_as_the_ledger(desk, "BTC/USDT", 0.001)["is_short"].any()


def test_real_futures_candles_before_funding(desk, real_candles):
    desk.datadir = real_candles
    # Barely trained agents without fees to fear trade often.
    desk.backtest(NO_STOP, {"fee": 0.00001}, train_cycles=3)
    assert assert_booked_as_the_ledger(desk, BTC, 0.00001)["funding_fees"].any()


def test_no_trade_opens_on_the_candle_of_an_opposite_stop(desk):
    # Every possible row of an action table comes up, as no trained agent's would.
    random_table = """
    def populate_indicators(self, dataframe, metadata):
        dataframe = super().populate_indicators(dataframe, metadata)
        columns = ["&-action_if_flat", "&-action_if_long", "&-action_if_short"]
        dataframe[columns] = np.random.default_rng(0).integers(0, 3, (len(dataframe), 3)) * 1.0
        return dataframe
    """
    desk.write_strategy(source=STRATEGY + random_table)
    desk.backtest({"stoploss": -0.002}, train_cycles=1)
    trades = desk.trades()
    stops = trades[trades["exit_reason"] == "stop_loss"]
    after = stops.merge(trades, left_on="close_date", right_on="open_date")
    assert len(stops) > 30
    # The only trade that opens on a stop's candle is the stopped one itself.
    assert (after["open_date_x"] == after["open_date_y"]).all()
    assert (after["is_short_x"] == after["is_short_y"]).all()


def test_one_seed_gives_one_result_on_any_number_of_cores(desk):
    results = []
    for identifier, cores in (("ppo", 1), ("other", 2)):
        desk.backtest({"freqai": {"identifier": identifier}}, cpu_count=cores, agents=3)
        desk.models = desk.models.with_name(identifier)
        results.append((desk.trades(), [record | {"seconds": 0} for record in desk.records()]))
    pd.testing.assert_frame_equal(results[0][0], results[1][0], check_exact=True)
    assert results[0][1] == results[1][1]
    assert len(results[0][1]) == 2
