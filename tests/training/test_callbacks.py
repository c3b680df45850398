import io
import zipfile
from dataclasses import replace

import numpy as np
import psutil
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks as sb3

from freqai_ppo.evaluation.verdict import Score, score
from freqai_ppo.market.ledger import Ledger
from freqai_ppo.training.callbacks import BestModelCallback
from freqai_ppo.training.job import Job
from freqai_ppo.training.layers import policy_of
from freqai_ppo.training.member import train_member
from harness.arrays import config_of
from tests.learners import exact_learner
from tests.markets import panel_of, random_market

ALL = ("log_return", "sharpe", "drawdown")
BEST = Score(log_return=0.1, sharpe=0.02, drawdown=0.05, trades=9)


def fit(*callbacks, rows=1026, **settings):
    reports = []
    training = panel_of(random_market(0, rows))
    validation = panel_of(random_market(1))
    job = Job(training, validation, config_of(**settings), seed=0, name="one", callbacks=callbacks)
    return train_member(job, reports.append), reports


class StopAt(sb3.BaseCallback):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def _on_step(self):
        assert self.locals["rewards"].shape == self.locals["dones"].shape == (self.model.n_envs,)
        return self.num_timesteps < self.steps


@pytest.mark.parametrize(
    ("changes", "metrics", "replaces"),
    [
        ({}, ALL, False),
        ({"drawdown": 0.04}, ALL, True),
        ({"log_return": 0.2, "drawdown": 0.06}, ALL, False),
        ({"log_return": 0.2, "drawdown": 0.06}, ("log_return",), True),
        ({"log_return": 0.2, "sharpe": float("nan")}, ALL, False),
    ],
)
def test_a_checkpoint_wins_only_if_one_metric_improves_and_none_worsens(changes, metrics, replaces):
    assert replace(BEST, **changes).improves_on(BEST, metrics) is replaces


def test_drawdown_is_the_deepest_fall_from_a_peak():
    returns = np.log([0.9, 2.0, 0.5, 0.8, 3.0])
    assert score(Ledger(None, None, returns, returns, 0, *[[]] * 6)).drawdown == pytest.approx(0.6)


def test_the_shortest_run_evaluates_its_final_weights():
    outcome, reports = fit(train_cycles=1, eval_cycles=50)
    assert [report.steps for report in reports] == [outcome.steps] == [outcome.best.steps] == [1024]


def test_cycles_are_passes_over_the_training_rows():
    outcome, reports = fit(train_cycles=7, eval_cycles=3)
    assert [report.steps / 1024 for report in reports] == [3, 6, 7]
    assert outcome.best.score.log_return == max(report.score.log_return for report in reports[1:])
    assert len(outcome.tried) == 2  # the first was within the warm-up


def test_a_policy_with_nan_never_wins():
    model = exact_learner(random_market(0))
    callback = BestModelCallback(
        model.env, panel_of(random_market(1)), ["drawdown"], lambda _: None
    )
    callback.init_callback(model)
    callback.evaluate()
    sound = callback.best
    assert sound.score.drawdown > 0  # a NaN policy stays flat, and would beat that
    model.policy.action_net.weight.data[0, 0] = np.nan
    callback.evaluate()
    assert callback.best is sound


@pytest.mark.parametrize(
    "settings",
    [{}, {"rollouts": "batched"}, {"rollouts": "subprocess"}, {"learner": "sb3"}],
    ids=str,
)
def test_the_saved_model_is_the_best_checkpoint_and_not_the_last(settings):
    options = {
        "train_cycles": 4 if settings else 14,
        "eval_cycles": 1,
        "ppo": {"learning_rate": 0.1},
    }
    member = next(
        m
        for m in (fit(**options, net_arch=(n,), **settings)[0] for n in range(4, 20))
        if m.best.steps < m.steps
    )
    model = PPO.load(io.BytesIO(member.best_model))
    assert policy_of(model.policy, random_market(1)).key == member.best.policy.key
    assert model.num_timesteps == member.best.steps
    updates = int(model.policy.optimizer.state_dict()["state"][0]["step"])
    assert updates == member.best.steps / model.batch_size * model.n_epochs
    with zipfile.ZipFile(io.BytesIO(member.best_model)) as archive:
        assert b"freqai_ppo" not in archive.read("data")


@pytest.mark.parametrize(
    ("learner", "kind"),
    [({}, "ExactPPO"), ({"rollouts": "batched"}, "SampledPPO"), ({"learner": "sb3"}, "PPO")],
)
def test_a_users_callback_stops_any_learner_and_what_it_has_learnt_stands(learner, kind):
    class Named(StopAt):
        def _on_training_start(self):
            assert type(self.model).__name__ == kind

    member, _ = fit(Named(2300), **learner)
    assert member.steps == 2304  # the next step of all episodes, long before the warm-up ends
    assert member.best.steps == 2304


def test_sb3s_own_callbacks_checkpoint_a_run_and_stop_it_after_an_evaluation(tmp_path):
    checkpoints = sb3.CheckpointCallback(save_freq=64, save_path=str(tmp_path))
    member, _ = fit(checkpoints, sb3.StopTrainingOnRewardThreshold(-9), train_cycles=10)
    assert member.steps == 5 * 1024 + 32  # the first evaluation after the warm-up
    saved = sorted(path.name for path in tmp_path.iterdir())
    assert saved == ["rl_model_one_2048_steps.zip", "rl_model_one_4096_steps.zip"]
    assert PPO.load(tmp_path / saved[1]).num_timesteps == 4096
    assert checkpoints.n_calls == 0  # each member has copies of its own


def test_plain_environments_start_no_process_beside_their_worker():
    before = psutil.Process().children()

    class Counting(StopAt):
        def _on_training_start(self):
            assert psutil.Process().children() == before

    assert fit(Counting(1), rollouts="subprocess")[0].steps == 8


@pytest.mark.parametrize("rollouts", ["exact", "batched"])
def test_an_agent_that_diverges_has_no_checkpoint(rollouts):
    outcome, _ = fit(train_cycles=5, eval_cycles=5, rollouts=rollouts, ppo={"learning_rate": 1e30})
    assert outcome.best is None
