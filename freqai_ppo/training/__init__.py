"""PPO on a window. The only part that imports torch and stable-baselines3."""
