"""Faults of the replay exchange that only tests and benchmarks ask for."""

from freqai_ppo.replay.faults import Conduct


class Outages(Conduct):
    """An exchange that refuses some dates, lacks funding for others, or is slow only far back."""
