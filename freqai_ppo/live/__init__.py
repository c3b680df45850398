"""A bot: predicting on each candle, retraining in the background, and keeping its track record."""
