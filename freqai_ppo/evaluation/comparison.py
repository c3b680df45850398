"""Whether one run, or the best of many, did better than luck would."""

import math
from collections import defaultdict
from collections.abc import Sequence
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
    """Two runs' profits on the pairs and dates that both traded."""

    totals: tuple[float, float]  # profit in stakes, mean over pairs
    margin: float  # half the width of the difference's 95% interval
    seeds: float | None  # the standard deviation that other seeds alone would give the difference
    windows: int
    better: int  # of those, for the second run
    worse: int

    @property
    def difference(self) -> float:
        """The second run's profit less the first's."""
        return self.totals[1] - self.totals[0]


@dataclass(frozen=True)
class _Match:
    """The part of a window of the first run that the second run traded too."""

    period: int  # its number among the first run's periods
    pair: str
    first_candle: int  # Unix time
    last_candle: int
    profits: NDArray  # (2,), each run's, in stakes

    def holds_start_of(self, window: OutOfSample) -> bool:
        """Return whether a window of either run begins on these candles."""
        inside = self.first_candle <= window.times[0] <= self.last_candle
        return inside and window.record.pair == self.pair


def compare(first: TrackRecord, second: TrackRecord) -> Comparison:
    """Compare two runs by a paired t-test over the first run's periods.

    Pairs move together, so all windows of one period count as one draw.
    """
    first_periods = periods(first.windows)
    matches = _matches(first_periods, _profits_by_pair(first), _profits_by_pair(second))
    if not matches:
        raise UserError(
            f"{first.name} and {second.name} traded no pair on the same dates. Backtest both with "
            "one timerange."
        )
    pairs = len({match.pair for match in matches})
    by_period: dict[int, NDArray] = defaultdict(lambda: np.zeros(2))
    for match in matches:
        by_period[match.period] += match.profits
    profits = np.array(list(by_period.values())) / pairs  # (periods, runs)

    margin = math.inf
    if len(profits) > 1:
        error = np.diff(profits).std(ddof=1) * math.sqrt(len(profits) * overlap(first_periods))
        margin = float(stats.t.isf(0.025, len(profits) - 1) * error)

    variances = [*_seed_variances(first, matches), *_seed_variances(second, matches)]
    gaps = [match.profits[1] - match.profits[0] for match in matches]
    return Comparison(
        totals=(float(profits[:, 0].sum()), float(profits[:, 1].sum())),
        margin=margin,
        seeds=math.sqrt(sum(variances)) / pairs if variances else None,
        windows=len(matches),
        better=int(sum(gap > 0 for gap in gaps)),
        worse=int(sum(gap < 0 for gap in gaps)),
    )


def _profits_by_pair(track: TrackRecord) -> dict[str, Series]:
    """Return each pair's profit in stakes, by the Unix time of each action's candle."""
    pieces = defaultdict(list)
    for stretch in track.stretches:
        pieces[stretch.pair].append(Series(stretch.profits, stretch.times[:-UNREWARDED]))
    return {pair: concat(profits).sort_index() for pair, profits in pieces.items()}


def _matches(
    first_periods: Sequence[Sequence[OutOfSample]],
    first: dict[str, Series],
    second: dict[str, Series],
) -> list[_Match]:
    """Return both runs' profits for each of the first run's windows, as far as both cover it."""
    matches = []
    for number, period in enumerate(first_periods):
        for window in period:
            pair = window.record.pair
            if pair not in first or pair not in second:
                continue
            times = window.decision_times
            both = [run[pair].loc[times[0] : times[-1]] for run in (first, second)]
            if any(profits.empty for profits in both):
                continue
            start = max(profits.index[0] for profits in both)
            end = min(profits.index[-1] for profits in both)
            totals = np.array([profits.loc[start:end].sum() for profits in both])
            matches.append(_Match(number, pair, start, end, totals))
    return matches


def _seed_variances(track: TrackRecord, matches: Sequence[_Match]) -> list[float]:
    """Return the variance between the members' results, for each compared training that traded."""

    def counts(window: OutOfSample) -> bool:
        has_members = len(window.log_returns) > 1
        is_compared = any(match.holds_start_of(window) for match in matches)
        return has_members and is_compared and bool(track.followed(window).any())

    variances = []
    for training in track.trainings:
        results = [window.log_returns for window in training if counts(window)]
        if results:
            # A shared agent's seed moves all of its pairs at once.
            variances.append(np.sum(results, axis=0).var(ddof=1))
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
