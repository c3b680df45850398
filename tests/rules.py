"""Agents that follow a rule, so that a test of the loop or the bot needs no training."""

import numpy as np

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.training.selection import validate
from freqai_ppo.walkforward.dictionary import window_of


def follower(inputs, sign=1, actions=3):
    """Long while the first feature is above its mean, and short while it is below."""
    first = np.zeros((inputs + actions, 2), np.float32)
    first[0] = sign, -sign
    last = np.array([[0, 1, 0], [0, 0, 1]], np.float32)
    if actions == 2:  # flat in place of short
        last = np.array([[0, 1], [1, 0]], np.float32)
    return MlpPolicy((first, last), (np.zeros(2, np.float32), np.zeros(actions, np.float32)))


def fit_follower(data_dictionary, sign=1, fits_spot=False):
    window = window_of(data_dictionary)
    inputs = data_dictionary["train_features"].shape[1] * window.config.conv_width
    policy = follower(inputs, sign, window.whole.pairs[0].spec.actions if fits_spot else 3)
    return validate(policy, window.scaling, [], window)
