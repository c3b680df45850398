"""The actor and the critic as the kernels want them, kept in step with Adam's flat array."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.kernels.optimiser import move
from freqai_ppo.kernels.tiles import Layers, laid_out, workspace
from freqai_ppo.training.dense import Adam, Dense


class Packed:
    def __init__(self, adam: Adam, actor: Dense, critic: Dense) -> None:
        self._adam, self._networks = adam, (actor, critic)
        self._lay_out()

    def current(self) -> Self:
        """With the values as they are now."""
        if self._kept is not self._networks[0].kept:
            self._lay_out()
        for values, places, sources in self._inward:
            move(self._adam.values, sources, values, places)
        return self

    def hand_over(self) -> None:
        """The gradients, which then begin again from zero."""
        for slopes, places, targets in self._outward:
            move(slopes, places, self._adam.gradient, targets)
            slopes.fill(0)

    def _lay_out(self) -> None:
        self._kept = self._networks[0].kept
        self._inward: list[tuple[NDArray, NDArray, NDArray]] = []
        self._outward: list[tuple[NDArray, NDArray, NDArray]] = []
        self.actor, self.actor_slopes = self._network(self._networks[0])
        self.critic, self.critic_slopes = self._network(self._networks[1])
        self.work = workspace(self.actor)

    def _network(self, network: Dense) -> tuple[Layers, Layers]:
        # Laying out each parameter's number, from 1, shows where it goes.
        first, *later = (1 + self._adam.places(own).T for own in network.weights)
        weights = [first[self._kept], *later]
        biases = [1 + self._adam.places(own) for own in network.biases]
        positions = len(self._networks[0].biases[-1])
        numbers, whole = laid_out(weights, biases, positions, np.uint32)
        values, flat_values = laid_out(weights, biases, positions)
        slopes, flat_slopes = laid_out(weights, biases, positions)
        flat_slopes[:] = 0
        self._inward.append((flat_values.ravel(), *_moves(whole)))
        numbers.transposed[:] = 0  # copies, which get no gradient
        self._outward.append((flat_slopes.ravel(), *_moves(whole)))
        return values, slopes


def _moves(numbers: NDArray) -> tuple[NDArray, NDArray]:
    places = np.flatnonzero(numbers).astype(np.uint32)
    return places, numbers.ravel()[places] - 1
