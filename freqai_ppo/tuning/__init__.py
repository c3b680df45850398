"""Searching settings on walk-forward folds. Needs the `tune` extra."""
