"""Whether one run, or the best of many, did better than luck would."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from pandas import Series
from scipy import stats

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.out_of_sample import periods
from freqai_ppo.evaluation.track_record import TrackRecord

BLOCKS = 12  # of consecutive candles, for `overfitting`, and for two results with no windows
_ROUNDING = 1e-9  # of the balance


@dataclass(frozen=True)
class Contender:
    """One side of a comparison: a run of ours, or any backtest result of freqtrade's."""

    label: str
    start: int  # Unix time
    end: int
    # By Unix time, over the starting balance: on each candle if that is known, and at each exit
    gains: Series | None
    closed_gains: Series
    track: TrackRecord | None = None  # a run of ours

    @classmethod
    def of(cls, track: TrackRecord) -> "Contender":
        """Return a run as it was traded."""
        account = track.account
        if not account:
            raise UserError(f"{track.label} has traded too few candles to be compared.")
        closed = account.closed.set_index("closed")["profit"]
        return cls(
            label=track.label,
            start=int(track.start.timestamp()),
            end=int(track.until.timestamp()),
            gains=account.gains / account.balance,
            closed_gains=closed / account.balance,
            track=track,
        )

    def ungated(self) -> "Contender":
        """Return a run's paper trades, as if it had always been allowed to trade."""
        assert self.track
        return self.of(replace(self.track, trade_when="always", booked=None))


@dataclass(frozen=True)
class Comparison:
    """Two results' returns on the dates that both traded."""

    totals: tuple[float, float]  # the profit, over the starting balance
    margin: float  # half the width of the difference's 95% interval
    seeds: float | None  # the standard deviation that other seeds alone would give the difference
    windows: int  # the periods into which those dates are cut
    better: int  # of those, for the second result
    worse: int

    @property
    def difference(self) -> float:
        """The second result's return less the first's."""
        return self.totals[1] - self.totals[0]


def compare(first: Contender, second: Contender) -> Comparison:
    """Compare two wallets by a paired t-test over periods: a run's windows, or else equal blocks.

    Where either lacks its open trades' worth, both count each trade at its exit.
    """
    start = max(first.start, second.start)
    end = min(first.end, second.end)
    if start >= end:
        raise UserError(
            f"{first.label} and {second.label} share no dates. Backtest both with one timerange."
        )
    tracks = [side.track for side in (first, second) if side.track]
    bounds = _inner_bounds(tracks, start, end)
    is_marked = first.gains is not None and second.gains is not None

    def by_period(side: Contender) -> NDArray:
        gains = side.gains if is_marked and side.gains is not None else side.closed_gains
        # What a backtest closes at its very end may be dated a candle later.
        gains = gains[(gains.index >= start) & ((gains.index <= end) | (side.end == end))]
        return np.bincount(np.searchsorted(bounds, gains.index), gains, len(bounds) + 1)

    returns = [by_period(first), by_period(second)]
    gaps = returns[1] - returns[0]
    margin = math.inf
    if len(gaps) > 1:
        error = gaps.std(ddof=1) * math.sqrt(len(gaps))
        margin = float(stats.t.isf(0.025, len(gaps) - 1) * error)
    # Another seed would move both sides alike, where they have the same agent.
    agents = [{window.record.fingerprint for window in track.windows} for track in tracks]
    shared = agents[0] & agents[1] if len(agents) > 1 else set()
    variances = [
        0.0 if agent in shared else variance
        for track in tracks
        for agent, variance in _seed_variances(track, start, end)
    ]
    return Comparison(
        totals=(float(returns[0].sum()), float(returns[1].sum())),
        margin=margin,
        seeds=math.sqrt(sum(variances)) if variances else None,
        windows=len(gaps),
        better=int((gaps > _ROUNDING).sum()),
        worse=int((gaps < -_ROUNDING).sum()),
    )


def _inner_bounds(tracks: Sequence[TrackRecord], start: int, end: int) -> NDArray:
    """Return the Unix times between `start` and `end` at which one period gives way to the next."""
    if not tracks:
        return np.linspace(start, end, BLOCKS + 1)[1:-1]
    starts = [min(window.times[0] for window in period) for period in periods(tracks[0].windows)]
    return np.array([time for time in starts if start < time < end])


def _seed_variances(track: TrackRecord, start: int, end: int) -> list[tuple[str, float]]:
    """Return each compared agent that traded, with the variance between its members' returns."""
    wallet = track.wallets[0]
    share_of_a_pair = wallet.usual_stake / wallet.balance * min(wallet.slots / len(track.pairs), 1)
    variances = []
    for training in track.trainings:
        results = [
            window.log_returns
            for window in training
            if len(window.log_returns) > 1
            and start <= window.times[0] < end
            and track.followed(window).any()
        ]
        if results:
            # A shared agent's seed moves all of its pairs at once.
            variance = share_of_a_pair**2 * np.sum(results, axis=0).var(ddof=1)
            variances.append((training[0].record.fingerprint, variance))
    return variances


def overfitting(returns: NDArray) -> float | None:
    """Return the probability of backtest overfitting, after Bailey, Borwein, López de Prado, Zhu.

    It is how often the best trial on half of the blocks is in the worse half on the rest.
    `returns` is (trials, blocks). About 0.5 says that the choice is luck. One trial gives None.
    """
    trials, blocks = returns.shape
    if trials < 2:
        return None
    halves = combinations(range(blocks), blocks // 2)
    inside = np.array([np.isin(np.arange(blocks), half) for half in halves])
    seen = inside @ returns.T  # (halves, trials)
    unseen = ~inside @ returns.T
    chosen = unseen[np.arange(len(inside)), seen.argmax(axis=1)]
    lead = np.sign(chosen[:, None] - unseen).sum(axis=1)  # trials beaten, less those that beat it
    return float(np.mean(lead < 0) + np.mean(lead == 0) / 2)
