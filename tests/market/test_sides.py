"""The side that a plain strategy holds."""

import numpy as np
import pytest

from freqai_ppo.market.exits import Exits, TrailingStop
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.sides import sides_held
from freqai_ppo.market.table import of_signals


def signals_at(candles, **rows):
    names = ("enter_long", "exit_long", "enter_short", "exit_short")
    return of_signals(*(np.isin(np.arange(candles), rows.get(name, [])) for name in names))


def test_a_side_lasts_from_its_signal_until_a_signal_the_stop_or_the_roi_table_ends_it():
    opens = np.array([100, 100, 100, 100, 100, 100, 89, 100, 100, 106, 100, 100, 100.0])
    signals = signals_at(13, enter_long=[0, 4, 7], exit_long=[2], enter_short=[11])
    costs = Costs(0.0, stoploss=-0.1, exits=Exits(60, roi=((0, 0.05),)))
    sides = sides_held(signals, Prices.from_opens(opens), costs)
    assert sides.tolist() == [1, 1, 0, 0, 1, 0, 0, 1, 0, 0, 0, -1, -1]


@pytest.mark.parametrize("seed", range(3))
def test_no_side_depends_on_a_later_candle(seed):
    rng = np.random.default_rng(seed)
    prices = Prices.from_opens(100 * np.exp(rng.normal(0, 0.02, 150).cumsum()))
    # An entry with no exit of the other side lets the backtester reverse after a later stop.
    signals = of_signals(*(rng.random((4, 150)) < [[0.3], [0.03], [0.3], [0.03]]))
    exits = Exits(60, roi=((0, 0.04), (300, 0)), trailing=TrailingStop(0.01, 0.02))
    costs = Costs(0.001, stoploss=-0.02, exits=exits).booked
    whole = sides_held(signals, prices, costs)
    assert set(whole) == {-1, 0, 1}
    so_far = [sides_held(signals[:stop], prices[:stop], costs)[-1] for stop in range(1, 151)]
    assert so_far == whole.tolist()
