"""What the `freqai-ppo` commands need of freqtrade: the doctor, `switch`, and offline loading."""
