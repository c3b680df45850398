"""The one loop over windows, for backtests, bots and tuning."""
