"""The ledger of all pairs against its reference, freqtrade's own backtester, on any prices."""

from dataclasses import replace

import numpy as np
import pandas as pd
from freqtrade.configuration import TimeRange
from freqtrade.data.btanalysis import get_tick_size_over_time
from freqtrade.strategy import IStrategy
from hypothesis import given, settings
from hypothesis import strategies as st

from freqai_ppo.agent.predictions import CONVICTION
from freqai_ppo.data.pair import prices_of
from freqai_ppo.evaluation.account import account_of
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import ungated
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.freqai.market import spec_of
from freqai_ppo.freqai.slots import BacktestSlots
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.market.table import of_signals
from freqai_ppo.market.wallet import CLAIM
from harness.arrays import START
from harness.user_dir import BTC, ETH, SOL
from tests.drawn import SAME, side_by_side
from tests.track_records import record_of

CANDLES = 40
SIGNALS = ["enter_long", "exit_long", "enter_short", "exit_short"]
RULES = st.fixed_dictionaries(
    {
        "max_open_trades": st.integers(1, 3),
        "times": st.sampled_from([1.0, 2.0, 10.0]),
        "stoploss": st.sampled_from([-0.02, -0.1, -0.99]),
        "minimal_roi": st.dictionaries(
            st.sampled_from([0, 60, 90, 240]),
            st.sampled_from([-1, -0.01, 0, 0.02, 0.1]),
            max_size=3,
        ),
        "ignore_roi_if_entry_signal": st.booleans(),
        "trailing_stop": st.booleans(),
        "trailing_stop_positive": st.sampled_from([None, 0.005, 0.03]),
        "trailing_stop_positive_offset": st.sampled_from([0.0, 0.04]),
        "trailing_only_offset_is_reached": st.booleans(),
    }
)
CONFIGS = st.fixed_dictionaries(
    {
        "stake_amount": st.sampled_from([1000, 2200, "unlimited"]),
        "amend_last_stake_amount": st.booleans(),
        "unfilledtimeout": st.sampled_from([{}, {"exit": 10}, {"exit": 150}]),
    }
)


class Given(IStrategy):
    """Its signals are in the candles."""

    can_short = True
    timeframe = "1h"
    use_exit_signal = True
    exit_profit_only = False
    ignore_buying_expired_candle_after = 0

    def populate_indicators(self, dataframe, metadata):
        return dataframe

    populate_entry_trend = populate_exit_trend = populate_indicators

    def leverage(self, **kwargs):
        return self.times


def candles_of(rng, swing, first, last):
    """With gaps between them, wicks or none, funding, and any four signals."""
    opens, closes = 100 * np.exp(swing * rng.standard_normal(2 * CANDLES).cumsum()).reshape(-1, 2).T
    up, down = np.exp(swing * rng.random((2, CANDLES)) * rng.integers(0, 2, (2, CANDLES)))
    prices = {"open": opens, "close": closes}
    prices |= {"high": np.maximum(opens, closes) * up, "low": np.minimum(opens, closes) / down}
    frame = pd.DataFrame(prices).round(rng.choice([1, 2, 5]))
    frame["date"] = pd.date_range(START, periods=CANDLES, freq="h")
    frame["open_fund"] = rng.normal(0, 0.001, CANDLES)
    frame[SIGNALS] = (rng.random((CANDLES, 4)) < [0.4, 0.15, 0.4, 0.15]).astype(int)
    frame[CONVICTION] = rng.integers(0, rng.choice([1, 3, 1000]), CANDLES)  # all, some or no ties
    return frame.assign(open_mark=frame["open"], volume=1.0)[first:last].reset_index(drop=True)


def backtested(backtesting, frames):
    backtesting.futures_data = {
        pair: frame[["date", "open_fund", "open_mark"]].copy() for pair, frame in frames.items()
    }
    backtesting.price_pair_prec = {
        pair: get_tick_size_over_time(frame.copy()) for pair, frame in frames.items()
    }
    dates = pd.concat(frames.values())["date"]
    copies = {pair: frame.copy() for pair, frame in frames.items()}
    trades = backtesting.backtest(copies, dates.min(), dates.max())["results"]
    return {"trades": trades, "backtest_end_ts": 1000 * dates.max().timestamp()}


def on_paper(strategy, frames, model_settings):
    windows = []
    for pair, frame in frames.items():
        record = record_of(pair=pair)
        record.costs = spec_of(pair, strategy, model_settings).costs
        funding = (frame["open_fund"] * frame["open_mark"]).set_axis(frame["date"])
        times = pd.DatetimeIndex(frame["date"]).as_unit("s").asi8
        signals = of_signals(*frame[SIGNALS].to_numpy(bool).T)
        window = OutOfSample(record, times, prices_of(frame, funding), signals[:, :3], 0, [0.0], {})
        claims = np.zeros(len(frame), CLAIM)
        claims["conviction"] = frame[CONVICTION]
        windows.append(replace(window, claims=claims).with_signals(signals))
    return TrackRecord("", windows, "always", known_wallets=[wallet_of(strategy)])


def test_any_signals_on_any_prices_are_booked_as_the_backtester_books_them(local_user):
    reasons = set()

    @settings(max_examples=150)
    @given(RULES, CONFIGS, st.integers(0, 2**32), st.sampled_from([0.003, 0.02]), st.booleans())
    def check(rules, config, seed, swing, is_delisted):
        rng = np.random.default_rng(seed)
        spans = {BTC: (0, 25 if is_delisted else CANDLES), ETH: (0, CANDLES), SOL: (7, CANDLES)}
        frames = {pair: candles_of(rng, swing, *span) for pair, span in spans.items()}
        vars(strategy).update(rules)
        backtesting.config.update(config)

        track = on_paper(strategy, frames, opened.model.loop.settings)
        for pair, frame in frames.items():
            slots.signals.note(pair, frame[:-1], strategy)
        result = backtested(backtesting, frames)
        ours, theirs = side_by_side(account_of(ungated(track), track.wallets), result)
        # The ledger closes a delisted pair's last trade just after its last candle, too.
        ends = ours["pair"].map({p: f["date"].max().timestamp() for p, f in frames.items()})
        ours["closed"] = np.minimum(ours["closed"], ends)
        assert ours[SAME].to_numpy().tolist() == theirs[SAME].to_numpy().tolist()
        np.testing.assert_allclose(ours["exit_price"], theirs["exit_price"], 1e-9)
        np.testing.assert_allclose(ours["profit"], theirs["profit"], 1e-4, 0.001)
        reasons.update(theirs["reason"])

    changes = {"exchange": {"pair_whitelist": [BTC, ETH, SOL]}, "dry_run_wallet": 5000}
    with local_user.opened(changes) as opened:
        backtesting = opened.backtesting
        strategy = Given(backtesting.config)
        strategy.order_types = opened.strategy.order_types
        strategy.dp = backtesting.dataprovider
        strategy.wallets = backtesting.wallets
        backtesting.strategy = strategy
        slots = BacktestSlots()
        slots.follow_backtester(strategy)
        backtesting.timerange = TimeRange()
        backtesting.required_startup = 0
        backtesting.funding_fee_timeframe_secs = 3600
        check()
    assert reasons == {"", "roi", "stop_loss", "trailing_stop_loss", "liquidation"}
