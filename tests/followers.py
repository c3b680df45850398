"""A model whose agents follow a rule, so that a test of `walk_forward` needs no training."""

from freqai_ppo import PPOModel
from tests.rules import fit_follower


class Follower(PPOModel):
    def fit(self, data_dictionary, dk, **kwargs):
        return fit_follower(data_dictionary)
