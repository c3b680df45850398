"""An edge of a known size, planted in prices that have none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from pandas import Series, concat

from freqai_ppo.controls.subject import pairs_of
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.prices import Prices
from freqai_ppo.market.table import EXPOSURE, dead_band, walk

_CLIP = 3  # standard deviations
_MEMORY = 10  # days: the half-life of the volatility that a drift is in proportion to
_ENTER, _LEAVE = (0, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2), (-1, -0.5, 0, 0.5, 1)
_STRENGTHS = np.geomspace(1e-4, 1, 2000)  # of the drift, in volatilities for a standard deviation


@dataclass(frozen=True)
class Planted:
    folds: Sequence[Fold]
    drifts: Mapping[str, Series]  # by pair and Unix time, the expected return of each action
    best: float  # the expected profit of the best dead band on the feature, in stakes

    def share(self, parts: Sequence[Stretch]) -> float:
        """Of that profit. Expected profits leave out the luck of these candles."""
        return sum(map(self._expected, parts)) / self.best

    def _expected(self, part: Stretch) -> float:
        drift = self.drifts[part.pair].reindex(part.times[:-UNREWARDED], fill_value=0.0)
        exposure = part.ledger.exposure
        return float(exposure @ drift.to_numpy() - part.costs.per_order * _turnover(exposure))


def planted(folds: Sequence[Fold], columns: Mapping[str, int], sharpe: float) -> Planted:
    """Each pair drifts with one of its columns, so that the whole wallet could reach `sharpe`."""
    pairs = pairs_of(folds)
    signals = {pair: _signal(data, columns[pair]) for pair, data in pairs.items()}
    units = {pair: signals[pair] * _volatility(data) for pair, data in pairs.items()}
    traded = {pair: np.zeros(len(signal), bool) for pair, signal in signals.items()}
    for panel, split in folds:
        for data in panel:
            traded[data.spec.pair][data.before(split.end) : data.before(split.until)] = True

    def figures(enter: float, leave: float) -> tuple[float, float, float]:
        """A dead band's profit for each unit of strength, its costs, and its risk over all days."""
        gross, costs, daily = 0.0, 0.0, []
        for pair, data in pairs.items():
            rows, opens = traded[pair], data.prices.opens[1:]
            table = dead_band(signals[pair], enter, leave * enter, data.spec.actions)
            exposure = EXPOSURE[walk(table * (rows & data.usable[:-UNREWARDED])[:, None])]
            gross += exposure @ units[pair]
            costs += data.spec.costs.per_order * _turnover(exposure)
            days = data.dates.asi8[:-UNREWARDED] // DAY
            daily.append(Series(exposure * np.diff(opens) / opens[:-1], days)[rows])
        total = concat(daily).groupby(level=0).sum()
        return gross, costs, total.std(ddof=0) * len(total) / math.sqrt(365) or math.inf

    gross, costs, risks = np.array([figures(*band) for band in product(_ENTER, _LEAVE)]).T
    profits = _STRENGTHS[:, None] * gross - costs
    best = profits.max(axis=1)
    if not (enough := best / risks[profits.argmax(axis=1)] >= sharpe).any():
        raise UserError(
            f"No edge in this feature could reach a Sharpe ratio of {sharpe:g} after costs. Lower "
            "--sharpe, or name another --feature."
        )
    drifts = {pair: _STRENGTHS[enough.argmax()] * unit for pair, unit in units.items()}
    panels = {id(panel): panel for panel, _ in folds}
    new = {key: p.each(lambda d: _drifting(d, drifts[d.spec.pair])) for key, p in panels.items()}
    return Planted(
        [(new[id(panel)], split) for panel, split in folds],
        {pair: Series(own, pairs[pair].dates.asi8[: len(own)]) for pair, own in drifts.items()},
        float(best[enough.argmax()]),
    )


def _signal(data: PairData, column: int) -> NDArray:
    values = data.features[data.width - 1 : -UNREWARDED, column].astype(float)
    values = Series(np.where(np.isfinite(values), values, np.nan))
    return ((values - values.mean()) / values.std()).fillna(0).clip(-_CLIP, _CLIP).to_numpy()


def _volatility(data: PairData) -> NDArray:
    """As it is known when each action is chosen."""
    squares = Series(data.prices.opens[1:-1]).pct_change() ** 2
    candles = _MEMORY * DAY / data.spec.candle_seconds
    return np.sqrt(squares.ewm(halflife=candles).mean().fillna(0).to_numpy())


def _drifting(data: PairData, drift: NDArray) -> PairData:
    """The features stay as they were, so that the planted one is all that there is to find."""
    factors = np.append(np.ones(UNREWARDED), (1 + drift.clip(-0.5, 0.5)).cumprod())[
        : len(data.dates)
    ]
    opens, highs, lows, funding = data.prices.arrays
    plain = Prices.from_opens(opens * factors)
    highs, lows = np.maximum(highs * factors, plain.highs), np.minimum(lows * factors, plain.lows)
    return replace(data, prices=Prices(plain.opens, highs, lows, funding * factors[:, None]))


def _turnover(exposure: NDArray) -> float:
    return float(np.abs(np.diff(exposure, prepend=0, append=0)).sum())
