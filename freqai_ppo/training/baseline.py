"""A plain model on the same rows: LightGBM predicts the coming return, and thresholds trade it."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from freqai_ppo.data.pair import PairData
from freqai_ppo.errors import UserError
from freqai_ppo.market.ledger import UNREWARDED, Ledger, candle_returns, simulate
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.workers.ray_pool import RayPool

PARAMETERS = {
    "objective": "l2",
    "learning_rate": 0.05,
    "num_leaves": 4,
    "min_data_in_leaf": 50,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}
RAY_WORKERS = 2
HELD_OUT = 0.3  # of the training rows: they choose the number of trees and the thresholds
_ENTER = (0.125, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # times the cost of an order
_LEAVE = (-1.0, -0.5, 0.0, 0.5)  # times the threshold to enter

# From parameters, features, labels, categorical columns and rounds
Fit = Callable[[dict[str, Any], NDArray, NDArray, list[int], int], lightgbm.Booster]


@dataclass(frozen=True)
class PlainModel:
    booster: lightgbm.Booster
    enter: float
    leave: float

    def simulate(self, data: PairData) -> Ledger:
        return _simulate(_predict(self.booster, data), self.enter, self.leave, data)


def fit_here(
    parameters: dict[str, Any],
    features: NDArray,
    labels: NDArray,
    categorical: list[int],
    rounds: int,
) -> lightgbm.Booster:
    dataset = lightgbm.Dataset(features, labels, categorical_feature=categorical)
    return lightgbm.train(parameters, dataset, rounds)


def fit_baseline(
    training: PairData, categorical: Sequence[int] = (), fit: Fit = fit_here
) -> PlainModel:
    """It is given no validation rows."""
    categorical = list(categorical)
    check_categories(training, categorical)
    split = round((1 - HELD_OUT) * len(training.dates))
    early, late = training.cut(0, split), training.cut(split, len(training.dates))
    dataset = lightgbm.Dataset(*_examples(early), categorical_feature=categorical)
    trial = lightgbm.train(
        PARAMETERS,
        dataset,
        num_boost_round=1000,
        valid_sets=[dataset.create_valid(*_examples(late))],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    predicted, cost = _predict(trial, late), training.spec.costs.per_order or 1e-5
    choices = [(enter * cost, leave * enter * cost) for enter in _ENTER for leave in _LEAVE]
    enter, leave = max(choices, key=lambda c: _simulate(predicted, c[0], c[1], late).log_return)
    booster = fit(PARAMETERS, *_examples(training), categorical, max(trial.best_iteration, 1))
    return PlainModel(booster, enter, leave)


def check_categories(data: PairData, categorical: Sequence[int]) -> None:
    for column in categorical:
        values = data.features[:, column]
        values = values[np.isfinite(values)]
        if ((values < 0) | (values != np.round(values))).any():
            raise UserError(
                f"rl_config.categorical_features names {data.names[column]}, which holds other "
                "values than whole numbers from 0 up. Encode it so, or take it off the list."
            )


def _examples(data: PairData) -> tuple[NDArray, NDArray]:
    usable = data.usable[:-UNREWARDED]
    features = data.features[data.width - 1 : -UNREWARDED]
    return features[usable], candle_returns(data.prices.opens)[usable]


def _predict(booster: lightgbm.Booster, data: PairData) -> NDArray:
    return np.asarray(booster.predict(data.features[data.width - 1 :], num_threads=1))


def _simulate(predicted: NDArray, enter: float, leave: float, data: PairData) -> Ledger:
    if_flat = np.select(
        [predicted > enter, (predicted < -enter) & (data.spec.actions > 2)], [LONG, SHORT], FLAT
    )
    if_long = np.where(predicted > leave, LONG, if_flat)
    if_short = np.where(predicted < -leave, SHORT, if_flat)
    table = np.column_stack([if_flat, if_long, if_short]) * data.usable[:, None]
    return simulate(table, data.prices, data.spec.costs)


def fit_on_cluster(pool: RayPool, *arguments: Any) -> lightgbm.Booster:
    """As `fit_here`, data-parallel with Ray Train."""
    return lightgbm.Booster(model_str=pool.drive(partial(_fit_with_ray_train, *arguments)))


def _fit_with_ray_train(
    parameters: dict[str, Any],
    features: NDArray,
    labels: NDArray,
    categorical: list[int],
    rounds: int,
) -> str:
    import ray
    from ray.train import RunConfig, ScalingConfig, get_context
    from ray.train.lightgbm import LightGBMTrainer, get_network_params
    from ray.util.queue import Queue

    workers = min(RAY_WORKERS, int(ray.cluster_resources()["CPU"]))
    shards = [ray.put((features[n::workers], labels[n::workers])) for n in range(workers)]
    # Ray Train's own checkpoints need a folder that every node can write to.
    returned = Queue(actor_options={"num_cpus": 0})

    def train() -> None:
        rank = get_context().get_world_rank()
        own_features, own_labels = map(np.array, ray.get(shards[rank]))
        data = lightgbm.Dataset(own_features, own_labels, categorical_feature=categorical)
        parallel = {"tree_learner": "data", "pre_partition": True} | get_network_params()
        booster = lightgbm.train(parameters | parallel, data, rounds)
        if rank == 0:
            returned.put(booster.model_to_string())

    try:
        with tempfile.TemporaryDirectory() as folder:
            scaling, run = ScalingConfig(num_workers=workers), RunConfig(storage_path=folder)
            LightGBMTrainer(train, scaling_config=scaling, run_config=run).fit()
        return returned.get(timeout=60)
    finally:
        returned.shutdown()
