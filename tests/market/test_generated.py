import numpy as np
import pytest

from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.market.table import EXPOSURE, walk
from harness.planted import planted_market


def test_the_64_feature_market_has_the_stated_statistics():
    market = planted_market(0)
    returns = candle_returns(market.opens)
    features = market.features[:-2]
    signal = features[:, market.planted] @ [3, 2, 1]
    assert market.features.shape == (20_000, 64)
    assert returns.std() == pytest.approx(0.003, rel=0.02)
    assert np.corrcoef(signal, returns)[0, 1] == pytest.approx(0.2, abs=0.02)
    assert (features[1:] * features[:-1]).mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"form": "regime"}, {"form": "interaction"}, {"actions": 2}, {"fee": 0.002}]
)
def test_no_threshold_rule_beats_the_best_policy(options):
    market = planted_market(1, columns=8, **options)
    signal = (market.signal.path * market.factor.path)[:-2]
    shorts = market.actions == 3
    best = market.expected_profit(market.best_exposure(0), 0)
    shares = []
    for enter in np.arange(0.1, 1.6, 0.1):
        for leave in (0, enter):
            entry = (signal > enter) + 2 * shorts * (signal < -enter)
            rule = np.column_stack([entry, signal > -leave, 2 * (signal < leave)])
            shares.append(market.expected_profit(EXPOSURE[walk(rule)], 0) / best)
    assert 0.9 < max(shares) < 1.005
