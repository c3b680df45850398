"""A loopback exchange, so that freqtrade runs with no real one in reach."""
