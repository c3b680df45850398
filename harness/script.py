"""Runs a file of a user's Python, so that the launcher can fork it."""

import runpy
import sys

from harness.spares import keep_spares

if __name__ == "__main__":
    keep_spares(2)
    runpy.run_path(sys.argv[1], run_name="__main__")
