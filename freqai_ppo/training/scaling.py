"""How an agent turns the user's feature columns into its inputs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import Inputs

CLIP = 5.0  # standard deviations
PCA_VARIANCE = 0.999  # the share that FreqAI's own PCA keeps


@dataclass(frozen=True)
class Scaling:
    mean: NDArray  # (columns,)
    gain: NDArray  # (columns,), 1 / standard deviation; 0 silences a column that was constant
    components: NDArray | None = None  # (columns, inputs), with PCA

    def standardise(self, features: NDArray, width: int) -> Inputs:
        """One input for each of the user's columns, before any PCA."""
        complete = np.isfinite(features).all(axis=1)
        values = np.zeros(features.shape, np.float32)
        values[complete] = np.clip((features[complete] - self.mean) * self.gain, -CLIP, CLIP)
        return Inputs(values, complete, width)

    def inputs(self, features: NDArray, width: int) -> Inputs:
        """What the network is given."""
        inputs = self.standardise(features, width)
        if self.components is None:
            return inputs
        return Inputs(inputs.values @ self.components, inputs.complete, width)


def fit_scaling(features: NDArray, *, pca: bool) -> Scaling:
    rows = features[np.isfinite(features).all(axis=1)]
    mean = rows.mean(axis=0, dtype=np.float64)
    varies = rows.max(axis=0) > rows.min(axis=0)
    gain = np.divide(1, rows.std(axis=0, dtype=np.float64), np.zeros_like(mean), where=varies)
    scaling = Scaling(mean, gain)
    if not pca:
        return scaling
    values = scaling.standardise(rows, 1).values.astype(np.float64)
    variances, vectors = np.linalg.eigh(values.T @ values / len(values))
    variances, vectors = variances[::-1], vectors[:, ::-1]
    kept = np.searchsorted(variances.cumsum(), PCA_VARIANCE * variances.sum()) + 1
    return Scaling(mean, gain, (vectors[:, :kept] / np.sqrt(variances[:kept])).astype(np.float32))
