"""The seam with FreqAI: the only part that imports freqtrade."""
