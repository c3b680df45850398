"""The compiled loops, against the torch and NumPy that they stand in for."""

from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import numba
import numpy as np
import pytest
import torch

from freqai_ppo.agent.policy import MlpPolicy, mean_of, summands_of
from freqai_ppo.data.scaling import fit_scaling
from freqai_ppo.kernels import network, optimiser, ppo, rows, tables
from freqai_ppo.kernels.ppo import Objective, set_gradient
from freqai_ppo.kernels.rows import Rows
from freqai_ppo.kernels.tables import CompiledPolicy
from freqai_ppo.market.candles import Inputs
from freqai_ppo.training.adam import FlatAdam
from freqai_ppo.training.layers import actor_layers, critic_layers
from tests.kernels import reference
from tests.learners import STEPS, exact_learner
from tests.markets import random_market, random_policy

PLAIN = Objective(0.1, np.inf, ent_coef=0.1, vf_coef=0.5, normalize_advantage=False)
CLIPPED = Objective(0.05, 0.05, ent_coef=0.0, vf_coef=2.0, normalize_advantage=True)
# The products have their own test of this kind, in test_products.py.
IN_NUMPY = {"product": np.dot, "product_with_transpose": np.inner}


def reference_rollout(model, market, steps):
    seen = torch.from_numpy(market.inputs.stacked[market.steps])
    rewards = torch.from_numpy(model._segments.rewards).permute(2, 0, 1)
    parts = [
        reference.segment(
            model.policy,
            seen[segment],
            rewards[segment[:-1]],
            market.episode_ends[segment[:-1]],
            model.gamma,
            model.gae_lambda,
        )
        for segment in steps.T
    ]
    return reference.Rollout(*map(torch.cat, zip(*parts, strict=True)))


def check_update(market, net_arch, segments, objective, dropped=()):
    """Compare a rollout, and then the gradient of a policy that has moved, on all but four rows."""
    model = exact_learner(market, net_arch=net_arch, segments=segments)
    first_layers = [layers(model.policy)[0].weight.data for layers in (actor_layers, critic_layers)]
    kept = np.setdiff1d(model.actor.features, dropped)
    model.actor = model.actor._replace(features=kept)
    model.critic = model.critic._replace(features=kept)

    def zero_dropped(matrices):
        for matrix in matrices:
            matrix[:, list(dropped)] = 0

    zero_dropped(first_layers)
    steps = model._segments.draw(segments)
    ours = model.rollout_of(steps)
    theirs = reference_rollout(model, market, steps)
    np.testing.assert_allclose(ours.advantages.T, theirs.advantages, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(ours.returns.T, theirs.returns, rtol=1e-4, atol=1e-4)

    model.adam.values += np.random.default_rng(1).normal(0, 0.03, len(model.adam.values))
    zero_dropped(first_layers)
    batch = slice(3, segments * STEPS - 1)
    model.adam.gradient[:] = np.nan
    losses = set_gradient(model.adam.gradient, model.actor, model.critic, ours, batch, objective)
    old = reference.Rollout(*(part[batch] for part in theirs))
    loss, figures = reference.loss(model.policy, old, objective)
    unclipped = objective._replace(clip_range=np.inf)
    assert reference.loss(model.policy, old, unclipped)[0] != loss
    loss.backward()
    zero_dropped(layers(model.policy)[0].weight.grad for layers in (actor_layers, critic_layers))
    expected = np.concatenate([p.grad.numpy().ravel() for p in model.policy.parameters()])
    np.testing.assert_allclose(model.adam.gradient, expected, atol=1e-5 * np.abs(expected).max())
    np.testing.assert_allclose(losses, figures, rtol=1e-3, atol=1e-6)


def check_tables(market, units):
    policy = random_policy(3, market, units)
    inputs = market.inputs
    compiled = CompiledPolicy(policy)
    table = policy.table(inputs)
    assert len(np.unique(table)) > 1
    np.testing.assert_array_equal(compiled.table(inputs), table)

    values = inputs.values.copy()
    values[:, :2] = values[::-1, :2] * inputs.complete[:, None]
    columns = np.arange(inputs.columns)[:2]
    table_with = compiled.with_changes(inputs)
    changed = table_with(columns, (values - inputs.values)[:, columns])
    np.testing.assert_array_equal(changed, policy.table(replace(inputs, values=values)))
    assert (changed != table).any()
    np.testing.assert_array_equal(table_with(columns[:0], values[:, :0]), table)


@pytest.mark.parametrize(
    ("shape", "net_arch", "segments", "objective", "dropped"),
    [
        ({}, (8, 8), 4, PLAIN, ()),
        ({"actions": 2, "columns": 1}, (9,), 4, CLIPPED, ()),
        ({"width": 2, "holes": 0.05}, (40, 5, 17), 33, CLIPPED, (0, 3, 7)),  # several chunks
        ({}, (8, 8), 2, CLIPPED, (0, 1, 2, 3)),
    ],
)
def test_a_rollout_and_its_gradient_are_torchs(shape, net_arch, segments, objective, dropped):
    check_update(random_market(0, **shape), net_arch, segments, objective, dropped)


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
    check_tables(random_market(0, **shape), units)


def test_a_policy_that_reads_no_feature_has_numpys_table():
    market = random_market(0)
    policy = random_policy(3, market)
    policy.weights[0][: -policy.actions] = 0
    table = CompiledPolicy(policy).table(market.inputs)
    np.testing.assert_array_equal(table, policy.table(market.inputs))


@pytest.mark.parametrize("actions", [2, 3])
def test_no_kernel_reaches_past_an_array(monkeypatch, actions):
    """Numba checks no index. Run as plain Python, the same loops do."""
    for module in (network, optimiser, ppo, rows, tables):
        for name, value in list(vars(module).items()):
            if numba.extending.is_jitted(value):
                monkeypatch.setattr(module, name, IN_NUMPY.get(name, value.py_func))
            if name == "CHUNK":
                monkeypatch.setattr(module, name, 5)
    market = random_market(0, 43, actions=actions, width=2, holes=0.05)
    check_update(market, (6, 5), 3, CLIPPED, dropped=(1, 7))
    check_tables(market, (16, 8))
    optimiser.shrink(*np.ones((2, 4, 6), np.float32), 3, 0.1, 0.5)


def test_adams_steps_and_saved_state_are_torchs():
    torch.manual_seed(0)
    ours = torch.nn.Linear(5, 3)
    theirs = deepcopy(ours)
    adam = FlatAdam(ours.parameters(), lr=1)
    stock = torch.optim.Adam(theirs.parameters(), lr=0.01, eps=1e-5)
    for scale in (0.01, 10, 0.1, 1):  # the second and the last are clipped
        for parameter in theirs.parameters():
            parameter.grad = scale * torch.randn_like(parameter)
        adam.gradient[:] = torch.cat([p.grad.ravel() for p in theirs.parameters()])
        adam.step(0.01, max_norm=0.5)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        stock.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    for index, expected in stock.state_dict()["state"].items():
        for name, values in adam.state_dict()["state"][index].items():
            np.testing.assert_allclose(values, expected[name], rtol=1e-4)


def test_the_lassos_step_is_the_proximal_one_and_spares_the_positions():
    rng = np.random.default_rng(0)
    ours = (rng.standard_normal((2, 9, 13)) * np.geomspace(1, 0.01, 13)).astype(np.float32)
    theirs = torch.tensor(ours)
    optimiser.shrink(ours[0], ours[1], 10, 0.1, 0.8)
    reference.shrink(theirs[0, :, :10], theirs[1, :, :10], 0.1, 0.8)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert 0 < ours[0, :, :10].any(axis=0).sum() < 10


def test_rows_are_scaled_and_clipped_as_they_are_read():
    rng = np.random.default_rng(0)
    each = [(50 + rng.standard_t(1.5, (n, 3))).astype(np.float32) for n in (200, 90)]
    scaling = fit_scaling(*each, pca=False)
    np.testing.assert_allclose(scaling.mean, np.vstack(each).mean(axis=0, dtype=float))
    both = Rows([scaling.inputs(features, 2) for features in each], [np.arange(199), np.arange(89)])
    expected = np.vstack([scaling.standardise(features, 2).stacked for features in each])
    assert np.abs(expected).max() == 5
    order = rng.permutation(288)
    columns = np.array([0, 2, 4])
    np.testing.assert_array_equal(both.take(order, columns).T, expected[order][:, columns])
    assert all(features.flags.writeable for features in each)


@pytest.mark.parametrize("hidden", [(8,), (8, 8), (6, 4, 2)])
def test_a_mean_is_computed_member_by_member_to_the_same_table(hidden):
    rng = np.random.default_rng(0)
    shapes = list(pairwise((5 + 3, *hidden, 3)))

    def member():
        weights = tuple(rng.standard_normal(shape, np.float32) for shape in shapes)
        return MlpPolicy(weights, tuple(rng.standard_normal(n, np.float32) for _, n in shapes))

    mean = mean_of([member() for _ in range(3)])
    assert len(summands_of(mean)) == (3 if len(hidden) > 1 else 1)
    assert len(summands_of(member())) == 1
    inputs = Inputs(3 * rng.standard_normal((700, 5), np.float32), np.ones(700, bool), 1)
    table = mean.table(inputs)
    assert len(np.unique(table)) > 1
    assert (CompiledPolicy(mean).table(inputs) == table).all()


def test_a_change_that_only_some_members_read_gives_the_means_table():
    rng = np.random.default_rng(0)
    shapes = list(pairwise((4 + 3, 8, 8, 3)))
    members = []
    for unread in ([0, 1], [0, 2], [0, 1, 3]):
        weights = tuple(rng.standard_normal(shape, np.float32) for shape in shapes)
        weights[0][unread] = 0
        members.append(MlpPolicy(weights, tuple(np.zeros(n, np.float32) for _, n in shapes)))
    mean = mean_of(members)
    inputs = Inputs(rng.standard_normal((700, 4), np.float32), np.ones(700, bool), 1)
    table_with = CompiledPolicy(mean).with_changes(inputs)
    for column in range(4):
        values = inputs.values.copy()
        values[:, column] += 2
        table = table_with(np.array([column]), np.full((700, 1), 2, np.float32))
        assert (table == mean.table(replace(inputs, values=values))).all()
        assert (table != mean.table(inputs)).any() == (column > 0)
