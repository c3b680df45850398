"""Track records made by hand, whose truth is known."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from freqai_ppo.agent.record import MemberResult, Record, Span, Validation
from freqai_ppo.evaluation.booked import BookedOrder, BookedTrade
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.prices import Costs, Prices
from harness.arrays import START

CANDLES = 200  # of a window


def record_of(number=0, verdict="edge", fee=0.001, pair="A/B"):
    end = START + timedelta(hours=number * CANDLES)
    validation = Validation(verdict, 0.1, 0.05, 0.01, 0.0, 0.1, 0.02, 40, 0.5, 0.5, 6, 1, 5.0, 0.1)
    agents = [MemberResult(0.1, [(1, 0.1)])]
    span = Span(end, end, end)
    costs = Costs(fee)
    return Record(
        pair, "1h", "futures", costs, 1, 1.0, span, validation, agents, "backtest", f"{number:016}"
    )


def track_of(positions, returns, groups=None, trials=1, **record):
    """Position t earns return t."""
    prices = Prices.from_opens(100 * np.exp(np.concatenate([[0, 0], np.cumsum(returns)])))
    times = int(START.timestamp()) + 3600 * np.arange(len(prices.opens))
    windows = []
    for number, first in enumerate(range(0, len(positions), CANDLES)):
        rows = slice(first, first + CANDLES + 2)
        window = OutOfSample(
            record=record_of(number, **record),
            times=times[rows],
            prices=prices[rows],
            table=positions[first : first + CANDLES, None].repeat(3, axis=1),
            levels=0,
            log_returns=[0.0, 0.0],
            groups=groups[number] if groups else {},
        )
        windows.append(window)
    return TrackRecord("test", windows, "promising", trials=trials)


def random_market(seed, windows=10, skill=0.0, drift=0.0, actions=3):
    rng = np.random.default_rng(seed)
    positions = rng.integers(0, actions, windows * CANDLES // 10).repeat(10)
    noise = rng.standard_normal(len(positions))
    return positions, 0.005 * (noise + drift + skill * np.array([0, 1, -1])[positions])


def as_booked(track, stake_of=lambda trade: 100.0, fee=0.001):
    """The track record with its paper trades as freqtrade's, at these stakes."""
    booked = []
    for trade in track.account.trades.itertuples():
        coins = stake_of(trade) / trade.entry_price * (-1 if trade.short else 1)
        fills = (trade.opened, coins, trade.entry_price), (trade.closed, -coins, trade.exit_price)
        orders = [BookedOrder(*fill, abs(coins) * fill[2] * fee) for fill in fills]
        profit = -sum(order.coins * order.price + order.fee for order in orders)
        booked += [BookedTrade(trade.pair, orders, 1.0, 0.0, profit)] if coins else []
    track = replace(track, booked=booked)
    return replace(track, shortfall=track.measured_shortfall())
