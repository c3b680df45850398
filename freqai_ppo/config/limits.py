"""Maxima that code outside the settings checks too. A key's own is in its type, in `keys.py`."""

MOST_WINDOWS = 100_000  # of a pair, in one backtest
MOST_REPEATS = 1000  # of a perturbation, for importance
MOST_ENTRY_BYTES = 250e6  # of one entry of an agent's file, unpacked
MOST_EXPORT_BYTES = 500e6  # of all its entries
