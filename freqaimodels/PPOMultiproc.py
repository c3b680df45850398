from freqai_ppo import PPOModel


class PPOMultiproc(PPOModel):
    """What `--freqaimodel PPOMultiproc` loads. Its settings are in `freqai.rl_config`."""
