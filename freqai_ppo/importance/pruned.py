"""One pair's rows, as a policy that is cut down to the columns it has any weight for sees them."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.data.scaling import complete_rows


class PrunedPolicy:
    """The first `past` rows of `features` only lend their values to the perturbations."""

    def __init__(
        self,
        agent: Agent,
        policy: MlpPolicy,
        features: NDArray,
        complete: NDArray | None = None,
        past: int = 0,
    ) -> None:
        width, self.scaling, self._features = agent.conv_width, agent.scaling, features
        if agent.scaling.components is not None:
            policy = policy.behind(agent.scaling.components, width)
        active = policy.active(width)
        active = active[agent.scaling.gain[active] > 0]
        self.own = {column: index for index, column in enumerate(active.tolist())}
        self.policy = policy.only(active, width)
        self.complete = complete_rows(features) if complete is None else complete
        self.inputs = self.scaling.standardise(features[past:], width, active, self.complete[past:])
        self.earlier = int(self.complete[:past].sum())

    @property
    def means(self) -> NDArray:
        """Of the active columns, on the earlier rows if there are any. NaN without rows."""
        rows = self.raw[: self.earlier or None]
        return rows.mean(axis=0, dtype=float) if len(rows) else np.full(len(self.own), np.nan)

    @cached_property
    def raw(self) -> NDArray:  # (complete rows, active columns), unscaled
        return np.asfortranarray(self._features.take([*self.own], axis=1)[self.complete])
