"""Group lasso on a network's inputs, which is what stops an agent from memorising noise."""

import math

import numpy as np
from numpy.typing import NDArray

STRENGTH = 0.35  # as a share of the longest step that Adam can give one input's weights
INITIAL_SCALE = 0.3  # of SB3's initial weights, which are noise too
DROP_BELOW = 0.08  # of the strongest input's weights


class Shrinkage:
    """An input keeps its weights only while the gradient defends them.

    It works in place, on the first layers' weights for the features: each (units, features).
    """

    def __init__(self, actor: NDArray, critic: NDArray, strength: float = STRENGTH) -> None:
        self._strength = strength
        self._features = actor, critic
        self._usual = np.zeros(actor.shape[1])  # the actor's recent lengths
        for weights in self._features:
            weights *= INITIAL_SCALE

    def after_step(self, rate: float) -> None:
        for weights in self._features:
            threshold = self._strength * rate * math.sqrt(len(weights))
            weights *= 1 - threshold / np.maximum(_lengths(weights), threshold)

    def after_update(self) -> NDArray:
        """The inputs that have stayed silent."""
        self._usual += 0.3 * (_lengths(self._features[0]) - self._usual)
        return np.flatnonzero(self._usual < DROP_BELOW * self._usual.max())


def _lengths(weights: NDArray) -> NDArray:
    return np.sqrt(np.einsum("ui,ui->i", weights, weights))
