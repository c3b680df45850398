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
    """A forecast of the next return, and the dead band in which it is traded."""

    booster: lightgbm.Booster
    enter: float  # the forecast log return above which a trade opens
    leave: float  # and that below which it closes
    scales: Mapping[str, float]  # by pair, its volatility over their mean

    def table(self, data: PairData) -> Table:
        """Return its action table on a pair's candles."""
        return _table(_forecast(self.booster, data, self.scales), self.enter, self.leave, data)

    def simulate(self, panel: Panel) -> Ledger:
        """Return the ledger of its trades on all of a panel's pairs."""
        forecasts = [_forecast(self.booster, data, self.scales) for data in panel]
        return _simulate(forecasts, self.enter, self.leave, panel)


def fit_here(
    parameters: dict[str, Any],
    features: NDArray,
    labels: NDArray,
    categorical: list[int],
    rounds: int,
) -> lightgbm.Booster:
    """Fit LightGBM in this process."""
    dataset = lightgbm.Dataset(features, labels, categorical_feature=categorical)
    return lightgbm.train(parameters, dataset, rounds)


def fit_on_cluster(pool: RayPool, *arguments: Any) -> lightgbm.Booster:
    """Fit LightGBM data-parallel with Ray Train. The other arguments are those of `fit_here`."""
    return lightgbm.Booster(model_str=pool.drive(partial(_fit_with_ray_train, *arguments)))


def fit_baseline(
    training: Panel, categorical: Sequence[int] = (), fit: Fit = fit_here
) -> PlainModel:
    """Fit the plain model to the training rows alone.

    A first fit on their early part chooses the number of trees and the thresholds on their late
    part. `fit` then makes the final one, on all of them.
    """
    categorical = list(categorical)
    check_categories(training, categorical)
    early, late = _early_and_late(training)
    scales = _scales(training)

    dataset = lightgbm.Dataset(*_examples(early, scales), categorical_feature=categorical)
    first_fit = lightgbm.train(
        PARAMETERS,
        dataset,
        num_boost_round=1000,
        valid_sets=[dataset.create_valid(*_examples(late, scales))],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    forecasts = [_forecast(first_fit, data, scales) for data in late]
    cost = float(np.mean([data.spec.costs.per_order for data in training])) or 1e-5
    bands = [(enter * cost, leave * enter * cost) for enter in _ENTER for leave in _LEAVE]
    enter, leave = max(bands, key=lambda b: _simulate(forecasts, b[0], b[1], late).log_return)

    features, labels = _examples(training, scales)
    booster = fit(PARAMETERS, features, labels, categorical, max(first_fit.best_iteration, 1))
    return PlainModel(booster, enter, leave, scales)


def check_categories(panel: Panel, categorical: Sequence[int]) -> None:
    """Refuse a categorical column that holds anything but whole numbers from 0 up."""
    for column in categorical:
        values = np.concatenate([data.features[:, column] for data in panel])
        values = values[np.isfinite(values)]
        if ((values < 0) | (values != np.round(values))).any():
            raise UserError(
                f"rl_config.categorical_features names {panel.pairs[0].names[column]}, which "
                "holds other values than whole numbers from 0 up. Encode it so, or take it off "
                "the list."
            )


def _early_and_late(panel: Panel) -> tuple[Panel, Panel]:
    """Cut all pairs at one date, after which lies the held-out share of the dates."""
    dates = np.unique(np.concatenate([data.dates.asi8 for data in panel]))
    cut = datetime.fromtimestamp(dates[round((1 - HELD_OUT) * len(dates))], UTC)
    early = panel.each(lambda data: data.cut(0, data.before(cut)))
    late = panel.each(lambda data: data.cut(data.before(cut), len(data.dates)))
    return early.where(_has_examples), late.where(_has_examples)


def _has_examples(data: PairData) -> bool:
    return bool(data.usable[:-UNREWARDED].any())


def _scales(panel: Panel) -> dict[str, float]:
    """Return each pair's volatility over the mean of all."""
    spreads = {data.spec.pair: candle_returns(data.prices.opens).std() or 1.0 for data in panel}
    mean = np.mean(list(spreads.values()))
    return {pair: spread / mean for pair, spread in spreads.items()}


def _examples(panel: Panel, scales: Mapping[str, float]) -> tuple[NDArray, NDArray]:
    """Return the usable rows' features, and as labels the returns that followed.

    Returns are brought to one scale, so that a wild coin does not drown a calm one.
    """
    features = []
    labels = []
    for data in panel:
        usable = data.usable[:-UNREWARDED]
        features.append(data.features[data.width - 1 : -UNREWARDED][usable])
        labels.append(candle_returns(data.prices.opens)[usable] / scales[data.spec.pair])
    return np.concatenate(features), np.concatenate(labels)


def _forecast(booster: lightgbm.Booster, data: PairData, scales: Mapping[str, float]) -> NDArray:
    """Return the log return that is expected after each of a pair's candles: (candles,)."""
    scaled = booster.predict(data.features[data.width - 1 :], num_threads=1)
    return np.asarray(scaled) * scales.get(data.spec.pair, 1)


def _simulate(forecasts: Sequence[NDArray], enter: float, leave: float, panel: Panel) -> Ledger:
    ledgers = [
        simulate(_table(forecast, enter, leave, data), data.prices, data.spec.costs)
        for forecast, data in zip(forecasts, panel, strict=True)
    ]
    return joined(ledgers, panel.ledger_dates)


def _table(forecast: NDArray, enter: float, leave: float, data: PairData) -> Table:
    """Return the dead band's action table, which is flat on candles that lack a feature."""
    return dead_band(forecast, enter, leave, data.spec.actions) * data.usable[:, None]


def _fit_with_ray_train(
    parameters: dict[str, Any],
    features: NDArray,
    labels: NDArray,
    categorical: list[int],
    rounds: int,
) -> str:
    """Fit on shards of the rows, one for each Ray worker, and return the booster as text."""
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
        shard_features, shard_labels = map(np.array, ray.get(shards[rank]))
        data = lightgbm.Dataset(shard_features, shard_labels, categorical_feature=categorical)
        parallel = {"tree_learner": "data", "pre_partition": True} | get_network_params()
        booster = lightgbm.train(parameters | parallel, data, rounds)
        if rank == 0:
            returned.put(booster.model_to_string())

    try:
        with tempfile.TemporaryDirectory() as folder:
            scaling = ScalingConfig(num_workers=workers)
            run = RunConfig(storage_path=folder)
            LightGBMTrainer(train, scaling_config=scaling, run_config=run).fit()
        return returned.get(timeout=60)
    finally:
        returned.shutdown()
