"""A rehearsal: the real bot on a clock that jumps, and what it takes to compare its trades."""
