"""Importance on a Ray Dataset, one block of rows at a time."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.record import Importance
from freqai_ppo.data.reader import label_of, read_frame
from freqai_ppo.errors import UserError, logger
from freqai_ppo.importance.engine import with_value

_LEAST_ROWS = 100


class _Block(NamedTuple):
    """What was measured on one block."""

    rows: int
    span: tuple[Any, Any] | None  # its first date and its last, if it has dates
    entries: list[Importance]  # none for a block that is too short


def dataset_importance(
    of_block: Callable[..., list[Importance]], dataset: Any, prices: Any, seed: int, fraction: float
) -> list[Importance]:
    """Measure each block within itself, so that no process holds more than one, and add them up."""
    if not (prices is None or isinstance(prices, str)):
        raise UserError("With a Ray Dataset, prices must be the name of one of its columns.")

    def measure(frame: DataFrame) -> dict[str, list[bytes]]:
        result: _Block | UserError
        try:
            entries = []
            if len(frame) * fraction >= _LEAST_ROWS:
                # A block does not know its number, so its first row gives it a seed of its own.
                first_row = np.frombuffer(pickle.dumps(frame.iloc[0].tolist()), np.uint8)
                entries = of_block(frame, prices, seed + int(first_row.sum()))
            result = _Block(len(frame), _span(frame), entries)
        except UserError as error:  # Ray would bury it in a traceback of its own
            result = error
        return {"result": [pickle.dumps(result)]}

    blocks = _measured(dataset, measure)
    if _overlap(blocks):
        blocks = _measured(dataset.sort(label_of("date", dataset.columns())), measure)
    if _overlap(blocks):
        raise UserError("The dataset's dates do not sort in order of time. Make them timestamps.")

    short_rows = sum(block.rows for block in blocks if not block.entries)
    blocks = [block for block in blocks if block.entries]
    if not blocks:
        raise UserError(f"The dataset's blocks have under {_LEAST_ROWS} rows each. Repartition it.")
    if short_rows:
        logger.warning(
            "%d rows are left out, since their blocks are too short. Repartition the dataset.",
            short_rows,
        )
    sizes = np.array([block.rows for block in blocks])
    by_feature = zip(*(block.entries for block in blocks), strict=True)
    return [_joined(parts, sizes) for parts in by_feature]


def _measured(dataset: Any, measure: Callable[[DataFrame], dict]) -> list[_Block]:
    """Measure every block on Ray, and raise the first error that is the user's."""
    rows = dataset.map_batches(measure, batch_size=None, batch_format="pandas").take_all()
    # Blocks come back in any order, and sums of floats depend on it.
    results = [pickle.loads(result) for result in sorted(row["result"] for row in rows)]
    for result in results:
        if isinstance(result, UserError):
            raise result
    return results


def _span(frame: DataFrame) -> tuple[Any, Any] | None:
    """Return the block's first date and its last, or None if it has no dates."""
    dated = [rows.dates for rows in read_frame(frame) if rows.dates is not None and len(rows.dates)]
    if not dated:
        return None
    return min(dates[0] for dates in dated), max(dates[-1] for dates in dated)


def _overlap(blocks: list[_Block]) -> bool:
    """Tell whether some blocks overlap in time, as those of shuffled rows do."""
    spans = sorted(block.span for block in blocks if block.span)
    return any(later[0] < earlier[1] for earlier, later in pairwise(spans))


def _joined(parts: tuple[Importance, ...], sizes: NDArray) -> Importance:
    """Join one feature's entries from blocks of these sizes: values add up, and shares average."""
    changed_rows = sizes * [part.reliance for part in parts]
    direction = changed_rows @ [part.direction for part in parts] / (changed_rows.sum() or 1)
    repeats = {}
    if any(part.repeats for part in parts):
        repeats["reliance"] = _weighted_repeats(parts, "reliance", sizes / sizes.sum())
        repeats["value"] = _weighted_repeats(parts, "value", np.ones(len(sizes)))
    entry = replace(
        parts[0],
        reliance=changed_rows.sum() / sizes.sum(),
        direction=float(direction),
        repeats=repeats,
    )
    totals = np.sum([(part.value, part.gross) for part in parts], axis=0)
    variances = np.square([(part.error, part.gross_error) for part in parts]).sum(axis=0)
    return with_value(entry, totals, variances)


def _weighted_repeats(parts: tuple[Importance, ...], figure: str, weights: NDArray) -> list[float]:
    """Return each repeat's weighted sum over the blocks. A block without repeats counts as zero."""
    by_block = np.broadcast_arrays(*(part.repeats.get(figure, 0) for part in parts))
    return np.dot(weights, by_block).tolist()
