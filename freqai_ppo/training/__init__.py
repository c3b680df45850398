"""PPO on a window."""
