"""The lengths of candles."""

YEAR = 365 * 86400  # seconds
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "M": 2592000}


def seconds_of(timeframe: str) -> int:
    return int(timeframe[:-1]) * _UNITS[timeframe[-1]]
