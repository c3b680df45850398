"""The strategy and the model read one config the same way."""

import pytest

from harness.user_dir import STRATEGY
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


@pytest.mark.parametrize(
    ("rl_config", "voters"),
    [({}, ("lightgbm",)), ({"voters": []}, ()), ({"sizing": {}}, ())],
)
def test_a_strategys_voters_hold_unless_the_config_has_its_own_or_sizing(
    local_user, rl_config, voters
):
    local_user.write_strategy(source=STRATEGY + '    voters = ["lightgbm"]\n')
    with local_user.opened(**rl_config) as backtest:
        assert backtest.model.loop.settings.training.voters == voters
