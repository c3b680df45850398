"""What the paper trades add up to, day by day: the gate, and the proof of an edge.

Every pair has one stake, and a day's result is the sum over pairs, since they move together. Each
result is divided by the volatility that earlier days gave. The gate follows a fading t-score of
those results, and the proof an e-value, which forgets nothing.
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
from freqai_ppo.market.table import FLAT

OPENS = 1.3  # the score above which the gate opens
CLOSES = 0.3  # and below which it closes again
HALF_LIFE = 180  # days, of a result's weight in the score
OUTLOOK = 90  # days over which a closed gate's shortfall is reckoned
_IDLE_DAYS = 10  # added to the score's variance, so that a lucky week does not open the gate
_MIXTURE = 365  # days: the proof is keenest at a yearly Sharpe ratio of about one
_VOLATILITY_HALF_LIFE = 30  # days
_WARM_UP = 3  # days that only estimate the volatility
_MARKET_DAYS = 5  # the weight of the market's own volatility in that estimate
_LARGEST_LOG = 700  # whose exponential a float can hold


@dataclass(frozen=True)
class Gate:
    """The gate's score and the proof's evidence on each day, judged from earlier days only."""

    first: int = 0  # day, in Unix time over DAY
    scores: NDArray = field(default_factory=lambda: np.zeros(1))  # (days,)
    log_evidence: NDArray = field(default_factory=lambda: np.zeros(1))  # (days,)
    # (days,), the day before's, in stakes
    profits: NDArray = field(default_factory=lambda: np.zeros(1))
    shortfall: float = 0.0  # the profit in stakes, over OUTLOOK days, that would open it; or 0

    @property
    def opened(self) -> NDArray:
        """Whether it is open on each day: the score was above OPENS later than below CLOSES."""
        days = np.arange(len(self.scores))
        last_above = np.maximum.accumulate(np.where(self.scores > OPENS, days, 0))
        last_below = np.maximum.accumulate(np.where(self.scores < CLOSES, days, 0))
        return last_above > last_below

    @property
    def changes(self) -> NDArray:
        """The indices of the days on which it opened or closed."""
        return np.flatnonzero(np.diff(self.opened)) + 1

    @property
    def evidence(self) -> float:
        """The e-value on the last day."""
        return math.exp(min(self.log_evidence[-1], _LARGEST_LOG))

    def allows(self, fills: NDArray) -> NDArray:
        """Return whether it is open at each Unix time. After its last day, that day stands."""
        days = np.clip(fills // DAY - self.first, 0, len(self.scores) - 1)
        return self.opened[days]

    def date(self, entry: int) -> datetime:
        """Return the start of the day with this index. A negative one counts from the end."""
        return datetime.fromtimestamp(DAY * (self.first + entry % len(self.scores)), UTC)


def needed(trials: int) -> float:
    """Return the evidence that a proof needs after so many runs were tried.

    Luck reaches it, on any day of any of those runs, at most one time in 20.
    """
    return trials / SIGNIFICANCE


def gate_of(windows: Sequence[OutOfSample]) -> Gate:
    """Paper-trade these windows with slippage, and judge each day."""
    stretches = stretches_of(windows, _unseen_table, lambda window: window.record.costs)
    if not stretches:
        return Gate()
    first = min(int(window.times[0]) for window in windows) // DAY
    days = max(int(window.times[-1]) + window.step for window in windows) // DAY - first

    def by_day(times: NDArray, values: NDArray) -> NDArray:
        return np.bincount(times // DAY - first, values, days)[:days]

    # An action's result belongs to the day of the open that settles it, so a bot knows it in time.
    settled = np.concatenate([stretch.times[UNREWARDED:] for stretch in stretches])
    profits = np.concatenate([stretch.profits for stretch in stretches])
    timing = np.concatenate([_timing_gains(stretch) for stretch in stretches])
    moves = np.concatenate([np.abs(stretch.market) for stretch in stretches])
    candles, candle_of_move = np.unique(settled, return_inverse=True)
    variance = by_day(candles, np.bincount(candle_of_move, moves) ** 2)
    return judged(first, by_day(settled, profits), by_day(settled, timing), variance)


def judged(first: int, profits: NDArray, timing: NDArray, variance: NDArray) -> Gate:
    """Return the gate for these (days,) results, which begin on day `first`.

    `timing` is the part of the profits that is due to timing. `variance` is what the day's would
    have been with a trade open in every pair.
    """
    results, volatility = _standardised(profits, variance)
    timing_results, _ = _standardised(timing, variance)
    # A rising market pays any long, so the worse of the two tests counts.
    log_evidence = np.minimum(_log_e_values(results), _log_e_values(timing_results))
    return Gate(
        first=first,
        scores=_scores(results),
        log_evidence=log_evidence,
        profits=np.append(0, profits),
        shortfall=_shortfall(profits, variance, volatility),
    )


def _scores(results: NDArray) -> NDArray:
    """Return each day's score: the fading sum of earlier results, over its standard error."""
    variance = _fading_sums(results**2, HALF_LIFE) + _IDLE_DAYS
    return _fading_sums(results, HALF_LIFE) / np.sqrt(variance)


def _shortfall(profits: NDArray, variance: NDArray, volatility: float) -> float:
    """Return the profit over OUTLOOK days of usual volatility that would open the gate.

    It is zero if none is needed, or if no steady profit would do.
    """
    swings = volatility * (-1) ** np.arange(OUTLOOK)
    usual_variance = variance[-_VOLATILITY_HALF_LIFE:].mean() if volatility else 0
    variance = np.append(variance, np.full(OUTLOOK, usual_variance))

    def score_above_opening(total: float) -> float:
        results, _ = _standardised(np.append(profits, swings + total / OUTLOOK), variance)
        return _scores(results)[-1] - OPENS

    most = 3 * volatility * OUTLOOK
    if score_above_opening(0) < 0 < score_above_opening(most):
        return brentq(score_above_opening, 0, most, rtol=1e-3)
    return 0.0


def _standardised(results: NDArray, variance: NDArray) -> tuple[NDArray, float]:
    """Return each day's result over its expected volatility, and the next day's volatility.

    That comes from earlier days with a result. The estimate leans on half the volatility of a
    trade in every pair, so that it holds after a long time spent flat.
    """

    def recent(values: NDArray) -> NDArray:
        return _fading_sums(values, _VOLATILITY_HALF_LIFE)

    market_variance = recent(variance) / np.maximum(recent(variance > 0), 1)
    squares = recent(results**2) + _MARKET_DAYS * market_variance / 4
    volatility = np.sqrt(squares / (recent(results != 0) + _MARKET_DAYS))
    days_seen = np.append(0, np.cumsum(variance > 0))
    known = (market_variance > 0) & (days_seen >= _WARM_UP)
    scaled = np.divide(results, volatility[:-1], np.zeros(len(results)), where=known[:-1])
    return scaled, float(volatility[-1])


def _fading_sums(values: NDArray, half_life: float) -> NDArray:
    """Return for each day, and one more, the exponentially weighted sum of the days before it."""
    decay = 0.5 ** (1 / half_life)
    return lfilter([1], [1, -decay], np.append(0.0, values))


def _log_e_values(results: NDArray) -> NDArray:
    """Return for each day, and one more, the log of Robbins' one-sided normal mixture.

    It is an e-value, so it may be read every day without raising the chance of a false proof.
    """
    total = np.append(0, np.cumsum(results))
    variance = np.append(0, np.cumsum(results**2)) + _MIXTURE
    z = total / np.sqrt(variance)
    return np.log(2 * np.sqrt(_MIXTURE / variance)) + z**2 / 2 + log_ndtr(z)


def _timing_gains(stretch: Stretch) -> NDArray:
    """Return what the exposure earns on each candle above its own mean so far."""
    exposure = stretch.ledger.exposure
    mean_so_far = exposure.cumsum() / np.arange(1, len(exposure) + 1)
    return (exposure - mean_so_far) * stretch.market


def _unseen_table(window: OutOfSample) -> NDArray:
    """Return the action table, flat on the candles that its agent learnt from.

    A frozen agent can be run on those, and they are no evidence.
    """
    is_unseen = window.decision_times >= window.record.window.end.timestamp()
    return np.where(is_unseen[:, None], window.table, FLAT)
