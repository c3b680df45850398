"""What the paper trades add up to, day by day: may it trade, and is it proven?

Every pair has one stake, and a day's result is the sum over pairs, since they move together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import log_ndtr

from freqai_ppo.agent.record import SIGNIFICANCE
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.stretch import Stretch, stretches_of
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED

OPENS, CLOSES = 1.3, 0.3  # scores
HALF_LIFE = 180  # days, of a result's weight in the score
OUTLOOK = 90  # days over which a closed gate's shortfall is reckoned
_IDLE_DAYS = 10  # added to the score's variance, so that a lucky week does not open the gate
_MIXTURE = 365  # days: the proof is keenest at a yearly Sharpe ratio of about one
# Volatility: its half-life, the days that only estimate it, and the weight of the market's own
_MEMORY, _WARM_UP, _MARKET_DAYS = 30, 3, 5


@dataclass(frozen=True)
class Gate:
    """Each array has an entry for each day, which is judged from earlier days only."""

    first: int = 0  # day, in Unix time over DAY
    scores: NDArray = field(default_factory=lambda: np.zeros(1))
    log_evidence: NDArray = field(default_factory=lambda: np.zeros(1))
    profits: NDArray = field(default_factory=lambda: np.zeros(1))  # the day before's, in stakes
    shortfall: float = 0.0  # the profit in stakes, over OUTLOOK days, that would open it; or 0

    @property
    def opened(self) -> NDArray:
        days = np.arange(len(self.scores))
        above, below = (
            np.maximum.accumulate(days * crossed)
            for crossed in (self.scores > OPENS, self.scores < CLOSES)
        )
        return above > below

    @property
    def changes(self) -> NDArray:
        """The entries on which it opened or closed."""
        return np.flatnonzero(np.diff(self.opened)) + 1

    @property
    def evidence(self) -> float:
        return math.exp(min(self.log_evidence[-1], 700))

    def allows(self, fills: NDArray) -> NDArray:
        """For orders at these Unix times. After its last day, the last answer stands."""
        return self.opened[np.clip(fills // DAY - self.first, 0, len(self.scores) - 1)]

    def date(self, entry: int) -> datetime:
        return datetime.fromtimestamp(DAY * (self.first + entry % len(self.scores)), UTC)


def needed(trials: int) -> float:
    """The evidence that luck reaches, on any day of any of the trials, at most one time in 20."""
    return trials / SIGNIFICANCE


def gate_of(windows: Sequence[OutOfSample]) -> Gate:
    parts = stretches_of(windows, _unseen, lambda window: window.record.costs)
    if not parts:
        return Gate()
    # An action's result belongs to the day of the open that settles it, so a bot knows it in time.
    times = np.concatenate([part.times[UNREWARDED:] for part in parts])
    first = min(int(window.times[0]) for window in windows) // DAY
    days = max(int(window.times[-1]) + window.step for window in windows) // DAY - first

    def by_day(at: NDArray, values: NDArray) -> NDArray:
        return np.bincount(at // DAY - first, values, days)[:days]

    profits = by_day(times, np.concatenate([part.profits for part in parts]))
    timing = by_day(times, np.concatenate([_timing(part) for part in parts]))
    candles, index = np.unique(times, return_inverse=True)
    moves = np.bincount(index, np.concatenate([np.abs(part.market) for part in parts]))
    return judged(first, profits, timing, by_day(candles, moves**2))


def judged(first: int, profits: NDArray, timing: NDArray, variance: NDArray) -> Gate:
    """From each day's profit, the part of it that is timing, and a full wallet's variance."""
    results, volatility = _standardised(profits, variance)
    # A rising market pays any long, so the worse of the two tests counts.
    evidence = np.minimum(_mixture(results), _mixture(_standardised(timing, variance)[0]))
    shortfall = _shortfall(profits, variance, volatility)
    return Gate(first, _scores(results), evidence, np.append(0, profits), shortfall)


def _scores(results: NDArray) -> NDArray:
    return _fading(results, HALF_LIFE) / np.sqrt(_fading(results**2, HALF_LIFE) + _IDLE_DAYS)


def _shortfall(profits: NDArray, variance: NDArray, volatility: float) -> float:
    """Of days that swing as usual. Zero if no steady profit makes the difference."""
    swings = volatility * (-1) ** np.arange(OUTLOOK)
    variance = np.append(
        variance, np.full(OUTLOOK, variance[-_MEMORY:].mean() if volatility else 0)
    )

    def excess(total: float) -> float:
        later = np.append(profits, swings + total / OUTLOOK)
        return _scores(_standardised(later, variance)[0])[-1] - OPENS

    most = 3 * volatility * OUTLOOK
    return brentq(excess, 0, most, rtol=1e-3) if excess(0) < 0 < excess(most) else 0.0


def _standardised(results: NDArray, variance: NDArray) -> tuple[NDArray, float]:
    """Each day's over the volatility that earlier days with a result gave; and the next day's.

    The estimate leans on half of a full wallet's, so that it holds after a long time spent flat.
    """
    market = _fading(variance, _MEMORY) / np.maximum(_fading(variance > 0, _MEMORY), 1)
    squares = _fading(results**2, _MEMORY) + _MARKET_DAYS * market / 4
    volatility = np.sqrt(squares / (_fading(results != 0, _MEMORY) + _MARKET_DAYS))
    known = (market > 0) & (np.append(0, np.cumsum(variance > 0)) >= _WARM_UP)
    scaled = np.divide(results, volatility[:-1], np.zeros(len(results)), where=known[:-1])
    return scaled, float(volatility[-1])


def _fading(values: NDArray, half_life: float) -> NDArray:
    """For each day and the next, the weighted sum over the days before it."""
    return lfilter([1], [1, -(0.5 ** (1 / half_life))], np.append(0.0, values))


def _mixture(results: NDArray) -> NDArray:
    """The log of Robbins' one-sided normal mixture: an e-value, which may be read every day."""
    total, squares = (np.append(0, np.cumsum(each)) for each in (results, results**2))
    z = total / np.sqrt(squares + _MIXTURE)
    return np.log(2 * np.sqrt(_MIXTURE / (squares + _MIXTURE))) + z**2 / 2 + log_ndtr(z)


def _timing(part: Stretch) -> NDArray:
    """What the exposure earns above its own mean so far."""
    exposure = part.ledger.exposure
    return (exposure - exposure.cumsum() / np.arange(1, len(exposure) + 1)) * part.market


def _unseen(window: OutOfSample) -> NDArray:
    """A frozen agent can be run on the candles that it learnt from, and those are no evidence."""
    return window.table * (window.own_times >= window.record.window.end.timestamp())[:, None]
