"""The loop on plain DataFrames: `load_frames` and `walk_forward`."""
