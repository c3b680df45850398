"""How long a bot waits before it tries failed background work again."""

FIRST_PAUSE = 60  # seconds
LONGEST_PAUSE = 3600


def pause_after(failures: int) -> int:
    """Return the seconds to wait after this many failures in a row. Each doubles the pause."""
    return min(FIRST_PAUSE * 2 ** min(failures - 1, 10), LONGEST_PAUSE)
