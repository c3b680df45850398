"""The baseline's final fit, data-parallel with Ray Train."""

import tempfile
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from freqai_ppo.workers.ray_pool import RayPool

WORKERS = 2


def fit_on_cluster(
    pool: RayPool,
    parameters: dict[str, Any],
    features: NDArray,
    labels: NDArray,
    categorical: list[int],
    rounds: int,
) -> lightgbm.Booster:
    text = pool.drive(partial(_fit, parameters, features, labels, categorical, rounds))
    return lightgbm.Booster(model_str=text)


def _fit(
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

    workers = min(WORKERS, int(ray.cluster_resources()["CPU"]))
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
