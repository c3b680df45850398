"""Importance on a Ray Dataset, one stretch of rows at a time."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from pandas import DataFrame

from freqai_ppo.agent.record import Importance
from freqai_ppo.errors import UserError
from freqai_ppo.importance.engine import with_value

_LEAST_ROWS = 100


def dataset_importance(
    of_block: Callable[..., list[Importance]], dataset: Any, prices: Any, seed: int, fraction: float
) -> list[Importance]:
    """Each block is perturbed within itself, so no process ever holds more than one."""
    if not (prices is None or isinstance(prices, str)):
        raise UserError("With a Ray Dataset, prices must be the name of one of its columns.")

    def measure(block: DataFrame) -> dict[str, list[bytes]]:
        if len(block) * fraction < _LEAST_ROWS:
            return {"result": [pickle.dumps((0, []))]}
        own_seed = seed + int(np.frombuffer(pickle.dumps(block.iloc[0].tolist()), np.uint8).sum())
        return {"result": [pickle.dumps((len(block), of_block(block, prices, own_seed)))]}

    rows = dataset.map_batches(measure, batch_size=None, batch_format="pandas").take_all()
    # Blocks come back in any order, and sums of floats depend on it.
    results = map(pickle.loads, sorted(row["result"] for row in rows))
    blocks = [block for block in results if block[0]]
    if not blocks:
        raise UserError(f"The dataset's blocks have under {_LEAST_ROWS} rows each. Repartition it.")
    sizes = np.array([size for size, _ in blocks])
    return [_joined(parts, sizes) for parts in zip(*(e for _, e in blocks), strict=True)]


def _joined(parts: tuple[Importance, ...], sizes: np.ndarray) -> Importance:
    weights = sizes * [part.reliance for part in parts]
    direction = weights @ [part.direction for part in parts] / (weights.sum() or 1)
    entry = replace(parts[0], reliance=weights.sum() / sizes.sum(), direction=float(direction))
    repeats = {
        figure: np.dot(
            shares, np.broadcast_arrays(*(p.repeats.get(figure, 0) for p in parts))
        ).tolist()
        for figure, shares in (("reliance", sizes / sizes.sum()), ("value", np.ones(len(sizes))))
        if any(part.repeats for part in parts)
    }
    totals = np.sum([(part.value, part.gross) for part in parts], axis=0)
    variances = np.square([(part.error, part.gross_error) for part in parts]).sum(axis=0)
    return with_value(replace(entry, repeats=repeats), totals, variances)
