"""The model file that freqtrade loads."""

from freqai_ppo import PPOModel


class PPOMultiproc(PPOModel):
    """The PPO agent, for `--freqaimodel PPOMultiproc`. Its settings are in `freqai.rl_config`.

    Below is all that a model can override: remove the `# ` from what you need. FreqAI's other
    methods, such as `train` and `predict`, are never called, so overriding one stops the run.
    docs/extending.md has the details.
    """

    # from stable_baselines3.common.callbacks import CheckpointCallback
    #
    # # The reward, for hundreds of episodes at once. Or nest a MyRLEnv(freqai_ppo.MarketEnv).
    # reward_columns = []  # of the strategy's frame, for step.columns
    #
    # @staticmethod
    # def reward(step):
    #     return step.log_return - 0.00005 * abs(step.position)
    #
    # # SB3 callbacks. Each PPO run gets its own copies, in its worker process.
    # callbacks = [CheckpointCallback(save_freq=1000, save_path="user_data/checkpoints")]
    #
    # # Called after each window, once its agent is stored.
    # hooks = [lambda training: print("Verdict:", training.record.validation.verdict)]
    #
    # # Called for each window that trains. The agent that it returns is stored and traded.
    # def fit(self, data_dictionary, dk, **kwargs):
    #     print(dk.pair, "trains on", data_dictionary["train_features"].shape)
    #     return super().fit(data_dictionary, dk, **kwargs)
