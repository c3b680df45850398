"""How an agent turns the user's feature columns into its inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.data.precision import rounding_noise
from freqai_ppo.market.candles import Inputs

CLIP = 5.0  # standard deviations
PCA_VARIANCE = 0.999  # the share that FreqAI's own PCA keeps
_CHUNK = 2**18  # values that are held in float64 at once


@dataclass(frozen=True)
class Scaling:
    mean: NDArray  # (columns,)
    gain: NDArray  # (columns,), 1 / standard deviation; 0 silences a column that was constant
    components: NDArray | None = None  # (columns, inputs), with PCA
    precision: str = "float32"  # of the features that it was fitted to; "float64" for large offsets

    def rounded(self, values: NDArray) -> NDArray:
        """Return the values at the precision that the agent learnt from."""
        return values.astype(self.precision, copy=False)

    def standardise(
        self,
        features: NDArray,
        width: int,
        columns: NDArray | slice = np.s_[:],
        complete: NDArray | None = None,
    ) -> Inputs:
        """One input for each of these columns of the user's, before any PCA."""
        complete = complete_rows(features) if complete is None else complete
        values = np.empty((len(features), len(self.mean[columns])), np.float32)
        with np.errstate(invalid="ignore"):
            for rows in _chunks(features):
                values[rows] = self.standardised(features[rows, columns], columns)
        values[~complete] = 0
        return Inputs(values, complete, width)

    def standardised(self, values: NDArray, columns: NDArray | slice) -> NDArray:
        deviations = self.rounded(values) - self.mean[columns]
        return np.clip(deviations * self.gain[columns], -CLIP, CLIP)

    def inputs(self, features: NDArray, width: int, complete: NDArray | None = None) -> Inputs:
        """What the network is given. `complete` is `complete_rows`, where that is known."""
        if self.components is None and self.precision != "float32":  # the kernels read float32
            return self.standardise(features, width, complete=complete)
        if self.components is None:
            complete = complete_rows(features) if complete is None else complete
            return Deferred(features, self, complete, width)
        inputs = self.standardise(features, width)
        return Inputs(inputs.values @ self.components, inputs.complete, width)


class Deferred(Inputs):
    """Inputs whose `values` are made only if they are read. The exact learner never does."""

    features: NDArray
    scaling: Scaling

    def __init__(self, features: NDArray, scaling: Scaling, complete: NDArray, width: int) -> None:
        vars(self).update(features=features, scaling=scaling, complete=complete, width=width)

    @cached_property
    def values(self) -> NDArray:  # type: ignore[override]
        return self.scaling.standardise(self.features, self.width, complete=self.complete).values

    @property
    def columns(self) -> int:
        return self.features.shape[1]

    def _at(self, rows: NDArray | int) -> NDArray:
        return self.scaling.standardised(self.features[rows], np.s_[:]).astype(np.float32)


def complete_rows(features: NDArray) -> NDArray:
    complete = np.empty(len(features), bool)
    for rows in _chunks(features):
        complete[rows] = np.isfinite(features[rows]).all(axis=1)
    return complete


def fit_scaling(*features: NDArray, pca: bool) -> Scaling:
    """To the complete rows of all these arrays."""

    def parts() -> Iterator[NDArray]:
        for part in (own[rows] for own in features for rows in _chunks(own)):
            yield part if np.isfinite(part).all() else part[complete_rows(part)]

    # Measured from one of its own values, a column's sums lose nothing to its level.
    origin = next(filter(len, parts()))[0].astype(np.float64)
    (sums, squares), count = np.zeros((2, len(origin))), 0
    for part in (part - origin for part in parts()):
        sums += part.sum(axis=0)
        squares += np.einsum("rc,rc->c", part, part)
        count += len(part)
    spread = np.sqrt(np.maximum(squares / count - (sums / count) ** 2, 0))
    gain = np.divide(1, spread, np.zeros_like(spread), where=spread > rounding_noise(origin))
    scaling = Scaling(origin + sums / count, gain, precision=np.result_type(*features).name)
    if not pca:
        return scaling
    scaled = (scaling.standardise(part, 1).values for part in parts())
    covariance = sum(part.T.astype(np.float64) @ part for part in scaled) / count
    variances, vectors = np.linalg.eigh(covariance)
    variances, vectors = variances[::-1], vectors[:, ::-1]
    kept = np.searchsorted(variances.cumsum(), PCA_VARIANCE * variances.sum()) + 1
    components = vectors[:, :kept] / np.sqrt(variances[:kept])
    return replace(scaling, components=components.astype(np.float32))


def _chunks(features: NDArray) -> Iterator[slice]:
    size = max(_CHUNK // max(features.shape[1], 1), 1)  # a bot books rows that have no columns
    return (slice(first, first + size) for first in range(0, len(features), size))
