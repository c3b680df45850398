"""LightGBM, as a voter and as the baseline: it forecasts the next days' return, in volatilities."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.trees import SPLITS, Trees
from freqai_ppo.agent.vote import majority
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import Ledger, joined, simulate
from freqai_ppo.market.risk import recent_volatility
from freqai_ppo.market.table import Table
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.ray_pool import RayPool

if TYPE_CHECKING:  # its library needs OpenMP, which a user who trains no trees may lack
    from lightgbm import Booster

PARAMETERS = {
    "objective": "l2",
    "learning_rate": 0.03,
    "num_leaves": SPLITS + 1,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "max_cat_to_onehot": 2**20,  # so a split on categories asks for one of them, as `Trees` can
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}
ROUNDS = 100
LEAF_SHARE = 0.02  # of the rows, at least
USUAL_SIDE = 0.75  # that a forecast of the mean size votes
RAY_WORKERS = 2
_HORIZON_DAYS = 3
_SPANS = 300  # of its horizon that should fit into the rows, for it to tell a signal from luck
_SHORT_HORIZON = 18  # candles, below which it shrinks only to fit in this often:
_LEAST_SPANS = 50
_MOST_LABEL = 3.0  # volatilities
_MOST_ROWS = 200_000  # labels overlap, so more would tell it little

# From parameters, features, labels, categorical columns and rounds
Fit = Callable[[dict[str, Any], NDArray, NDArray, list[int], int], "Booster"]


@dataclass(frozen=True)
class Boosted:
    """A trained booster, and the size of its forecasts."""

    booster: "Booster"
    full_side: float  # the forecast that votes 1

    @cached_property
    def trees(self) -> Trees:
        """The booster as arrays, whose forecast is a side before that is bounded."""
        roots = [tree["tree_structure"] for tree in self.booster.dump_model()["tree_info"]]
        roots = [root for root in roots if "split_index" in root]  # a lone leaf holds 0
        bounds = np.zeros((2, len(roots), SPLITS))
        columns = np.zeros((len(roots), SPLITS), np.int64)
        leaves = np.zeros((len(roots), 2**SPLITS))
        for number, root in enumerate(roots):
            columns[number] = root["split_feature"]  # for the splits that a small tree lacks
            _read_node(root, columns[number], bounds[:, number], leaves[number])
        return Trees(columns, bounds[0], bounds[1], leaves / self.full_side)

    def table(self, data: PairData) -> Table:
        """Return the action table that it trades alone on a pair's candles."""
        sides = self.trees.forecast(data.features[data.width - 1 :].T)
        return majority(sides, data.usable, data.spec.actions)

    def simulate(self, panel: Panel) -> Ledger:
        """Return the ledger of its trades on all of a panel's pairs."""
        ledgers = [simulate(self.table(data), data.prices, data.spec.costs) for data in panel]
        return joined(ledgers, panel.ledger_dates)


def boosted(panel: Panel, *, categorical: Sequence[int], seed: int, pool: Pool) -> Boosted:
    """Train LightGBM on a panel's rows: in a worker, or on a cluster with Ray Train."""
    if isinstance(pool, RayPool):
        return fit_booster(panel, categorical, seed, partial(fit_on_cluster, pool))
    return pool.call(partial(fit_booster, panel, categorical, seed))


def fit_here(
    parameters: dict[str, Any],
    features: NDArray,
    labels: NDArray,
    categorical: list[int],
    rounds: int,
) -> "Booster":
    """Fit LightGBM in this process."""
    import lightgbm

    dataset = lightgbm.Dataset(features, labels, categorical_feature=categorical)
    return lightgbm.train(parameters, dataset, rounds)


def fit_on_cluster(pool: RayPool, *arguments: Any) -> "Booster":
    """Fit LightGBM data-parallel with Ray Train. The other arguments are those of `fit_here`."""
    import lightgbm

    return lightgbm.Booster(model_str=pool.drive(partial(_fit_with_ray_train, *arguments)))


def fit_booster(
    panel: Panel, categorical: Sequence[int] = (), seed: int = 0, fit: Fit = fit_here
) -> Boosted:
    """Fit LightGBM to a panel's rows. No label reaches past them."""
    check_categories(panel, categorical)
    features, labels = _examples(panel, np.random.default_rng(seed))
    least_leaf = max(round(LEAF_SHARE * len(labels)), 1)
    parameters = PARAMETERS | {"min_data_in_leaf": least_leaf, "seed": seed}
    booster = fit(parameters, features, labels, list(categorical), ROUNDS)
    sample = features[:: 1 + len(features) // 20_000]
    usual = np.abs(np.asarray(booster.predict(sample, num_threads=1))).mean()
    return Boosted(booster, float(usual or 1) / USUAL_SIDE)


def horizon_of(panel: Panel) -> int:
    """Return how many candles ahead LightGBM forecasts on these rows."""
    rows = max(int(data.usable.sum()) for data in panel)
    longest = min(_HORIZON_DAYS * DAY // panel.pairs[0].spec.candle_seconds, rows // _SPANS)
    shortest = min(_SHORT_HORIZON, rows // _LEAST_SPANS)
    return max(longest, shortest, 1)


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


def _examples(panel: Panel, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Return the usable rows' features, and as labels the returns that followed, less their mean.

    With the mean, it would learn the way that the market happened to go.
    """
    horizon = horizon_of(panel)
    share = _MOST_ROWS / sum(int(data.usable.sum()) for data in panel)
    features = []
    labels = []
    for data in panel:
        rows = np.flatnonzero(data.usable[: -horizon - 1])
        rows = rows[rng.random(len(rows)) < share]
        features.append(data.features[rows + data.width - 1])
        labels.append(_coming_returns(data, rows, horizon))
    joined_labels = np.concatenate(labels)
    return np.concatenate(features), joined_labels - joined_labels.mean()


def _coming_returns(data: PairData, rows: NDArray, horizon: int) -> NDArray:
    """Return the log return from each row's fill over the horizon, in recent volatilities."""
    opens = data.prices.opens
    returns = np.log(opens[rows + 1 + horizon] / opens[rows + 1])
    yearly = recent_volatility(data.dates.asi8, opens)[rows]
    usual = yearly * np.sqrt(horizon / data.candles_a_year)
    scaled = np.divide(returns, usual, np.zeros(len(rows)), where=usual > 0)
    return scaled.clip(-_MOST_LABEL, _MOST_LABEL)


def _read_node(
    node: dict[str, Any],
    columns: NDArray,
    bounds: NDArray,
    leaves: NDArray,
    reaching: NDArray | None = None,
) -> None:
    """Fill one tree's rows of `Trees` from a node of LightGBM's dump, and from those below it.

    `reaching` are the numbers whose bits lead to this node.
    """
    if reaching is None:
        reaching = np.arange(len(leaves))
    if "split_index" not in node:
        leaves[reaching] = node["leaf_value"]
        return
    split = node["split_index"]
    threshold = float(node["threshold"])
    columns[split] = node["split_feature"]
    if node["decision_type"] == "==":
        bounds[:, split] = threshold - 0.5, threshold + 0.5
    else:
        bounds[:, split] = np.finfo(float).min, threshold
    goes_left = (reaching >> split) % 2 == 1
    _read_node(node["left_child"], columns, bounds, leaves, reaching[goes_left])
    _read_node(node["right_child"], columns, bounds, leaves, reaching[~goes_left])


def _fit_with_ray_train(
    parameters: dict[str, Any],
    features: NDArray,
    labels: NDArray,
    categorical: list[int],
    rounds: int,
) -> str:
    """Fit on shards of the rows, one for each Ray worker, and return the booster as text."""
    import lightgbm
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
