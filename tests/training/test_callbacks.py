from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.evaluation.metrics import Score, score
from freqai_ppo.market.ledger import Ledger
from freqai_ppo.training.callbacks import BestModelCallback
from freqai_ppo.training.job import Job
from freqai_ppo.training.member import train_member
from freqai_ppo.training.numpy_ppo import NumpyPPO
from tests.markets import random_market
from tests.training.test_numpy_ppo import prepared

ALL = ("log_return", "sharpe", "drawdown")
BEST = Score(log_return=0.1, sharpe=0.02, drawdown=0.05, trades=9)


def fit(rows=1026, **settings):
    reports = []
    job = Job(random_market(0, rows), random_market(1), TrainConfig(**settings), seed=0)
    return train_member(job, reports.append), reports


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
    assert score(Ledger(None, None, returns, returns, 0, [], [], [])).drawdown == pytest.approx(0.6)


def test_the_shortest_run_evaluates_its_final_weights():
    outcome, reports = fit(train_cycles=1, eval_cycles=50)
    assert [report.steps for report in reports] == [outcome.steps] == [outcome.best.steps] == [1024]


def test_cycles_are_passes_over_the_training_rows():
    outcome, reports = fit(train_cycles=7, eval_cycles=3)
    assert [report.steps / 1024 for report in reports] == [3, 6, 7]
    assert outcome.best.score.log_return == max(report.score.log_return for report in reports[1:])
    assert len(outcome.tried) == 2  # the first was within the warm-up


def test_a_policy_with_nan_never_wins():
    model, _ = prepared(NumpyPPO)
    callback = BestModelCallback(random_market(1), ["drawdown"], 1, lambda _: None)
    callback.init_callback(model)
    callback.evaluate()
    sound = callback.best
    assert sound.score.drawdown > 0  # a NaN policy stays flat, and would beat that
    model.actor.weights[1][0, 0] = np.nan
    callback.evaluate()
    assert callback.best is sound


def test_an_agent_that_diverges_has_no_checkpoint():
    outcome, _ = fit(train_cycles=5, eval_cycles=5, ppo={"learning_rate": 1e30})
    assert outcome.best is None
