"""Why a policy chose an action: integrated gradients, from each feature's mean in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.data.scaling import Scaling

TOP = 3  # features that are named
_LEAST_SHARE = 0.05
_PATH = (np.arange(16, dtype=np.float32) + 0.5) / 16  # from the means to the readings
_CHUNK = 4096  # candles


class Reason(NamedTuple):
    feature: str
    reading: float  # in the feature's own unit
    share: float  # of all that pushed towards the action
    high: bool  # whether the reading is above its mean in training


@dataclass(frozen=True)
class Reasons:
    """Of several decisions, strongest first."""

    names: Sequence[str]
    times: NDArray  # (decisions,), of the candle that each was made on
    held: NDArray  # (decisions,), the position before it
    columns: NDArray  # (decisions, TOP), into `names`; -1 where fewer pushed that way
    readings: NDArray  # (decisions, TOP)
    shares: NDArray  # (decisions, TOP)
    highs: NDArray  # (decisions, TOP)

    @classmethod
    def listing(cls, decisions: Sequence[tuple[int, int, Sequence[Reason]]]) -> "Reasons":
        """From each one's time, position and reasons."""
        names = sorted({reason.feature for *_, own in decisions for reason in own})
        cells = np.full((4, len(decisions), TOP), -1.0)
        for row, (*_, own) in enumerate(decisions):
            for rank, (feature, *figures) in enumerate(own):
                cells[:, row, rank] = names.index(feature), *figures
        times, held = np.reshape([each[:2] for each in decisions], (-1, 2)).T
        return cls(names, times, held, cells[0].astype(int), cells[1], cells[2], cells[3] > 0)

    def of(self, decision: int) -> list[Reason]:
        arrays = self.columns, self.readings, self.shares, self.highs
        cells = (each[decision].tolist() for each in arrays)
        return [Reason(self.names[c], *rest) for c, *rest in zip(*cells, strict=True) if c >= 0]


class Explainer:
    """It keeps only the columns that have any weight, so no other can be named."""

    def __init__(self, policy: MlpPolicy, scaling: Scaling, width: int) -> None:
        if scaling.components is not None:
            policy = policy.behind(scaling.components, width)
        active = policy.active(width)
        # A policy with no weight at all keeps one column, which pushes nowhere.
        self._active = active if len(active) else np.zeros(1, int)
        self._policy, self._scaling, self._width = policy.only(self._active, width), scaling, width

    def strongest(
        self, features: NDArray, rows: NDArray, held: NDArray, actions: NDArray
    ) -> tuple[NDArray, ...]:
        """The last four arrays of `Reasons`. `features` has the rows before the first, too."""
        pushes = self.pushes(features, rows, held, actions).clip(min=0)
        pushes = np.pad(pushes, ((0, 0), (0, TOP)))
        order = np.argsort(-pushes, axis=1, kind="stable")[:, :TOP]
        totals = np.maximum(pushes.sum(axis=1, keepdims=True), 1e-30)
        shares = np.take_along_axis(pushes, order, 1) / totals
        named = shares >= _LEAST_SHARE
        columns = np.where(named, np.pad(self._active, (0, TOP))[order], -1).astype(np.int32)
        readings = features[rows[:, None] + self._width - 1, columns]
        figures = (np.where(named, each, np.nan) for each in (readings, shares))
        return columns, *figures, named & (readings > self._scaling.mean[columns])

    def pushes(self, features: NDArray, rows: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        """(rows, columns with weight): what each adds to the action's lead over its rival."""
        inputs = self._scaling.standardise(features, self._width, self._active)
        pushes = np.zeros((len(rows), len(self._active)), np.float32)
        for part in (np.s_[first : first + _CHUNK] for first in range(0, len(rows), _CHUNK)):
            stacked = inputs.stacked[rows[part]] * inputs.usable[rows[part], None]
            slopes = self._slopes(stacked, held[part], actions[part])
            pushes[part] = (slopes * stacked).reshape(len(stacked), self._width, -1).sum(axis=1)
        return pushes

    def _slopes(self, stacked: NDArray, held: NDArray, actions: NDArray) -> NDArray:
        """The mean gradient of that lead, along the way from the means."""
        policy, size = self._policy, stacked.shape[1]
        (first, *later), (bias, *biases) = policy.weights, policy.biases
        moved = stacked @ first[:size]
        usual = policy.observations(stacked[:, :0], held) @ first[size:] + bias

        def forward(layer: NDArray) -> tuple[NDArray, list[NDArray]]:
            firing = []
            for weights, own in zip(later, biases, strict=True):
                firing.append(layer > 0)
                layer = (layer * firing[-1]) @ weights + own
            return layer, firing

        lead, total = policy.lead(forward(usual + moved)[0], held, actions), np.zeros_like(moved)
        for share in _PATH:
            slope = lead
            for weights, firing in zip(
                later[::-1], forward(usual + share * moved)[1][::-1], strict=True
            ):
                slope = slope @ weights.T * firing
            total += slope
        return total @ first[:size].T / len(_PATH)
