"""The strategy and the model read one config the same way."""

import pytest

from tests.freqai.test_outside import settings_of, strategy_of


@pytest.mark.parametrize(
    ("sizing", "levels"),
    [
        ({"levels": 2, "risk_aversion": None}, 2),
        ({"levels": None}, 4),
        ({}, 4),
        (None, 0),
    ],
)
def test_a_null_in_sizing_means_the_default_to_the_strategy_too(sizing, levels):
    strategy = strategy_of(freqai={"rl_config": {"sizing": sizing}})
    assert strategy._stakes.levels == settings_of(strategy).training.levels == levels
    assert strategy.position_adjustment_enable == bool(levels)
