"""Judging positions: scores, the verdict, and the track record out of sample."""
