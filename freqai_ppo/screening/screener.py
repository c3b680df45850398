"""Pooling the pairs' sums by date, and a sign-flip test of the maximum over all that is tried."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Features, grouping
from freqai_ppo.data.pair import PairData
from freqai_ppo.market.candles import YEAR
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.screening import signflip
from freqai_ppo.screening.screen import FOUND_AT, Relation, Screen
from freqai_ppo.screening.sums import HORIZONS, Sums, sums_of

LEAST_CANDLES = 100
_MOST_SIGNS = 500  # in one draw. Past that many blocks, neighbours share a sign.
_LONG_BLOCKS = 80


class Screener:
    """Adds up a screen one pair at a time, so that no more than one need be held in memory."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._columns: dict[str, Column] = {}  # by key
        self._totals: dict[str, DataFrame] = {}  # over the pairs so far, as `_labelled` has them
        self._fees: list[float] = []  # by pair
        self._edges: list[int] = []  # Unix times: each pair's start and end
        self._candle_seconds = 0

    def add(self, data: PairData) -> None:
        """Add one pair's candles, unless they are too few."""
        if len(data.dates) < LEAST_CANDLES + UNREWARDED:
            return
        columns = self._features.columns(data.spec.pair, data.names)
        keys = [column.key for column in columns]
        for name, frame in _labelled(sums_of(data), keys).items():
            frame = frame.loc[:, ~frame.columns.duplicated()]
            if name in self._totals:
                frame = self._totals[name].add(frame, fill_value=0)
            self._totals[name] = frame
        self._columns |= dict(zip(keys, columns, strict=True))
        self._fees.append(data.spec.costs.per_order)
        self._candle_seconds = data.spec.candle_seconds
        times = data.dates.asi8
        self._edges += [int(times[0]), int(times[-1]) + self._candle_seconds]

    def result(self) -> Screen | None:
        """Return the screen of all pairs added, or None if none had enough candles."""
        if not self._fees:
            return None
        keys = sorted(self._columns)
        columns = [self._columns[key] for key in keys]
        tests = _tests_of(self._totals, keys)
        relations = [
            _relation(tests, number, columns[number], groups)
            for number, groups in enumerate(_groups_of(columns, self._features))
        ]
        start = min(self._edges)
        end = max(self._edges)
        detectable_sharpe = (tests.hurdle + signflip.POWER_Z) * np.sqrt(YEAR / (end - start))
        return Screen(
            start=start,
            end=end,
            pairs=len(self._fees),
            candle_seconds=self._candle_seconds,
            horizons=list(HORIZONS),
            years=tests.years,
            fee=float(np.mean(self._fees)),
            hurdle=tests.hurdle,
            detectable_sharpe=float(detectable_sharpe),
            relations=sorted(relations, key=lambda relation: -abs(relation.score)),
        )


def screen_of(pairs: Iterable[PairData], features: Features) -> Screen | None:
    """Screen these pairs' features. Return None if no pair has enough candles."""
    screener = Screener(features)
    for data in pairs:
        screener.add(data)
    return screener.result()


@dataclass(frozen=True)
class _Tests:
    """The figures of every column at every horizon."""

    years: list[int]
    hurdle: float  # the score that luck's best passes with a chance of FOUND_AT
    scores: NDArray  # (horizons, columns), in standard errors
    p_values: NDArray  # (horizons, columns)
    correlations: NDArray  # (horizons, columns)
    break_even_fees: NDArray  # (horizons, columns)
    yearly_correlations: NDArray  # (years, horizons, columns)
    was_read: NDArray  # (years, columns): whether the column has readings in that year


def _labelled(sums: Sums, keys: list[str]) -> dict[str, DataFrame]:
    """Return a pair's sums as frames, so that pairs with other dates or columns can be added.

    The frames' columns are labelled by key, or by horizon and key.
    """
    horizons_and_keys = pd.MultiIndex.from_product([HORIZONS, keys])
    years = pd.to_datetime(sums.starts, unit="s").year
    blocks = len(sums.starts)

    def by_year(values: NDArray, labels: Iterable) -> DataFrame:
        return DataFrame(values.reshape(blocks, -1), years, labels).groupby(level=0).sum()

    return {
        "gains": DataFrame(sums.gains.reshape(blocks, -1), sums.starts, horizons_and_keys),
        "drift": by_year(sums.drift[:, 0], keys),
        "steady drift": by_year(sums.drift[:, 1], keys),
        "readings": by_year(sums.readings, keys),
        "returns": by_year(sums.returns, horizons_and_keys),
        "turnover": DataFrame(sums.turnover, HORIZONS, keys),
    }


def _unlabelled(frame: DataFrame, keys: list[str]) -> NDArray:
    """Return such a frame as (rows, horizons, columns), with one horizon if it has none."""
    if frame.columns.nlevels == 1:
        return frame[keys].to_numpy(float, na_value=0)[:, None]
    ordered = frame[pd.MultiIndex.from_product([HORIZONS, keys])]
    return ordered.to_numpy(float, na_value=0).reshape(len(frame), -1, len(keys))


def _tests_of(totals: dict[str, DataFrame], keys: list[str]) -> _Tests:
    """Test every column at every horizon, from the sums of all pairs."""
    arrays = {name: _unlabelled(frame, keys) for name, frame in totals.items()}
    block_gains = arrays["gains"]
    readings = arrays["readings"]
    returns = arrays["returns"]
    years = pd.to_datetime(totals["gains"].index, unit="s").year
    yearly_gains = _unlabelled(totals["gains"].groupby(years).sum(), keys)

    # A market that only rose pays any long. So a gain counts as far as it holds without that.
    variants = np.stack(
        [yearly_gains, yearly_gains - arrays["drift"], yearly_gains - arrays["steady drift"]]
    )
    gains = _nearest_to_zero(variants.sum(axis=1))
    scores = _ratio(gains, _standard_error(block_gains))
    luck = _best_score_by_luck(block_gains)

    horizons = np.array(HORIZONS)[:, None]
    spread = np.sqrt(readings.sum(axis=0) * returns.sum(axis=0))
    yearly_spread = np.sqrt(readings * returns)
    return _Tests(
        years=sorted(set(years.tolist())),
        hurdle=float(np.quantile(luck, 1 - FOUND_AT)),
        scores=scores,
        p_values=signflip.p_value(np.abs(scores), luck),
        correlations=_ratio(horizons * gains, spread),
        break_even_fees=_ratio(np.abs(gains), arrays["turnover"][:, 0]),
        yearly_correlations=_ratio(horizons * _nearest_to_zero(variants), yearly_spread),
        was_read=readings[:, 0] > 0,
    )


def _relation(tests: _Tests, number: int, column: Column, groups: dict[str, list[str]]) -> Relation:
    """Return one column's figures, at the horizon where its score is farthest from zero."""
    strengths = np.abs(tests.scores[:, number])
    best = strengths.argmax()

    # A slower bet trades less, so another horizon may bear a higher fee. It competes if luck does
    # not explain it either, and by the low end of its interval.
    fees = tests.break_even_fees[:, number]
    competes = tests.p_values[:, number] <= FOUND_AT
    competes[best] = True
    lowest_fees = fees * (1 - 2 / np.maximum(strengths, 1))
    fee = fees[np.where(competes, lowest_fees, -np.inf).argmax()]

    yearly = zip(tests.yearly_correlations[:, best, number], tests.was_read[:, number], strict=True)
    return Relation(
        column=column.key,
        detail=column.detail,
        groups=groups,
        correlations=tests.correlations[:, number].tolist(),
        horizon=HORIZONS[best],
        score=float(tests.scores[best, number]),
        p_value=float(tests.p_values[best, number]),
        by_year=[float(value) if was_read else None for value, was_read in yearly],
        break_even_fee=float(fee),
    )


def _nearest_to_zero(variants: NDArray) -> NDArray:
    """Return the value nearest to zero along the first axis, or zero where their signs differ."""
    return variants.min(axis=0).clip(min=0) + variants.max(axis=0).clip(max=0)


def _standard_error(block_gains: NDArray) -> NDArray:
    """Return the standard error of the sum over blocks.

    A slow edge makes any slow column's gains come in runs. Longer blocks show that, so the larger
    of the two estimates counts.
    """
    number = min(_LONG_BLOCKS, max(len(block_gains) // 4, 1))
    long_blocks = _joined(block_gains, number)
    from_long_blocks = np.sqrt(len(long_blocks)) * long_blocks.std(axis=0)
    return np.maximum(np.linalg.norm(block_gains, axis=0), from_long_blocks)


def _joined(blocks: NDArray, most: int) -> NDArray:
    """Add up neighbouring blocks, so that at most this many remain."""
    starts = np.unique(np.linspace(0, len(blocks), most, endpoint=False).astype(int))
    return np.add.reduceat(blocks, starts)


def _best_score_by_luck(block_gains: NDArray) -> NDArray:
    """Return the highest score of any column and horizon, in each draw of random signs."""
    gains = _joined(block_gains.reshape(len(block_gains), -1), _MOST_SIGNS)
    scaled = _ratio(gains, np.linalg.norm(gains, axis=0)).astype(np.float32)
    return signflip.best_by_luck(scaled.T, seed=0, two_sided=True)


def _groups_of(columns: list[Column], features: Features) -> list[dict[str, list[str]]]:
    """Return for each column the names of the groups that it is in, by kind."""
    by_column: list[dict[str, list[str]]] = [{} for _ in columns]
    for kind, groups in grouping(columns, features.settings.importance.patterns).items():
        for name, numbers in groups.items():
            for number in numbers:
                by_column[number].setdefault(kind, []).append(name)
    return by_column


def _ratio(top: NDArray, bottom: NDArray) -> NDArray:
    """Divide, with zero where the divisor is zero."""
    return top / np.where(bottom > 0, bottom, np.inf)
