"""How an agent turns the user's feature columns into its inputs."""

from collections.abc import Iterator, Sequence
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
    """The means and gains that standardise features, and with PCA the projection after that."""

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
        """Return one input for each of these columns of the user's, before any PCA."""
        complete = complete_rows(features) if complete is None else complete
        values = np.empty((len(features), len(self.mean[columns])), np.float32)
        with np.errstate(invalid="ignore"):
            for rows in _chunks(features):
                values[rows] = self.standardised(features[rows, columns], columns)
        values[~complete] = 0
        return Inputs(values, complete, width)

    def standardised(self, values: NDArray, columns: NDArray | slice) -> NDArray:
        """Return the values of these columns in standard deviations from their means, clipped."""
        deviations = self.rounded(values) - self.mean[columns]
        return np.clip(deviations * self.gain[columns], -CLIP, CLIP)

    def inputs(self, features: NDArray, width: int, complete: NDArray | None = None) -> Inputs:
        """Return what the network is given. `complete` is `complete_rows`, where that is known."""
        if complete is None:
            complete = complete_rows(features)
        if self.components is None and self.precision == "float32":  # the kernels read no other
            return Deferred(features, self, complete, width)
        inputs = self.standardise(features, width, complete=complete)
        if self.components is None:
            return inputs
        return Inputs(inputs.values @ self.components, complete, width)


class Deferred(Inputs):
    """Inputs whose `values` are made only if they are read. The exact learner never does."""

    features: NDArray
    scaling: Scaling

    def __init__(self, features: NDArray, scaling: Scaling, complete: NDArray, width: int) -> None:
        # `Inputs` is frozen, so its fields cannot be assigned.
        vars(self).update(features=features, scaling=scaling, complete=complete, width=width)

    @cached_property
    def values(self) -> NDArray:  # type: ignore[override]
        """The standardised features, zero in incomplete rows."""
        return self.scaling.standardise(self.features, self.width, complete=self.complete).values

    @property
    def columns(self) -> int:
        """The number of features in one row."""
        return self.features.shape[1]

    def _at(self, rows: NDArray | int) -> NDArray:
        return self.scaling.standardised(self.features[rows], np.s_[:]).astype(np.float32)


def complete_rows(features: NDArray) -> NDArray:
    """Mark the rows whose features are all finite."""
    complete = np.empty(len(features), bool)
    for rows in _chunks(features):
        complete[rows] = np.isfinite(features[rows]).all(axis=1)
    return complete


def fit_scaling(*features: NDArray, pca: bool) -> Scaling:
    """Fit a scaling to the complete rows of all these arrays, each (rows, columns)."""
    # Measured from one of its own values, a column's sums lose nothing to its level.
    origin = next(filter(len, _complete_chunks(features)))[0].astype(np.float64)
    sums = np.zeros(len(origin))
    squares = np.zeros(len(origin))
    count = 0
    for chunk in _complete_chunks(features):
        deviations = chunk - origin
        sums += deviations.sum(axis=0)
        squares += np.einsum("rc,rc->c", deviations, deviations)
        count += len(chunk)
    spread = np.sqrt(np.maximum(squares / count - (sums / count) ** 2, 0))
    gain = np.divide(1, spread, np.zeros_like(spread), where=spread > rounding_noise(origin))
    scaling = Scaling(origin + sums / count, gain, precision=np.result_type(*features).name)
    if not pca:
        return scaling

    scaled = (scaling.standardise(chunk, 1).values for chunk in _complete_chunks(features))
    covariance = sum(chunk.T.astype(np.float64) @ chunk for chunk in scaled) / count
    return replace(scaling, components=_principal_components(np.asarray(covariance)))


def _principal_components(covariance: NDArray) -> NDArray:
    """Return the projection on the leading components, each of variance one: (columns, inputs)."""
    variances, vectors = np.linalg.eigh(covariance)
    variances = variances[::-1]
    vectors = vectors[:, ::-1]
    kept = np.searchsorted(variances.cumsum(), PCA_VARIANCE * variances.sum()) + 1
    return (vectors[:, :kept] / np.sqrt(variances[:kept])).astype(np.float32)


def _complete_chunks(arrays: Sequence[NDArray]) -> Iterator[NDArray]:
    """Yield the complete rows of all the arrays, a chunk at a time."""
    for features in arrays:
        for rows in _chunks(features):
            chunk = features[rows]
            yield chunk if np.isfinite(chunk).all() else chunk[complete_rows(chunk)]


def _chunks(features: NDArray) -> Iterator[slice]:
    """Yield slices of rows that are small enough to be held in float64."""
    size = max(_CHUNK // max(features.shape[1], 1), 1)  # a bot books rows that have no columns
    return (slice(first, first + size) for first in range(0, len(features), size))
