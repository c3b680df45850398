"""One agent for several pairs, through the loop, on arrays."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from freqai_ppo import feature_importance, load_agent
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.checks import check_panel
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import pooled
from freqai_ppo.report.summary import summary
from freqai_ppo.storage.store import Store
from freqai_ppo.training.trainer import starts_of
from freqai_ppo.walkforward.hooks import built_in_hooks
from harness.arrays import (
    NAMING,
    PAIR,
    config_of,
    data_from,
    evaluator_of,
    fit_with,
    hour,
    loop_of,
    trained,
    with_importance,
)
from harness.faint import faint_market
from harness.planted import planted_market
from tests.rules import fit_follower

MARKETS = [planted_market(seed, candles=900, columns=3, correlation=0.4) for seed in range(3)]
PAIRS = [
    data_from(m.features[:, m.planted], m.opens, pair=f"P{n}/X", fee=0.0003 * (n + 1))
    for n, m in enumerate(MARKETS)
]
PANEL = Panel(*PAIRS, shared=True)
SPLITS = [Split(hour(0), hour(end), hour(end + 100)) for end in (700, 800)]


@pytest.fixture
def walk(pool, tmp_path):
    def run(*hooks, panel=PANEL, splits=SPLITS[:1], fit=None, freqai=None, **rl_config):
        rl_config = {"train_on": "whitelist", "agents": 2, "train_cycles": 15} | rl_config
        settings = read_settings({"rl_config": rl_config} | (freqai or {}))
        store = Store(tmp_path, bot=False)
        loop = loop_of(pool, settings, store, [*built_in_hooks(settings), *hooks])
        panel = panel.each(
            lambda d: replace(d, spec=replace(d.spec, levels=settings.training.levels))
        )
        steps = loop.walk([(panel, split) for split in splits], fit or fit_with(loop.trainer))
        return [(agent, store.path_of(agent.record)) for agent, _, _ in steps]

    return run


def logits(policy, observations):
    for weights, bias in zip(policy.weights[:-1], policy.biases, strict=False):
        observations = np.maximum(observations @ weights + bias, 0)
    return observations @ policy.weights[-1] + policy.biases[-1]


@pytest.mark.parametrize("combine", ["best", "mean"])
def test_a_refitted_agent_keeps_its_verdict_and_is_what_sb3_and_load_agent_open(walk, combine):
    ((plain, _),), ((agent, path),) = (walk(combine=combine, refit=r) for r in (False, True))
    assert agent.record.validation == plain.record.validation
    assert agent.record.responses == plain.record.responses
    assert agent.record.validation.verdict == "edge"
    assert agent.judged.key == plain.policy.key != agent.policy.key

    stored = load_agent(path)
    keys = [[p.key for p in (a.policy, a.judged, *a.members, *a.others)] for a in (agent, stored)]
    assert keys[0] == keys[1]
    seen = agent.observations(PAIRS[0].frame(), 1)
    theirs = PPO.load(path).policy.get_distribution(torch.from_numpy(seen)).distribution.probs
    ours = torch.from_numpy(logits(agent.policy, seen)).softmax(1)
    np.testing.assert_allclose(theirs.detach(), ours, atol=1e-5)


def test_without_an_edge_the_mean_of_fresh_members_trades_and_the_log_is_of_that(walk, caplog):
    def swapped(data):
        """The training rows show the second feature for the first, and the later ones no more."""
        features = data.features.copy()
        features[:150, :2] = features[:150, 1::-1] * [1, -1]
        return replace(data, features=features)

    sizes = {"data_split_parameters": {"test_size": 550}}
    with caplog.at_level("INFO"):
        ((agent, path),) = walk(panel=PANEL.each(swapped), freqai=sizes, agents=2)
    record = agent.record
    assert (record.validation.verdict, record.refitted, record.restarted) == ("no_edge", True, True)
    assert [len(policy.biases[0]) for policy in (agent.judged, agent.policy)] == [32, 64]
    before, after = (np.linalg.norm(p.weights[0][:3], axis=1) for p in (agent.judged, agent.policy))
    leader = max(record.importance, key=lambda entry: entry.reliance).feature
    assert (before.argmax(), after.argmax(), leader) == (1, 0, agent.features[0])
    assert "trained anew on these rows too" in " ".join(caplog.text.split())
    assert starts_of(agent) == [agent.judged]

    seen = agent.observations(PAIRS[0].frame(), 1)
    theirs = PPO.load(path).policy.get_distribution(torch.from_numpy(seen)).distribution.probs
    ours = torch.from_numpy(logits(load_agent(path).policy, seen)).softmax(1)
    np.testing.assert_allclose(theirs.detach(), ours, atol=1e-5)


def test_a_policy_that_fit_has_changed_is_traded_as_it_is_and_the_log_says_so(walk, caplog):
    with caplog.at_level("INFO"):
        ((agent, _),) = walk(fit=fit_follower)
    assert not agent.record.refitted
    assert "no refit, since fit returned a policy that PPO did not train" in caplog.text


def test_a_refit_learns_what_only_the_validation_rows_show(walk):
    def late(data):
        features = data.features.copy()
        features[:300, 0] = np.random.default_rng(0).permutation(features[:300, 0])
        return replace(data, features=features)

    sizes = {"data_split_parameters": {"test_size": 400}}
    ((agent, _),) = walk(panel=PANEL.each(late), freqai=sizes, train_cycles=40)
    before, after = (np.linalg.norm(p.weights[0][:3], axis=1) for p in (agent.judged, agent.policy))
    assert (before.argmax(), after[0] > 2 * before[0]) == (1, True)


@pytest.mark.parametrize("more", [{}, {"sizing": {}, "train_cycles": 3}], ids=["exact", "sized"])
def test_a_mean_is_that_of_every_members_outputs_and_pays_for_the_other_means(walk, more):
    ((agent, path),) = walk(combine="mean", refit=False, agents=3, eval_cycles=1, **more)
    seen = agent.observations(PAIRS[0].frame(), 0)
    each = [logits(member, seen) for member in agent.members]
    assert len(each) == 3
    np.testing.assert_allclose(logits(agent.policy, seen), np.mean(each, axis=0), atol=1e-5)
    assert agent.record.validation.checkpoints <= 3
    assert PPO.load(path).policy.action_net.in_features == 96


@pytest.mark.parametrize("combine", ["best", "mean"])
def test_continual_learning_goes_on_from_what_has_not_learnt_the_validation_rows(
    walk, pool, combine
):
    ((first, _),) = walk(combine=combine)
    still = config_of(agents=2, combine=combine, ppo={"learning_rate": 1e-9}, train_cycles=1)
    second = trained(pool, PANEL.window(SPLITS[1], still), first)
    np.testing.assert_allclose(second.policy.weights[1], first.judged.weights[1], atol=1e-6)
    assert np.abs(first.policy.weights[1] - first.judged.weights[1]).max() > 0.01


def test_a_hook_gets_every_pairs_rows_and_the_agent_books_each_at_its_own_costs(walk):
    seen = []
    ((agent, _),) = walk(seen.append, refit=False, baseline=True)
    frame = seen[0].validation_frame
    assert frame.groupby("pair").size().to_dict() == dict.fromkeys(agent.record.pairs, 175)
    assert [costs.fee for costs in agent.record.pairs.values()] == [d.spec.costs.fee for d in PAIRS]
    assert agent.log_return(frame) == pytest.approx(agent.record.validation.log_return)
    mixed = frame.sort_values("date", kind="stable")
    np.testing.assert_array_equal(agent.action_table(mixed), agent.action_table(frame)[mixed.index])
    assert feature_importance(agent, mixed, prices="open").index[0] == "%-f0"
    assert agent.record.baseline.log_return > 0
    assert next(iter(agent.record.baseline.gains)) == "f0"


def test_ten_copies_of_a_pair_show_no_more_importance_than_one(walk):
    figures = []
    for copies in (1, 10):
        pairs = (
            replace(PAIRS[0], spec=replace(PAIRS[0].spec, pair=f"C{n}/X")) for n in range(copies)
        )
        panel = Panel(*pairs, shared=True)
        ((agent, _),) = walk(panel=panel, fit=fit_follower)
        agent.record.fingerprint = "0" * 16  # it seeds the shifts
        validated = with_importance(agent, panel.window(SPLITS[0], config_of())).record
        traded = evaluator_of(agent).traded(agent, panel, hour(700), hour(800))
        track = TrackRecord("", traded, "always")
        assert ", 1 window " in summary(track, 3)
        entries = validated.importance[0], pooled(track, "indicator")[0].entry
        figures.append([(e.value, e.error, e.reliance) for e in entries])
    assert np.min(figures) > 0
    np.testing.assert_allclose(figures[1], figures[0], rtol=1e-5)


def test_pairs_with_other_features_are_refused_by_name():
    with pytest.raises(UserError, match=r"P1/X and P0/X have different features: .* %-f2, %-odd"):
        Panel(PAIRS[0], replace(PAIRS[1], names=("%-f0", "%-f1", "%-odd")), shared=True)


def test_the_feature_check_names_what_differs_in_scale_or_level_but_not_a_pairs_kind():
    def with_more(n, data):
        first, second, third = data.features.T
        more = np.column_stack([first, second * 3**n, third + 10 * n, np.full(len(first), n)])
        return replace(data, features=more, names=("%-same", "%-range", "%-volume", "%-kind"))

    panel = Panel(*(with_more(n, data) for n, data in enumerate(PAIRS)), shared=True)
    (line,) = check_panel(panel, [NAMING.parse(name, PAIR) for name in panel.pairs[0].names])
    assert line.startswith("Scale differs by pair")
    assert ": range, volume (2 columns)" in line


@pytest.mark.slow
def test_it_finds_a_sharpe_ratio_of_two_where_half_the_pairs_oppose_and_names_what_tells_them(pool):
    market = faint_market(0, opposed=True, years=(3, 1))
    window = market.panel.window(market.split, config_of(agents=2, refit=True))
    agent = with_importance(trained(pool, window), window)
    assert market.share(agent.policy, agent.scaling) > 0.7
    leading = sorted(agent.record.importance, key=lambda entry: -entry.reliance)[:3]
    assert {entry.feature for entry in leading} == {"%-kind", "%-strong", "%-middle"}


@pytest.mark.slow
def test_a_wild_coin_with_nothing_to_find_does_not_drown_a_calm_one(pool):
    calm = planted_market(0, candles=8000, columns=8)
    wild = planted_market(1, candles=4000, columns=8, correlation=0, volatility=0.06)
    pairs = [
        data_from(m.features, m.opens, pair=name) for m, name in ((calm, "C/X"), (wild, "W/X"))
    ]
    agent = trained(
        pool, Panel(*pairs, shared=True).window(Split(hour(0), hour(4000)), config_of())
    )
    later = pairs[0].cut(4000, 8000).market(agent.scaling)
    assert calm.share_of_best(later.simulate(agent.policy.table(later.inputs)).exposure, 4000) > 0.7
