"""The real freqtrade commands, offline, for the tests and the benchmarks."""
