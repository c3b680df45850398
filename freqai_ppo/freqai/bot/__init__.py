"""The path of `freqtrade trade`: predicting on each candle, and retraining in the background."""
