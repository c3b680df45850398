"""Controls: the user's own walk-forward again, on candles whose truth is known."""
