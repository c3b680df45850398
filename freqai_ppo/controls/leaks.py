"""Features that know a coin toss before it is made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, concat
from scipy import stats

from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import PairData
from freqai_ppo.market.ledger import UNREWARDED

FALSE_ALARM = 0.005


@dataclass(frozen=True)
class Leak:
    feature: str  # the indicator
    column: str
    score: float | None  # in standard errors. None where only the agents' profit shows it.


class Foresight:
    """Over all placebos, what betting on each column's side would have won on the next candle.

    A side is judged from earlier rows only, so for an honest column this is a fair game, and the
    sum over the root of the sum of squares is a sign-flip test. Pairs share their tosses, and so a
    date counts once.
    """

    def __init__(self, features: Features) -> None:
        self._features = features
        self._indicators: dict[str, str] = {}  # by column
        self._totals: Counter[tuple[str, int]] = Counter()  # by column and kind of side
        self._squares: Counter[tuple[str, int]] = Counter()

    def add(self, pairs: Iterable[PairData]) -> None:
        gains = DataFrame()
        for data in (data for data in pairs if len(data.dates) > UNREWARDED):
            columns = self._features.columns(data.spec.pair, data.names)
            self._indicators |= {column.key: column.indicator for column in columns}
            own = _gains(data, columns)
            gains = gains.add(own, fill_value=0) if len(gains) else own
        self._totals.update(gains.sum().to_dict())
        self._squares.update((gains**2).sum().to_dict())

    def leaks(self) -> list[Leak]:
        """Each indicator's worst column, worst first, after Bonferroni's correction."""
        scores = {key: abs(self._totals[key]) / v**0.5 for key, v in self._squares.items() if v}
        found: dict[str, Leak] = {}
        least = stats.norm.isf(FALSE_ALARM / 2 / max(len(scores), 1))
        for (column, _), score in sorted(scores.items(), key=lambda item: -item[1]):
            if score > least:
                found.setdefault(name := self._indicators[column], Leak(name, column, score))
        return list(found.values())


def _gains(data: PairData, columns: list[Column]) -> DataFrame:
    """A column's sides are above or below its mean so far, and rising or falling."""
    rows = data.features[data.width - 1 : -UNREWARDED]
    keys, times = [column.key for column in columns], data.dates.asi8[:-UNREWARDED]
    values = DataFrame(np.where(np.isfinite(rows), rows, np.nan), times, keys)
    returns: NDArray = np.diff(data.prices.opens[1:]) / data.prices.opens[1:-1]
    returns = (returns / (np.abs(returns).mean() or 1)).astype(np.float32)
    forms = values - values.expanding().mean(), values.diff()
    gains = [np.sign(form).fillna(0).mul(returns, axis=0) for form in forms]
    return concat(gains, axis=1, keys=range(len(gains))).swaplevel(axis=1)
