"""Positions, prices and what they earn. Imports nothing else of ours."""
