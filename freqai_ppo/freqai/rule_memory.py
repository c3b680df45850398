"""A bot's memory of its rule's signals, since a trade can be older than freqtrade's candles."""

from pandas import DataFrame, Timestamp, concat

from freqai_ppo.freqai.slots import SIGNAL_COLUMNS

REMEMBERED = 10_000  # candles
RULE_SIGNALS = {name: f"rule_{name}" for name in SIGNAL_COLUMNS}
_COLUMNS = ["date", "open", "high", "low", *RULE_SIGNALS.values()]


class RuleMemory:
    """Each pair's latest prices and signals."""

    def __init__(self) -> None:
        self._rows: dict[str, DataFrame] = {}

    def keep(self, pair: str, frame: DataFrame) -> None:
        """Remember a pair's frame, in place of what was known.

        An empty one says that its history could not be had. The next candle then asks again.
        """
        self._rows[pair] = frame.reindex(columns=_COLUMNS).tail(REMEMBERED)

    def reaches(self, pair: str, date: Timestamp) -> bool:
        """Say whether it has all that can be known of a pair's candles before this date."""
        rows = self._rows.get(pair)
        return rows is not None and (rows.empty or rows["date"].iat[-1] >= date)

    def extended(self, pair: str, frame: DataFrame) -> DataFrame:
        """Return the prices and signals of a frame's candles and of earlier ones, and keep them.

        A remembered signal stands, since the frame's first candles are still warming up.
        """
        dates = frame["date"]
        rows = frame[_COLUMNS]
        if not self.reaches(pair, dates.iat[0]):
            return rows
        known = self._rows[pair]
        if known.empty:
            del self._rows[pair]
            return rows
        earlier = known[known["date"] < dates.iat[-1]]
        rows = concat([earlier, rows]).drop_duplicates("date").sort_values("date")
        self.keep(pair, rows)
        return rows
