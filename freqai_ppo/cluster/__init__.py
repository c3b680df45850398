"""Training on a Ray cluster. Needs the `ray` extra."""
