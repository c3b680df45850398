"""Pooling the pairs' sums by date, and a sign-flip test of the maximum over all that is tried."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Features, grouping
from freqai_ppo.data.pair import PairData
from freqai_ppo.market.candles import YEAR
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.screening.screen import FOUND_AT, POWER_Z, Relation, Screen
from freqai_ppo.screening.sums import HORIZONS, sums_of

DRAWS = 2000
LEAST_CANDLES = 100
_MOST_COINS = 500  # for one draw. Past that many blocks, neighbours share one.
_LONG_BLOCKS = 80


class Screener:
    """It takes one pair at a time, so that no more than one need be held."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._columns: dict[str, Column] = {}  # by key
        self._totals: dict[str, DataFrame] = {}  # each with columns by key, or by horizon and key
        self._fees: list[float] = []
        self._ends: list[int] = []
        self._step = 0

    def add(self, data: PairData) -> None:
        if len(data.dates) < LEAST_CANDLES + UNREWARDED:
            return
        columns, sums = self._features.columns(data.spec.pair, data.names), sums_of(data)
        keys = [column.key for column in columns]
        both = pd.MultiIndex.from_product([HORIZONS, keys])
        years = pd.to_datetime(sums.starts, unit="s").year

        def by_year(values: NDArray, names: Iterable) -> DataFrame:
            return DataFrame(values.reshape(len(years), -1), years, names).groupby(level=0).sum()

        own = {
            "gains": DataFrame(sums.gains.reshape(len(years), -1), sums.starts, both),
            "drift": by_year(sums.drift[:, 0], keys),
            "steady drift": by_year(sums.drift[:, 1], keys),
            "readings": by_year(sums.readings, keys),
            "returns": by_year(sums.returns, both),
            "turnover": DataFrame(sums.turnover, HORIZONS, keys),
        }
        for name, frame in own.items():
            frame = frame.loc[:, ~frame.columns.duplicated()]
            self._totals[name] = (
                self._totals[name].add(frame, fill_value=0) if self._fees else frame
            )
        self._columns |= dict(zip(keys, columns, strict=True))
        self._fees.append(data.spec.costs.per_order)
        self._step = data.spec.candle_seconds
        self._ends += [int(data.dates.asi8[0]), int(data.dates.asi8[-1]) + self._step]

    def result(self) -> Screen | None:
        """None if no pair had enough candles."""
        if not self._fees:
            return None
        keys, totals = sorted(self._columns), self._totals
        both = pd.MultiIndex.from_product([HORIZONS, keys])

        def cube(frame: DataFrame) -> NDArray:  # (rows, horizons, columns)
            if frame.columns.nlevels == 1:
                return frame[keys].to_numpy(float, na_value=0)[:, None]
            return frame[both].to_numpy(float, na_value=0).reshape(len(frame), -1, len(keys))

        blocks = cube(totals["gains"])
        years = pd.to_datetime(totals["gains"].index, unit="s").year
        gains = cube(totals["gains"].groupby(years).sum())
        gains = np.stack([gains, *(gains - cube(totals[n]) for n in ("drift", "steady drift"))])
        readings, returns = cube(totals["readings"]), cube(totals["returns"])
        timing = _least(gains.sum(axis=1))
        scores, null = _ratio(timing, _error(blocks)), _best_by_luck(blocks)
        p_values = (1 + DRAWS - np.searchsorted(null, np.abs(scores) - 1e-9)) / (1 + DRAWS)
        horizons = np.array(HORIZONS)[:, None]
        overall = _ratio(horizons * timing, np.sqrt(readings.sum(axis=0) * returns.sum(axis=0)))
        yearly = _ratio(horizons * _least(gains), np.sqrt(readings * returns))
        fees = _ratio(np.abs(timing), cube(totals["turnover"])[:, 0])
        columns = [self._columns[key] for key in keys]
        groups = _groups_of(columns, self._features)

        def relation(number: int) -> Relation:
            best = np.abs(scores[:, number]).argmax()
            # A slower bet trades less. It counts if found too, and by its interval's low end.
            rivals = (p_values[:, number] <= FOUND_AT) | (np.arange(len(HORIZONS)) == best)
            surely = fees[:, number] * (1 - 2 / np.maximum(np.abs(scores[:, number]), 1))
            read = readings[:, 0, number] > 0
            return Relation(
                column=keys[number],
                detail=columns[number].detail,
                groups=groups[number],
                correlations=overall[:, number].tolist(),
                horizon=HORIZONS[best],
                score=float(scores[best, number]),
                p_value=float(p_values[best, number]),
                by_year=np.where(read, yearly[:, best, number], np.array(None)).tolist(),
                break_even_fee=float(fees[np.where(rivals, surely, -np.inf).argmax(), number]),
            )

        hurdle, start, end = np.quantile(null, 1 - FOUND_AT), min(self._ends), max(self._ends)
        return Screen(
            start=start,
            end=end,
            pairs=len(self._fees),
            candle_seconds=self._step,
            horizons=list(HORIZONS),
            years=sorted(set(years.tolist())),
            fee=float(np.mean(self._fees)),
            hurdle=float(hurdle),
            detectable_sharpe=float((hurdle + POWER_Z) * np.sqrt(YEAR / (end - start))),
            relations=sorted(map(relation, range(len(keys))), key=lambda each: -abs(each.score)),
        )


def screen_of(pairs: Iterable[PairData], features: Features) -> Screen | None:
    screener = Screener(features)
    for data in pairs:
        screener.add(data)
    return screener.result()


def _least(gains: NDArray) -> NDArray:
    """A market that only rose pays any long. So a gain counts as far as it holds without that."""
    return gains.min(axis=0).clip(min=0) + gains.max(axis=0).clip(max=0)


def _error(blocks: NDArray) -> NDArray:
    """Of the sum. A slow edge makes any slow column's gains come in runs, as long blocks show."""
    long = _joined(blocks, min(_LONG_BLOCKS, max(len(blocks) // 4, 1)))
    return np.maximum(np.linalg.norm(blocks, axis=0), np.sqrt(len(long)) * long.std(axis=0))


def _joined(blocks: NDArray, most: int) -> NDArray:
    starts = np.unique(np.linspace(0, len(blocks), most, endpoint=False).astype(int))
    return np.add.reduceat(blocks, starts)


def _best_by_luck(blocks: NDArray) -> NDArray:
    """The highest score of any column and horizon when each block's sign is a coin toss, rising."""
    gains = _joined(blocks.reshape(len(blocks), -1), _MOST_COINS)
    scaled = _ratio(gains, np.linalg.norm(gains, axis=0)).astype(np.float32)
    coins = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (DRAWS, len(gains)))
    return np.sort(np.abs(coins @ scaled).max(axis=1)).astype(float)


def _groups_of(columns: list[Column], features: Features) -> list[dict[str, list[str]]]:
    found: list[dict[str, list[str]]] = [{} for _ in columns]
    for kind, groups in grouping(columns, features.settings.importance.patterns).items():
        for name, members in groups.items():
            for member in members:
                found[member].setdefault(kind, []).append(name)
    return found


def _ratio(top: NDArray, bottom: NDArray) -> NDArray:
    return top / np.where(bottom > 0, bottom, np.inf)
