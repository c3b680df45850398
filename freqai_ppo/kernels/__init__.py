"""Loops that Numba compiles. It takes a second to load, so import them only where they run."""
