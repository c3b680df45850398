"""Positions, prices and what they earn: the action table, the ledger and the environments."""
