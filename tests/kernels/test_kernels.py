"""The compiled loops, against the NumPy that they stand in for."""

from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.data.scaling import fit_scaling
from freqai_ppo.kernels.ppo import softmax
from freqai_ppo.kernels.rows import Rows
from freqai_ppo.kernels.tables import CompiledPolicy
from tests.markets import random_market, random_policy


@pytest.mark.parametrize(
    ("units", "shape"),
    [
        ((32, 32), {}),
        ((7,), {"actions": 2, "columns": 1}),
        ((70, 33, 5), {"width": 3, "holes": 0.05, "columns": 7}),
        ((16, 8), {"candles": 4133}),
    ],
)
def test_compiled_tables_are_numpys_with_any_columns_replaced(units, shape):
    market = random_market(0, **shape)
    policy, inputs = random_policy(3, market, units), market.inputs
    compiled, table = CompiledPolicy(policy), policy.table(inputs)
    assert len(np.unique(table)) > 1
    np.testing.assert_array_equal(compiled.table(inputs), table)

    values = inputs.values.copy()
    values[:, :2] = values[::-1, :2] * inputs.complete[:, None]
    columns = np.arange(inputs.columns)[:2]
    found = compiled.with_changes(inputs)(columns, (values - inputs.values)[:, columns])
    np.testing.assert_array_equal(found, policy.table(replace(inputs, values=values)))
    assert (found != table).any()


def test_rows_are_scaled_and_clipped_as_they_are_read():
    rng = np.random.default_rng(0)
    each = [(50 + rng.standard_t(1.5, (n, 3))).astype(np.float32) for n in (200, 90)]
    scaling = fit_scaling(*each, pca=False)
    np.testing.assert_allclose(scaling.mean, np.vstack(each).mean(axis=0, dtype=float))
    rows = Rows([scaling.inputs(own, 2) for own in each], [np.arange(199), np.arange(89)])
    expected = np.vstack([scaling.standardise(own, 2).stacked for own in each])
    assert np.abs(expected).max() == 5
    order, columns = rng.permutation(288), np.array([0, 2, 4])
    np.testing.assert_array_equal(rows.take(order, columns)[:288, :3], expected[order][:, columns])


def test_softmax_is_exact_to_float32_and_lets_nan_spread():
    logits = np.random.default_rng(0).normal(0, 6, (3, 500)).astype(np.float32)
    odds, logs, policy = np.exp(logits.astype(float)), logits.copy(), np.empty_like(logits)
    logs[1, 0] = np.nan
    softmax(logs, policy)
    expected = (odds / odds.sum(axis=0))[:, 1:]
    np.testing.assert_allclose(policy[:, 1:], expected, rtol=1e-5)
    np.testing.assert_allclose(logs[:, 1:], np.log(expected), atol=1e-5)
    assert np.isnan(logs[:, 0]).any()
