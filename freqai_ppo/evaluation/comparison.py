"""Whether one run, or the best of many, did better than luck would."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from pandas import Series, concat
from scipy import stats

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.out_of_sample import OutOfSample, overlap, periods
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.ledger import UNREWARDED

BLOCKS = 12  # of consecutive candles, for `overfitting`


@dataclass(frozen=True)
class Comparison:
    totals: tuple[float, float]  # profit in stakes, mean over pairs
    margin: float  # half the width of the difference's 95% interval
    seeds: float | None  # the standard deviation that other seeds alone would give the difference
    windows: int
    better: int  # of those, for the second run
    worse: int

    @property
    def difference(self) -> float:
        return self.totals[1] - self.totals[0]


def compare(first: TrackRecord, second: TrackRecord) -> Comparison:
    """Paired by the first run's windows. Pairs move together, so one time counts once."""
    series = _by_pair(first), _by_pair(second)
    by_time: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))
    gaps, pairs, spans = [], set(), []
    found = periods(first.windows)
    for time, window in ((n, window) for n, period in enumerate(found) for window in period):
        pair, start, end = window.record.pair, window.times[0], window.times[len(window.table) - 1]
        if all(pair in each for each in series):
            both = [each[pair].loc[start:end] for each in series]
            if all(map(len, both)):
                shared = max(b.index[0] for b in both), min(b.index[-1] for b in both)
                sums = np.array([b.loc[shared[0] : shared[1]].sum() for b in both])
                by_time[time] += sums
                gaps.append(sums[1] - sums[0])
                pairs.add(pair)
                spans.append((pair, *shared))
    if not gaps:
        raise UserError(
            f"{first.name} and {second.name} traded no pair on the same dates. Backtest both with "
            "one timerange."
        )
    sums = np.array(list(by_time.values())) / len(pairs)
    margin = math.inf
    if len(sums) > 1:
        error = np.diff(sums).std(ddof=1) * math.sqrt(len(sums) * overlap(found))
        margin = float(stats.t.isf(0.025, len(sums) - 1) * error)

    def shared_by_both(window: OutOfSample) -> bool:
        return any(p == window.record.pair and a <= window.times[0] <= b for p, a, b in spans)

    variances = []
    for track in (first, second):
        # A shared agent's seed moves all of its pairs at once.
        for training in track.trainings:
            counted = [w for w in training if shared_by_both(w) and len(w.log_returns) > 1]
            if results := [w.log_returns for w in counted if track.followed(w).any()]:
                variances.append(np.sum(results, axis=0).var(ddof=1))
    return Comparison(
        totals=(float(sums[:, 0].sum()), float(sums[:, 1].sum())),
        margin=margin,
        seeds=math.sqrt(sum(variances)) / len(pairs) if variances else None,
        windows=len(gaps),
        better=int(sum(gap > 0 for gap in gaps)),
        worse=int(sum(gap < 0 for gap in gaps)),
    )


def _by_pair(track: TrackRecord) -> dict[str, Series]:
    parts = defaultdict(list)
    for part in track.stretches:
        parts[part.pair].append(Series(part.profits, part.times[:-UNREWARDED]))
    return {pair: concat(series).sort_index() for pair, series in parts.items()}


def overfitting(returns: NDArray) -> float | None:
    """The probability of backtest overfitting, after Bailey, Borwein, López de Prado and Zhu.

    It is how often the best trial on half of the blocks is in the worse half on the rest.
    `returns` is (trials, blocks). About 0.5 says that the choice is luck.
    """
    trials, blocks = returns.shape
    if trials < 2:
        return None
    halves = combinations(range(blocks), blocks // 2)
    inside = np.array([np.isin(np.arange(blocks), half) for half in halves])
    seen, unseen = inside @ returns.T, ~inside @ returns.T
    chosen = unseen[np.arange(len(inside)), seen.argmax(axis=1)][:, None]
    lead = np.sign(chosen - unseen).sum(axis=1)  # trials beaten, less those that beat it
    return float(((lead < 0) + 0.5 * (lead == 0)).mean())
