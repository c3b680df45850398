"""The walk-forward loop, on arrays."""

import io
import logging
import random
import re
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from rich.console import Console
from stable_baselines3 import PPO

from freqai_ppo import load_agent
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.storage.store import Store
from freqai_ppo.tuning.folds import by_date
from freqai_ppo.walkforward.hooks import built_in_hooks
from freqai_ppo.walkforward.progress import Progress
from harness.arrays import data_from, fit_with, hour, ledger_of, loop_of
from harness.planted import planted_market
from tests.processes import wait_for
from tests.rules import fit_follower, follower

MARKET = planted_market(0, candles=1300, columns=3, correlation=0.5)
DATA = data_from(MARKET.features[:, MARKET.planted], MARKET.opens)
SPLITS = [Split(hour(n), hour(n + 1000), hour(n + 1100), f"window {n}") for n in (0, 100, 200)]
FOLDS = [(Panel(DATA), split) for split in SPLITS]


@pytest.fixture
def new_loop(pool, tmp_path):
    def make(*hooks, continual=False, **rl_config):
        rl_config = {"agents": 2, "cpu_count": 2, "train_cycles": 8} | rl_config
        settings = read_settings({"rl_config": rl_config, "continual_learning": continual})
        return loop_of(
            pool, settings, Store(tmp_path, bot=False), [*built_in_hooks(settings), *hooks]
        )

    return make


def walk(loop, fit=fit_follower, folds=FOLDS, progress=None):
    return [agent for agent, _, _ in loop.walk(folds, fit, progress)]


def never(_):
    raise AssertionError("a stored window was fitted again")


def test_fit_is_given_freqais_usual_keys_once_for_each_window_that_trains(new_loop):
    given = []

    def fit(data_dictionary):
        given.append(data_dictionary)
        return fit_follower(data_dictionary)

    walk(new_loop(), fit, FOLDS[:1])
    walk(new_loop(), fit)
    assert sorted(each["train_dates"][0] for each in given) == [hour(0), hour(100), hour(200)]
    first = given[0]
    np.testing.assert_array_equal(first["train_features"], DATA.features[:750])
    np.testing.assert_array_equal(first["test_features"], DATA.features[750:1000])
    assert list(first["test_features"]) == ["%-f0", "%-f1", "%-f2"]
    assert [len(first[f"{p}_{k}"]) for p in ("train", "test") for k in ("labels", "weights")] == [
        750,
        750,
        250,
        250,
    ]


def test_rows_with_nan_are_not_in_the_dictionary(new_loop):
    features = DATA.features.copy()
    sizes = []
    features[10:20, 1] = np.nan

    def fit(given):
        sizes.append((len(given["train_features"].dropna()), len(given["train_dates"])))
        return fit_follower(given)

    walk(new_loop(), fit, [(Panel(replace(DATA, features=features)), SPLITS[0])])
    assert sizes == [(740, 740)]


def test_a_trained_agent_is_stored_as_sb3_saved_it_and_no_generator_is_reseeded(new_loop):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    loop = new_loop()
    before = states()
    (agent,) = walk(loop, fit_with(loop.trainer), FOLDS[:1])
    assert states() == before
    model = PPO.load(loop.store.path_of(agent.record))
    np.testing.assert_array_equal(model.policy.action_net.bias.detach(), agent.policy.biases[-1])
    best = max(member.log_return for member in agent.record.agents)
    assert agent.record.validation.log_return == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("choice", ["another member", "another policy", "edited in place"])
def test_what_fit_returns_is_stored_traded_and_judged_on_a_rerun_too(new_loop, choice):
    loop = new_loop()
    winners = []

    def fit(data_dictionary):
        agent = fit_with(loop.trainer)(data_dictionary)
        winners.append(agent.record.validation.log_return)
        if choice == "edited in place":
            agent.policy.weights[-1][:] *= -1
            return agent
        return replace(agent, policy=agent.members[1] if "member" in choice else follower(3, -1))

    (fresh,) = walk(loop, fit, FOLDS[:1])
    (reused,) = walk(new_loop(), never, FOLDS[:1])
    assert reused.policy.key == fresh.policy.key
    earned = ledger_of(reused, DATA.cut(750, 1000)).log_return
    assert reused.record.validation.log_return == fresh.record.validation.log_return == earned
    assert earned < winners[0]
    assert reused.record.validation.checkpoints >= 2  # one of each member at least
    path = loop.store.path_of(fresh.record)
    if choice == "another member":
        np.testing.assert_array_equal(
            PPO.load(path).policy.action_net.bias.detach(), fresh.policy.biases[-1]
        )
    else:  # SB3's file would hold another policy than the one that trades
        assert b"policy.pth" not in path.read_bytes()


def test_an_agent_whose_scaling_was_edited_is_judged_again(new_loop):
    def fit(data_dictionary):
        agent = fit_follower(data_dictionary)
        assert agent.record.validation.trades > 5
        agent.scaling.gain[0] = 0
        return agent

    assert walk(new_loop(), fit, FOLDS[:1])[0].record.validation.trades == 0


def test_a_stricter_verdict_from_fit_stands(new_loop):
    loop = new_loop()

    def fit(data_dictionary):
        agent = fit_with(loop.trainer)(data_dictionary)
        assert agent.record.validation.verdict == "edge"
        agent.record.validation = replace(agent.record.validation, verdict="no_edge")
        return agent

    (agent,) = walk(loop, fit, FOLDS[:1])
    assert load_agent(loop.store.path_of(agent.record)).record.validation.verdict == "no_edge"


def test_an_earlier_windows_agent_is_stored_under_the_window_that_returns_it(new_loop):
    (first,) = walk(new_loop(), folds=FOLDS[:1])
    walk(new_loop(), lambda _: first)
    assert [agent.record.window.end for agent in walk(new_loop(), never)] == [s.end for s in SPLITS]


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda given: None, "fit returned a NoneType"),
        (
            lambda given: replace(fit_follower(given), features=("a", "b", "c")),
            "lacks its features",
        ),
        (
            lambda given: fit_follower(given | {"train_features": given["train_features"] * 2}),
            "changed",
        ),
        (lambda given: (given["test_features"].pop("%-f1"), fit_follower(given)), "changed"),
    ],
)
def test_a_fit_that_cannot_be_honoured_is_refused_and_nothing_is_stored(
    new_loop, tmp_path, fit, message
):
    with pytest.raises(UserError, match=message):
        walk(new_loop(), fit)
    assert list(tmp_path.iterdir()) == []


def test_an_edit_to_the_models_fit_retrains_and_so_does_its_removal(new_loop, caplog):
    caplog.set_level(logging.INFO)
    walk(replace(new_loop(), code="one"), folds=FOLDS[:1])
    for code in ("two", ""):
        walk(replace(new_loop(), code=code), folds=FOLDS[:1])
    assert caplog.text.count("retraining, since the model's fit or callbacks changed.") == 2


def test_windows_are_fitted_ahead_and_come_out_in_order(new_loop):
    second_done = threading.Event()

    def fit(data_dictionary):
        if data_dictionary["window"].split is SPLITS[0]:
            assert second_done.wait(30)
        agent = fit_follower(data_dictionary)
        second_done.set()
        return agent

    assert [a.record.window.end for a in walk(new_loop(), fit)] == [split.end for split in SPLITS]


def test_with_continual_learning_each_window_is_given_the_agent_before_and_is_reused(new_loop):
    previous = []

    def fit(data_dictionary):
        previous.append(data_dictionary["previous"])
        return fit_follower(data_dictionary)

    agents = walk(new_loop(continual=True, net_arch=[2]), fit)
    assert [p and p.record.fingerprint for p in previous] == [
        None,
        *(a.record.fingerprint for a in agents[:2]),
    ]
    assert len(walk(new_loop(continual=True, net_arch=[2]), never)) == 3


def test_hooks_see_the_stored_agent_and_its_importance_whether_it_is_fresh_or_reused(new_loop):
    seen = []

    def hook(training):
        stored = (training.folder / "best_model.zip").exists()
        seen.append((training.reused, stored, training.record.importance[0].feature))

    for _ in range(2):
        walk(new_loop(lambda _: 1 / 0, hook), folds=FOLDS[:1])
    assert seen == [(False, True, "%-f0"), (True, True, "%-f0")]


def test_a_record_that_cannot_be_written_is_logged_and_costs_no_agent(new_loop, tmp_path, caplog):
    (tmp_path / "reports").write_text("a file where the records' folder should be")
    assert len(walk(new_loop())) == 3
    assert caplog.text.count("the hook write_record failed") == 3
    assert len(walk(new_loop(), never)) == 3


@pytest.mark.parametrize("terminal", [True, False], ids=["terminal", "file"])
def test_a_terminal_gets_a_bar_and_a_file_gets_lines(new_loop, caplog, monkeypatch, terminal):
    monkeypatch.setenv("TERM", "xterm")
    caplog.set_level(logging.INFO)
    loop = new_loop()
    screen = io.StringIO()

    def fit(data_dictionary):
        # A window that has ended before the bar is drawn shows no figures.
        wait_for(lambda: not terminal or "starting" in screen.getvalue(), "the bar")
        return fit_with(loop.trainer)(data_dictionary)

    walk(loop, fit, FOLDS[:1], Progress(Console(file=screen, force_terminal=terminal, width=170)))
    figures = r" steps/s, latest validation.* left"
    assert bool(re.search(f"window 0 .*━.*{figures}", screen.getvalue())) == terminal
    assert bool(re.search(f"window 0: 100% trained, .*{figures}", caplog.text)) != terminal


def test_splits_without_history_or_candles_are_left_out(new_loop):
    outside = [Split(hour(-990), hour(10), hour(100)), Split(hour(900), hour(1900), hour(2000))]
    progress = Progress()
    agents = walk(
        new_loop(), folds=[(Panel(DATA), s) for s in (*outside, SPLITS[0])], progress=progress
    )
    assert (len(agents), progress.done, progress.trained) == (1, 3, 1)
    assert "Download earlier candles" in str(progress.too_early)


def test_a_failure_names_its_window_and_keeps_the_earlier_ones(new_loop):
    def fit(data_dictionary):
        if data_dictionary["window"].split is not SPLITS[0]:
            raise TrainingError("No luck.")
        return fit_follower(data_dictionary)

    with pytest.raises(TrainingError, match=r"up to 2024-02-15 20:00 failed\. No luck\."):
        walk(new_loop(), fit)
    assert len(walk(new_loop(), never, FOLDS[:1])) == 1


def test_tuning_fits_with_its_own_slippage_and_pays_the_users(new_loop, tmp_path):
    learnt = []

    def fit(data_dictionary):
        learnt.extend(data.spec.costs.slippage for data in data_dictionary["window"].training)
        return fit_follower(data_dictionary)

    other = replace(DATA, spec=replace(DATA.spec, pair="B/X"))
    folds = FOLDS + [(Panel(other), split) for split in SPLITS]
    dates = list(by_date(replace(new_loop(), store=None), fit, folds, 0.01))
    assert [[window.start for window in some] for some in dates] == [[s.end] * 2 for s in SPLITS]
    assert learnt == [0.01] * 6
    assert dates[0][0].record.costs.per_order == 0.0005
    assert list(tmp_path.iterdir()) == []
