"""A feature that varies little beside its level, such as 1e9 plus an oscillator."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from freqai_ppo import load_agent
from freqai_ppo.config.keys import RLConfig
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import pair_data
from freqai_ppo.data.scaling import fit_scaling
from freqai_ppo.storage.agent_file import export
from freqai_ppo.walkforward.dictionary import dictionary_of
from harness.arrays import PAIR, config_of, screened, spec_for, trained, window_from
from harness.user_dir import BTC
from tests.rules import fit_follower
from tests.stand_in import SWING, candles_with

CANDLES = candles_with(0.004)
NOISE = np.random.default_rng(1).standard_normal(len(SWING))
NAMES = ("%-first", "%-noise")


def frame_with(first):
    return CANDLES.assign(**dict(zip(NAMES, (first, NOISE), strict=True)))


def data_with(first):
    return pair_data(frame_with(first), spec_for(), NAMES, 1)


def follower_of(data):
    return fit_follower(dictionary_of(window_from(data, 800, config_of())))


@pytest.mark.parametrize(
    "values",
    [1e9 + NOISE, -1e12 + SWING, 1e9 + (NOISE > 3), 1 + 1e-7 * NOISE, (1e9 + NOISE) * (NOISE < 2)],
    ids=["noise", "negative", "a rare flag", "tiny moves", "with zeros among it"],
)
def test_a_column_that_float32_would_blur_is_kept_exactly(values):
    np.testing.assert_array_equal(data_with(values).features[:, 0], values)


@pytest.mark.parametrize(
    "values",
    [NOISE, 1e30 * NOISE, 6e4 + 50 * NOISE, SWING > 0, 0.1, np.nan, 0.1 + 1e-16 * NOISE],
    ids=["noise", "huge", "a price", "a flag", "constant", "empty", "rounding errors"],
)
def test_other_columns_take_half_the_memory(values):
    assert data_with(values).features.dtype == np.float32


def test_rounding_errors_on_a_constant_are_not_scaled_up_to_a_feature():
    price = 600 * CANDLES["open"]
    with_itself = price.rolling(24).corr(price / 600)
    assert with_itself.nunique() > 1
    # How many digits a correlation loses differs between machines, so a poor one stands beside it.
    poorly_rounded = 1 + 1e-10 * NOISE
    assert len(np.unique(poorly_rounded)) > 100
    columns = [1e9 + NOISE, 0.1 + 1e-16 * NOISE, with_itself, poorly_rounded]
    scaling = fit_scaling(np.column_stack(columns), pca=False)
    assert scaling.gain.tolist() == pytest.approx([1, 0, 0, 0], abs=0.05)


def test_ppo_learns_from_a_feature_with_a_large_offset_as_from_the_plain_one(pool):
    plain, offset = (
        trained(pool, window_from(data_with(level + SWING), 800, config_of(agents=1)))
        for level in (0, 1e9)
    )
    assert plain.record.validation.log_return > 0.1
    assert offset.record.validation.log_return == pytest.approx(plain.record.validation.log_return)


def test_the_screen_scores_it_as_the_plain_one():
    plain, offset = (screened([data_with(level + SWING)]).relations[0] for level in (0, 1e9))
    assert (offset.column, offset.score) == ("%-first", pytest.approx(plain.score))


def test_an_export_and_a_bot_read_it_exactly_too(tmp_path):
    frame = frame_with(1e9 + SWING)
    (tmp_path / "agent.zip").write_bytes(export([follower_of(data_with(1e9 + SWING))]))
    agent = load_agent(tmp_path / "agent.zip")
    sides = np.where(SWING > 0, 1, 2)
    assert agent.action_table(frame)[:, 0].tolist() == sides.tolist()
    features = Features(RLConfig(), Naming())
    latest = [features.latest(PAIR, frame[:stop], NAMES, 1) for stop in range(795, 801)]
    assert [agent.predict(row).table[0, 0] for row in latest] == sides[794:800].tolist()
    assert agent.drifted(PAIR, latest[-1][0]) == []


def test_an_agent_that_learnt_from_rounded_values_keeps_its_decisions(tmp_path):
    exact = data_with(1e9 + 100 * NOISE)
    rounded = replace(exact, features=exact.features.astype(np.float32))
    (tmp_path / "agent.zip").write_bytes(export([follower_of(rounded)]))
    agent = load_agent(tmp_path / "agent.zip")
    on_exact, on_rounded = (agent.predict(data.features).to_frame() for data in (exact, rounded))
    pd.testing.assert_frame_equal(on_exact, on_rounded, check_exact=True)
    assert agent.drifted(PAIR, exact.features[799]) == []


def test_freqtrade_makes_the_same_trades_with_a_large_offset(user):
    trades = []
    for level in (0, 1e9):
        momentum = 'np.round(1000 * dataframe["%%-momentum"])'
        user.write_strategy(f'dataframe["%%-momentum"] = {level} + {momentum}')
        user.backtest(timerange="20240310-20240320", agents=1)
        trades.append(user.trades(BTC)[["open_date", "close_date", "is_short"]])
    assert len(trades[0]) > 5
    pd.testing.assert_frame_equal(*trades)
