"""Why a policy chose an action: integrated gradients, from each feature's mean in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.data.scaling import Scaling

TOP = 3  # features that are named
_LEAST_SHARE = 0.05  # of the push, for a feature to be named
_PATH = (np.arange(16, dtype=np.float32) + 0.5) / 16  # from the means to the readings
_CHUNK = 4096  # candles


class Reason(NamedTuple):
    """A feature that pushed towards a decision."""

    feature: str
    reading: float  # in the feature's own unit
    share: float  # of all that pushed towards the action
    high: bool  # whether the reading is above its mean in training


@dataclass(frozen=True)
class Reasons:
    """The reasons for several decisions, strongest first."""

    names: Sequence[str]
    times: NDArray  # (decisions,), of the candle that each was made on
    held: NDArray  # (decisions,), the position before it
    columns: NDArray  # (decisions, TOP), into `names`; -1 where fewer pushed that way
    readings: NDArray  # (decisions, TOP)
    shares: NDArray  # (decisions, TOP)
    highs: NDArray  # (decisions, TOP)

    @classmethod
    def listing(cls, decisions: Sequence[tuple[int, int, Sequence[Reason]]]) -> "Reasons":
        """Collect decisions, each given as its time, the position held and its reasons."""
        names = sorted({reason.feature for _, _, reasons in decisions for reason in reasons})
        shape = (len(decisions), TOP)
        columns = np.full(shape, -1)
        readings = np.full(shape, -1.0)
        shares = np.full(shape, -1.0)
        highs = np.zeros(shape, bool)
        for row, (_, _, reasons) in enumerate(decisions):
            for rank, reason in enumerate(reasons):
                columns[row, rank] = names.index(reason.feature)
                readings[row, rank] = reason.reading
                shares[row, rank] = reason.share
                highs[row, rank] = reason.high
        times = np.array([time for time, _, _ in decisions])
        held = np.array([position for _, position, _ in decisions])
        return cls(names, times, held, columns, readings, shares, highs)

    def of(self, decision: int) -> list[Reason]:
        """Return one decision's reasons."""
        return [
            Reason(
                feature=self.names[column],
                reading=self.readings[decision, rank].item(),
                share=self.shares[decision, rank].item(),
                high=self.highs[decision, rank].item(),
            )
            for rank, column in enumerate(self.columns[decision])
            if column >= 0
        ]


class Explainer:
    """Finds the reasons for a policy's actions. It names only columns that have any weight."""

    def __init__(self, policy: MlpPolicy, scaling: Scaling, width: int) -> None:
        if scaling.components is not None:
            policy = policy.behind(scaling.components, width)
        active = policy.active(width)
        # A policy with no weight at all keeps one column, which pushes nowhere.
        self._active = active if len(active) else np.zeros(1, int)
        self._policy = policy.only(self._active, width)
        self._scaling = scaling
        self._width = width

    def strongest(
        self, features: NDArray, rows: NDArray, held: NDArray, actions: NDArray
    ) -> tuple[NDArray, ...]:
        """Return `columns`, `readings`, `shares` and `highs` of `Reasons`, for these decisions.

        Each is an entry of `rows`, `held` and `actions`. `features` is led by the rows that the
        first candle looks back on.
        """
        pushes = self.pushes(features, rows, held, actions).clip(min=0)
        pushes = np.pad(pushes, ((0, 0), (0, TOP)))  # there may be fewer columns than that
        order = np.argsort(-pushes, axis=1, kind="stable")[:, :TOP]
        totals = np.maximum(pushes.sum(axis=1, keepdims=True), 1e-30)
        shares = np.take_along_axis(pushes, order, 1) / totals
        named = shares >= _LEAST_SHARE
        columns = np.where(named, np.pad(self._active, (0, TOP))[order], -1).astype(np.int32)
        readings = features[rows[:, None] + self._width - 1, columns]
        is_high = named & (readings > self._scaling.mean[columns])
        return columns, np.where(named, readings, np.nan), np.where(named, shares, np.nan), is_high

    def pushes(self, features: NDArray, rows: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        """Return what each column adds to the action's lead: (rows, columns with weight)."""
        inputs = self._scaling.standardise(features, self._width, self._active)
        pushes = np.zeros((len(rows), len(self._active)), np.float32)
        for first in range(0, len(rows), _CHUNK):
            part = slice(first, first + _CHUNK)
            stacked = np.where(inputs.usable[rows[part], None], inputs.stacked[rows[part]], 0)
            by_input = stacked * self._mean_gradients(stacked, held[part], actions[part])
            pushes[part] = by_input.reshape(len(stacked), self._width, -1).sum(axis=1)
        return pushes

    def _mean_gradients(self, stacked: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        """Return the lead's gradient by the inputs, averaged along the path: (rows, inputs)."""
        policy = self._policy
        feature_weights, position_weights = np.split(policy.weights[0], [stacked.shape[1]])
        positions = policy.observations(stacked[:, :0], held)
        # The first layer at the features' means, and what the readings add to it: (units, rows)
        at_means = position_weights.T @ positions.T + policy.biases[0][:, None]
        added = feature_weights.T @ stacked.T
        outputs = policy.layers(at_means + added)[-1]
        lead = policy.lead(outputs.T, held, actions).T

        total = np.zeros_like(added)
        for share in _PATH:
            *hidden, _ = policy.layers(at_means + share * added)
            gradient = lead
            for weights, layer in zip(policy.weights[:0:-1], hidden[::-1], strict=True):
                relu_slope = layer > 0
                gradient = (weights @ gradient) * relu_slope
            total += gradient
        return (feature_weights @ total).T / len(_PATH)
