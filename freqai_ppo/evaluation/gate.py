"""What a track record adds up to, day by day: the gate, and the proof of an edge.

A day's result is the sum over pairs, since they move together. It is freqtrade's where that traded,
and else the paper trades', less the shortfall so far. Each result is divided by the volatility that
earlier days gave. The gate follows a fading t-score of those results, and the proof an e-value,
which forgets nothing.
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
from freqai_ppo.evaluation.shortfall import Days, Shortfall
from freqai_ppo.evaluation.stretch import PaperBooks, Stretch
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.risk import stake_share
from freqai_ppo.market.table import FLAT
from freqai_ppo.market.wallet import Wallet, wallets_at

HALF_LIFE = 180  # days, of a result's weight in the score
OUTLOOK = 90  # days over which the profit that would open a closed gate is reckoned
_IDLE_DAYS = 10  # added to the score's variance, to hold it back in the first weeks
_MIXTURE = 365  # days: the proof is keenest at a yearly Sharpe ratio of about one
_VOLATILITY_HALF_LIFE = 30  # days
_WARM_UP = 3  # days that only estimate the volatility
_MARKET_DAYS = 5  # the weight of the market's own volatility in that estimate
_DOUBTING_DAYS = 5  # of no shortfall, added to those measured, so that one bad day is no verdict
_LARGEST_LOG = 700  # whose exponential a float can hold


@dataclass(frozen=True)
class GateRule:
    """The gate's thresholds. A stored run keeps those that it was traded under."""

    opens: float = 0.7  # the score above which the gate opens
    closes: float = 0.3  # and below which it closes again


RULE = GateRule()


@dataclass(frozen=True)
class Gate:
    """The gate's score and the proof's evidence on each day, judged from earlier days only."""

    first: int = 0  # day, in Unix time over DAY
    scores: NDArray = field(default_factory=lambda: np.zeros(1))  # (days,)
    log_evidence: NDArray = field(default_factory=lambda: np.zeros(1))  # (days,)
    # (days,), the day before's, in stakes
    profits: NDArray = field(default_factory=lambda: np.zeros(1))
    to_open: float = 0.0  # the profit in stakes, over OUTLOOK days, that would open it; or 0
    rule: GateRule = RULE

    @property
    def opened(self) -> NDArray:
        """Whether it is open on each day: the score passed `opens` later than `closes`."""
        days = np.arange(len(self.scores))
        last_above = np.maximum.accumulate(np.where(self.scores > self.rule.opens, days, 0))
        last_below = np.maximum.accumulate(np.where(self.scores < self.rule.closes, days, 0))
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


def days_of(windows: Sequence[OutOfSample]) -> Days:
    """Return the days that are over by the end of these windows."""
    first = min(int(window.times[0]) for window in windows) // DAY
    end = max(int(window.times[-1]) + window.step for window in windows) // DAY
    return Days(first, end - first)


@dataclass(frozen=True)
class PaperDays:
    """What the paper trades did on each day, had they always been allowed. Each is (days,)."""

    days: Days
    profits: NDArray  # in stakes
    timing: NDArray  # the part of the profits that is due to timing
    variance: NDArray  # what the day's would have been with a trade in every slot
    held: NDArray  # the stakes in trades, summed over the day's candles

    def gate(self, shortfall: Shortfall, rule: GateRule = RULE) -> Gate:
        """Judge each day, with freqtrade's results wherever it traded."""
        missed, traded = shortfall.on(self.days)
        profits, rate = self._corrected(missed, traded)
        # A rule that gains proves no timing: it may only keep the longs of a rising market.
        timing = self.timing - rate * self.held
        return judged(self.days.first, profits, timing, self.variance, rule)

    def gate_so_far(self, missed: NDArray, traded: NDArray, now: int) -> Gate:
        """Return the gate's scores alone, up to the day of this Unix time."""
        profits, _ = self._corrected(missed, traded)
        results, _ = _standardised(profits, self.variance)
        today = max(now // DAY - self.days.first, 0)
        return Gate(self.days.first, _scores(results)[: today + 1])

    def _corrected(self, missed: NDArray, traded: NDArray) -> tuple[NDArray, NDArray]:
        """Return each day's profit, and the shortfall so far for each stake held for a candle.

        `missed` is a shortfall's, and `traded` its `held`: the allowed part of this one's.
        A surplus counts only on its own day.
        """
        held_on_a_usual_day = self.held.cumsum() / np.arange(1, len(self.held) + 1)
        traded_so_far = _fading_sums(traded, HALF_LIFE)[:-1] + _DOUBTING_DAYS * held_on_a_usual_day
        missed_so_far = np.maximum(_fading_sums(missed, HALF_LIFE)[:-1], 0)
        rate = np.divide(
            missed_so_far, traded_so_far, np.zeros(len(missed)), where=traded_so_far > 0
        )
        on_paper_only = np.maximum(self.held - traded, 0)
        return self.profits - missed - rate * on_paper_only, rate


def paper_days(books: PaperBooks, wallets: Sequence[Wallet], days: Days) -> PaperDays:
    """Paper-trade every signal with slippage, in a wallet that no loss can empty."""
    stretches = books.stretches(_unseen_table, lambda costs: costs, compounding=False)
    # An action's result belongs to the day of the open that settles it, so a bot knows it in time.
    settled = np.concatenate([stretch.settled for stretch in stretches])
    profits = np.concatenate([stretch.profits for stretch in stretches])
    timing = np.concatenate([_timing_gains(stretch) for stretch in stretches])
    held = np.concatenate([np.abs(stretch.exposure) for stretch in stretches])
    moves = np.concatenate([np.abs(stretch.market) for stretch in stretches])
    claims = np.concatenate([listing.claims[:-UNREWARDED] for listing in books.listings])
    targets = np.array([wallet.most_volatility for wallet in wallets])
    moves *= stake_share(claims["volatility"], targets[wallets_at(wallets, settled)])
    candles, candle_of_move, pairs = np.unique(settled, return_inverse=True, return_counts=True)
    slots = np.array([wallet.slots for wallet in wallets])[wallets_at(wallets, candles)]
    slots_move = np.bincount(candle_of_move, moves) * np.minimum(slots / pairs, 1)
    return PaperDays(
        days,
        profits=days.sums(settled, profits),
        timing=days.sums(settled, timing),
        variance=days.sums(candles, slots_move**2),
        held=days.sums(settled, held),
    )


def judged(
    first: int, profits: NDArray, timing: NDArray, variance: NDArray, rule: GateRule = RULE
) -> Gate:
    """Return the gate for these (days,) results, which begin on day `first`."""
    results, volatility = _standardised(profits, variance)
    timing_results, _ = _standardised(timing, variance)
    # A rising market pays any long, so the worse of the two tests counts.
    log_evidence = np.minimum(_log_e_values(results), _log_e_values(timing_results))
    return Gate(
        first=first,
        scores=_scores(results),
        log_evidence=log_evidence,
        profits=np.append(0, profits),
        to_open=_profit_to_open(profits, variance, volatility, rule),
        rule=rule,
    )


def _scores(results: NDArray) -> NDArray:
    """Return each day's score: the fading sum of earlier results, over its standard error."""
    variance = _fading_sums(results**2, HALF_LIFE) + _IDLE_DAYS
    return _fading_sums(results, HALF_LIFE) / np.sqrt(variance)


def _profit_to_open(
    profits: NDArray, variance: NDArray, volatility: float, rule: GateRule
) -> float:
    """Return the profit over OUTLOOK days of usual volatility that would open the gate.

    It is zero if none is needed, or if no steady profit would do.
    """
    swings = volatility * (-1) ** np.arange(OUTLOOK)
    usual_variance = variance[-_VOLATILITY_HALF_LIFE:].mean() if volatility else 0
    variance = np.append(variance, np.full(OUTLOOK, usual_variance))

    def score_above_opening(total: float) -> float:
        results, _ = _standardised(np.append(profits, swings + total / OUTLOOK), variance)
        return _scores(results)[-1] - rule.opens

    most = 3 * volatility * OUTLOOK
    if score_above_opening(0) < 0 < score_above_opening(most):
        return brentq(score_above_opening, 0, most, rtol=1e-3)
    return 0.0


def _standardised(results: NDArray, variance: NDArray) -> tuple[NDArray, float]:
    """Return each day's result over its expected volatility, and the next day's volatility.

    That comes from earlier days with a result. The estimate leans on half the volatility of a
    trade in every slot, so that it holds after a long time spent flat.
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
    exposure = stretch.exposure
    mean_so_far = exposure.cumsum() / np.arange(1, len(exposure) + 1)
    return (exposure - mean_so_far) * stretch.market


def _unseen_table(window: OutOfSample) -> NDArray:
    """Return the table of a window's signals, flat on the candles that its agent learnt from.

    A frozen agent can be run on those, and they are no evidence.
    """
    is_unseen = window.decision_times >= window.record.window.end.timestamp()
    return np.where(is_unseen[:, None], window.signalled, FLAT)
