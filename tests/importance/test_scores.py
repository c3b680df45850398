import numpy as np
import pytest

from freqai_ppo.market.candles import Inputs
from tests.markets import random_market, random_network


@pytest.mark.parametrize("width", [1, 4])
def test_the_low_rank_shortcut_equals_rebuilding_the_table(width):
    market = random_market(0, width=width, holes=0.02)
    network, inputs = random_network(0, market), market.inputs
    values = inputs.values.copy()
    values[:, 2] = np.roll(values[:, 2], 50)
    rebuilt = network.table(Inputs(values, inputs.complete, width))
    assert (rebuilt != network.table(inputs)).any()
    np.testing.assert_array_equal(network.with_column(inputs)(2, values[:, 2]), rebuilt)
