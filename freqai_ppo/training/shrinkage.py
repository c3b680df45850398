"""Group lasso on a network's inputs, which is what stops an agent from memorising noise."""

import math

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.training.dense import Adam, Dense

STRENGTH = 0.35  # as a share of the longest step that Adam can give one input's weights
INITIAL_SCALE = 0.3  # of SB3's initial weights, which are noise too
DROP_BELOW = 0.08  # of the strongest input's weights


class Shrinkage:
    """An input keeps its weights only while the gradient defends them. The position is exempt."""

    def __init__(self, actor: Dense, critic: Dense, adam: Adam) -> None:
        self._networks, self._adam = (actor, critic), adam
        self._actions = len(actor.biases[-1])
        self._features = [net.weights[0][:, : -self._actions] for net in self._networks]
        self._usual = np.zeros(self._features[0].shape[1])  # the actor's recent lengths
        for weights in self._features:
            weights *= INITIAL_SCALE

    def after_step(self, rate: float) -> None:
        for weights in self._features:
            threshold = STRENGTH * rate * math.sqrt(len(weights))
            weights *= 1 - threshold / np.maximum(_lengths(weights), threshold)

    def after_update(self, *, may_drop: bool) -> None:
        """Inputs that stay silent are dropped for good, which also saves their arithmetic."""
        self._usual += 0.3 * (_lengths(self._features[0]) - self._usual)
        if not may_drop:
            return
        silent = np.flatnonzero(self._usual < DROP_BELOW * self._usual.max())
        kept = np.setdiff1d(self._networks[0].kept, silent)
        if len(kept) < len(self._networks[0].kept):
            for network in self._networks:
                network.keep(kept)
            self._adam.forget_zeros()


def _lengths(weights: NDArray) -> NDArray:
    return np.sqrt(np.einsum("ui,ui->i", weights, weights))
