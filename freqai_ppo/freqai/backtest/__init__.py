"""A backtest: loading all pairs, walking forward, and storing the run."""
