"""How far freqtrade's trades fell short of the paper trades that had the same permission.

That difference holds whatever no ledger can know: callbacks, protections, limit orders and fills.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from freqai_ppo.evaluation.booked import BookedTrade, Valuer
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.market.candles import DAY

# A day's result counts in the largest stake of this many days. So the scale of a strategy's stakes
# plays no part, and which trades got the large ones does.
STAKE_DAYS = 30


@dataclass(frozen=True)
class Days:
    """A range of days, in Unix time over DAY."""

    first: int
    count: int

    def sums(self, times: NDArray, values: NDArray) -> NDArray:
        """Add up the values by the day of their Unix times, and drop those outside the range."""
        days = times // DAY - self.first
        inside = (days >= 0) & (days < self.count)
        return np.bincount(days[inside], values[inside], self.count).astype(float)


@dataclass(frozen=True)
class Shortfall:
    """What freqtrade's trades lacked on each day. It is stored, since it decided the gate."""

    first: int = 0  # day
    missed: Sequence[float] = ()  # the paper profit less freqtrade's, in stakes
    held: Sequence[float] = ()  # the stakes in those paper trades, summed over the day's candles

    def on(self, days: Days) -> tuple[NDArray, NDArray]:
        """Return `missed` and `held` for these days. On any that it lacks, nothing was traded."""
        times = DAY * (self.first + np.arange(len(self.missed)))
        return days.sums(times, np.array(self.missed)), days.sums(times, np.array(self.held))

    def before(self, time: float) -> "Shortfall":
        """Return it for the days that are over by this Unix time."""
        count = max(int(time) // DAY - self.first, 0)
        return Shortfall(self.first, self.missed[:count], self.held[:count])

    def since(self, time: float) -> "Shortfall":
        """Return it from the day of this Unix time on."""
        skipped = max(int(time) // DAY - self.first, 0)
        return Shortfall(self.first + skipped, self.missed[skipped:], self.held[skipped:])

    def plus(self, other: "Shortfall") -> "Shortfall":
        """Return the sum of the two on each day."""
        parts = [part for part in (self, other) if len(part.missed)]
        if len(parts) < 2:
            return parts[0] if parts else self
        first = min(part.first for part in parts)
        days = Days(first, max(part.first + len(part.missed) for part in parts) - first)
        missed, held = np.add(self.on(days), other.on(days))
        return Shortfall(first, missed.tolist(), held.tolist())


class ShortfallMeter:
    """Measures the shortfall, at once or as a backtest goes. No day depends on a later one."""

    def __init__(self, days: Days, valuer: Valuer, *, revalues_stops: bool) -> None:
        """With `revalues_stops`, freqtrade's trades count as in `Valuer.without_look_ahead`."""
        self._days = days
        self._revalues_stops = revalues_stops
        self._valuer = valuer
        self._closed = _Results(days)
        self._paper = np.zeros(days.count)
        self._held = np.zeros(days.count)
        self._scale = np.ones(days.count)  # the paper trades' largest stake, in usual stakes

    def follow(self, stretches: Sequence[Stretch]) -> None:
        """Set the paper trades that freqtrade's are compared with."""
        results = _Results(self._days)
        shares = _Results(self._days)
        self._held = np.zeros(self._days.count)
        for stretch in stretches:
            results.add(stretch.settled, stretch.gains, stretch.by_row(stretch.entry_stakes))
            self._held += self._days.sums(stretch.settled, np.abs(stretch.exposure))
            shares.add(stretch.settled, 0.0, stretch.by_row(stretch.shares))
        self._paper = results.in_stakes()
        largest = shares.largest_stakes()
        self._scale = np.where(largest > 0, largest, 1.0)

    def add_closed(self, trades: Iterable[BookedTrade]) -> None:
        """Count these closed trades from now on."""
        for trade in trades:
            self._closed.add(*self._gains(trade), trade.stake)

    def measured(self, open_trades: Iterable[BookedTrade], now: float) -> tuple[NDArray, NDArray]:
        """Return a shortfall's `missed` and `held`. They hold for the days before this time."""
        results = self._closed.copy()
        for trade in open_trades:
            results.add(*self._gains(trade, now), trade.stake)
        return self._scale * (self._paper - results.in_stakes()), self._held

    def shortfall(self, others: Iterable[BookedTrade]) -> Shortfall:
        """Return the shortfall on all days, with these trades beside those that were added."""
        missed, held = self.measured(others, np.inf)
        return Shortfall(self._days.first, missed.tolist(), held.tolist())

    def _gains(self, trade: BookedTrade, until: float = np.inf) -> tuple[NDArray, NDArray]:
        if self._revalues_stops:
            trade = self._valuer.without_look_ahead(trade)
        return self._valuer.gains(trade, until)


class _Results:
    """Some trades' gains on each day, and the largest stake among them."""

    def __init__(self, days: Days) -> None:
        self._days = days
        self._gains = np.zeros(days.count)
        self._stakes = np.zeros(days.count)

    def add(self, times: NDArray, gains: NDArray | float, stakes: NDArray | float) -> None:
        """Add gains at these Unix times, with the stakes that made them."""
        days = times // DAY - self._days.first
        inside = (days >= 0) & (days < self._days.count)
        np.add.at(self._gains, days[inside], np.broadcast_to(gains, len(days))[inside])
        np.maximum.at(self._stakes, days[inside], np.broadcast_to(stakes, len(days))[inside])

    def copy(self) -> "_Results":
        """Return results to which more can be added without changing these."""
        results = _Results(self._days)
        results._gains += self._gains
        results._stakes += self._stakes
        return results

    def largest_stakes(self) -> NDArray:
        """Return, for each day, the largest stake of the STAKE_DAYS that end with it."""
        ends_today = (STAKE_DAYS - 1) // 2
        return maximum_filter1d(self._stakes, STAKE_DAYS, mode="constant", origin=ends_today)

    def in_stakes(self) -> NDArray:
        """Return each day's gain over its `largest_stakes`."""
        largest = self.largest_stakes()
        return np.divide(self._gains, largest, np.zeros(len(largest)), where=largest > 0)
