"""The stored record of a training, and its tables for the log."""
