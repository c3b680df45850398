"""Checks of a user's strategy, made before anything is trained."""
