"""A plain model on the same rows: LightGBM predicts the coming return, and thresholds trade it."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel
from freqai_ppo.errors import UserError
from freqai_ppo.market.ledger import UNREWARDED, Ledger, candle_returns, joined, simulate
from freqai_ppo.market.table import Table, dead_band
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
    scales: Mapping[str, float]  # by pair, its volatility over their mean

    def table(self, data: PairData) -> Table:
        (predicted,) = _predict(self.booster, Panel(data), self.scales)
        return _table(predicted, self.enter, self.leave, data)

    def simulate(self, panel: Panel) -> Ledger:
        predicted = _predict(self.booster, panel, self.scales)
        return _simulate(predicted, self.enter, self.leave, panel)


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
    training: Panel, categorical: Sequence[int] = (), fit: Fit = fit_here
) -> PlainModel:
    """It is given no validation rows."""
    categorical = list(categorical)
    check_categories(training, categorical)
    dates = np.unique(np.concatenate([data.dates.asi8 for data in training]))
    split = datetime.fromtimestamp(dates[round((1 - HELD_OUT) * len(dates))], UTC)
    early = training.each(lambda data: data.cut(0, data.before(split))).where(_has_examples)
    late = training.each(lambda d: d.cut(d.before(split), len(d.dates))).where(_has_examples)
    spreads = {d.spec.pair: candle_returns(d.prices.opens).std() or 1.0 for d in training}
    scales = {pair: own / np.mean(list(spreads.values())) for pair, own in spreads.items()}
    dataset = lightgbm.Dataset(*_examples(early, scales), categorical_feature=categorical)
    trial = lightgbm.train(
        PARAMETERS,
        dataset,
        num_boost_round=1000,
        valid_sets=[dataset.create_valid(*_examples(late, scales))],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    predicted = _predict(trial, late, scales)
    cost = float(np.mean([data.spec.costs.per_order for data in training])) or 1e-5
    choices = [(enter * cost, leave * enter * cost) for enter in _ENTER for leave in _LEAVE]
    enter, leave = max(choices, key=lambda c: _simulate(predicted, c[0], c[1], late).log_return)
    booster = fit(
        PARAMETERS, *_examples(training, scales), categorical, max(trial.best_iteration, 1)
    )
    return PlainModel(booster, enter, leave, scales)


def check_categories(panel: Panel, categorical: Sequence[int]) -> None:
    for column in categorical:
        values = np.concatenate([data.features[:, column] for data in panel])
        values = values[np.isfinite(values)]
        if ((values < 0) | (values != np.round(values))).any():
            raise UserError(
                f"rl_config.categorical_features names {panel.pairs[0].names[column]}, which "
                "holds other values than whole numbers from 0 up. Encode it so, or take it off "
                "the list."
            )


def _has_examples(data: PairData) -> bool:
    return bool(data.usable[:-UNREWARDED].any())


def _examples(panel: Panel, scales: Mapping[str, float]) -> tuple[NDArray, NDArray]:
    """Returns are brought to one scale, so that a wild coin does not drown a calm one."""
    features, labels = [], []
    for data in panel:
        usable = data.usable[:-UNREWARDED]
        features.append(data.features[data.width - 1 : -UNREWARDED][usable])
        labels.append(candle_returns(data.prices.opens)[usable] / scales[data.spec.pair])
    return np.concatenate(features), np.concatenate(labels)


def _predict(booster: lightgbm.Booster, panel: Panel, scales: Mapping[str, float]) -> list[NDArray]:
    found = (booster.predict(data.features[data.width - 1 :], num_threads=1) for data in panel)
    return [
        np.asarray(own) * scales.get(d.spec.pair, 1) for own, d in zip(found, panel, strict=True)
    ]


def _simulate(predicted: Sequence[NDArray], enter: float, leave: float, panel: Panel) -> Ledger:
    ledgers = [
        simulate(_table(own, enter, leave, data), data.prices, data.spec.costs)
        for own, data in zip(predicted, panel, strict=True)
    ]
    return joined(ledgers, panel.ledger_dates)


def _table(predicted: NDArray, enter: float, leave: float, data: PairData) -> Table:
    return dead_band(predicted, enter, leave, data.spec.actions) * data.usable[:, None]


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
