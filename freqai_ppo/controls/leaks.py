"""The leak check: features that know a coin toss before it is made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pandas import DataFrame, concat
from scipy import stats

from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import PairData
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.screening import signflip

FALSE_ALARM = 0.005  # the chance of naming a leak where there is none


@dataclass(frozen=True)
class Leak:
    """A feature that holds something of a later candle."""

    feature: str  # the indicator
    column: str
    score: float | None  # in standard errors. None where only the agents' profit shows it.


class Foresight:
    """Adds up, over all placebos, what betting on each column would have won on the next candle.

    A bet is judged from earlier rows only, so for an honest column this is a fair game, to which
    the sign-flip test applies. Pairs share their tosses, and so a date counts once.
    """

    def __init__(self, features: Features) -> None:
        self._features = features
        self._indicators: dict[str, str] = {}  # by column
        # By column and kind of bet: the sum of its gains, and of their squares
        self._totals: Counter[tuple[str, str]] = Counter()
        self._squares: Counter[tuple[str, str]] = Counter()

    def add(self, pairs: Iterable[PairData]) -> None:
        """Add the pairs of one placebo."""
        gains = DataFrame()  # by date, over the pairs so far
        for data in pairs:
            if len(data.dates) <= UNREWARDED:
                continue
            columns = self._features.columns(data.spec.pair, data.names)
            self._indicators |= {column.key: column.indicator for column in columns}
            pair_gains = _gains(data, columns)
            gains = gains.add(pair_gains, fill_value=0) if len(gains) else pair_gains
        self._totals.update(gains.sum().to_dict())
        self._squares.update((gains**2).sum().to_dict())

    def leaks(self) -> list[Leak]:
        """Return each leaking indicator's worst column, worst first, by Bonferroni's correction."""
        scores = {
            bet: abs(signflip.z_score(self._totals[bet], squares))
            for bet, squares in self._squares.items()
            if squares
        }
        hurdle = stats.norm.isf(FALSE_ALARM / 2 / max(len(scores), 1))
        by_indicator: dict[str, Leak] = {}
        for (column, _), score in sorted(scores.items(), key=lambda item: -item[1]):
            if score > hurdle:
                indicator = self._indicators[column]
                by_indicator.setdefault(indicator, Leak(indicator, column, score))
        return list(by_indicator.values())


def _gains(data: PairData, columns: list[Column]) -> DataFrame:
    """Return each date's gain from two bets on each column, in units of the pair's mean move.

    One bet is long while the column is above its mean so far, and the other while it rises.
    """
    rows = data.features[data.width - 1 : -UNREWARDED]
    values = DataFrame(
        np.where(np.isfinite(rows), rows, np.nan),
        index=data.dates.asi8[:-UNREWARDED],
        columns=[column.key for column in columns],
    )
    returns = np.diff(data.prices.opens[1:]) / data.prices.opens[1:-1]
    returns = (returns / (np.abs(returns).mean() or 1)).astype(np.float32)
    signals = {"level": values - values.expanding().mean(), "change": values.diff()}
    gains = {bet: np.sign(signal).fillna(0).mul(returns, axis=0) for bet, signal in signals.items()}
    return concat(gains, axis=1).swaplevel(axis=1)
