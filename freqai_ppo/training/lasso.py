"""A group lasso on the first layer, which stops PPO from memorising noise.

Each feature's weights are one group. After every step of the optimiser they all shrink towards
zero, so a feature keeps its weights only while the gradient keeps pushing them the same way.
"""

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from freqai_ppo.kernels.optimiser import shrink
from freqai_ppo.training.layers import actor_layers, critic_layers
from freqai_ppo.training.plan import WARM_UP

INITIAL_SCALE = 0.3  # of SB3's initial weights, which are noise too
DROP_BELOW = 0.08  # of the strongest feature's weights
RECENT = 0.3  # the latest update's share in the length that is compared


class GroupLasso:
    """Shrink the features' weights in the first layers of a policy's actor and critic, in place.

    The last `states` inputs tell the position, and are left alone.
    """

    def __init__(self, policy: BasePolicy, states: int) -> None:
        self._actor = actor_layers(policy)[0].weight.detach().numpy()  # (units, inputs)
        self._critic = critic_layers(policy)[0].weight.detach().numpy()
        self._features = self._actor.shape[1] - states
        self._recent_lengths = np.zeros(self._features)  # of the actor's weights, by feature
        self.dropped = np.zeros(self._features, bool)  # for good
        self._actor[:, : self._features] *= INITIAL_SCALE
        self._critic[:, : self._features] *= INITIAL_SCALE

    def after_step(self, step: float, relief: float = 0.0) -> None:
        """Shrink each feature's weights towards zero: the group lasso's proximal step.

        `step` is the learning rate times the lasso's strength. `relief` is the share of the penalty
        that the strongest feature is spared.
        """
        shrink(self._actor, self._critic, self._features, float(step), float(relief))

    def after_update(self, progress: float) -> bool:
        """Drop the features whose weights have stayed small, and return whether there were any.

        `progress` is the share of the run that is done. Nothing is dropped during the warm-up.
        """
        weights = self._actor[:, : self._features]
        lengths = np.sqrt(np.einsum("ui,ui->i", weights, weights))
        self._recent_lengths += RECENT * (lengths - self._recent_lengths)
        silent = self._recent_lengths < DROP_BELOW * self._recent_lengths.max()
        if progress < WARM_UP or self.dropped[silent].all():
            return False
        self.dropped |= silent
        self.zero_dropped()
        return True

    def zero_dropped(self) -> None:
        """Set the weights of the dropped features to zero."""
        columns = np.flatnonzero(self.dropped)
        self._actor[:, columns] = 0
        self._critic[:, columns] = 0
