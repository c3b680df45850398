"""An edge of a known size, planted in prices that have none.

Each pair's price drifts with one of its features. The yardstick is the best dead band: a rule that
enters when that feature passes one threshold, and leaves when it falls back past another.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from pandas import Series, concat

from freqai_ppo.controls.experiment import pairs_of
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.prices import Prices
from freqai_ppo.market.table import EXPOSURE, FLAT, dead_band, walk

_CLIP = 3  # standard deviations
_VOLATILITY_HALF_LIFE = 10  # days. A drift is in proportion to that volatility.
_LARGEST_DRIFT = 0.5  # on one candle
_ENTER = (0, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2)  # standard deviations
_LEAVE = (-1, -0.5, 0, 0.5, 1)  # shares of the threshold to enter
_STRENGTHS = np.geomspace(1e-4, 1, 2000)  # of the drift, in volatilities for a standard deviation


@dataclass(frozen=True)
class Planted:
    """Folds with a planted edge, and the truth about it."""

    folds: Sequence[Fold]
    drifts: Mapping[str, Series]  # by pair and Unix time, the expected return of each action
    best: float  # the expected profit of the best dead band on the feature, in stakes

    def share(self, stretches: Sequence[Stretch]) -> float:
        """Return these trades' expected profit, as a share of the best dead band's.

        Expected profits leave out the luck of these candles.
        """
        return sum(map(self._expected_profit, stretches)) / self.best

    def _expected_profit(self, stretch: Stretch) -> float:
        drift = self.drifts[stretch.pair].reindex(stretch.times[:-UNREWARDED], fill_value=0.0)
        exposure = stretch.ledger.exposure
        return float(exposure @ drift.to_numpy() - stretch.per_order[0] * _turnover(exposure))


@dataclass(frozen=True)
class _Carrier:
    """A pair, and the feature that is to carry its edge."""

    data: PairData
    signal: NDArray  # (actions,), the feature in standard deviations
    unit_drift: NDArray  # (actions,), the expected return at a strength of one
    is_traded: NDArray  # (actions,), whether a fold trades that candle


def planted(folds: Sequence[Fold], columns: Mapping[str, int], sharpe: float) -> Planted:
    """Make each pair drift with one of its columns, so that the whole wallet could reach `sharpe`.

    `columns` has the column's index for each pair.
    """
    carriers = {
        pair: _carrier(data, columns[pair], folds) for pair, data in pairs_of(folds).items()
    }
    strength, best_profit = _least_strength(list(carriers.values()), sharpe)
    drifts = {
        pair: Series(strength * carrier.unit_drift, carrier.data.dates.asi8[:-UNREWARDED])
        for pair, carrier in carriers.items()
    }

    def drifting(data: PairData) -> PairData:
        return _with_drift(data, drifts[data.spec.pair].to_numpy())

    # Folds that share a panel must go on sharing one, or each would be copied to the workers.
    panels = {id(panel): panel for panel, _ in folds}
    new_panels = {key: panel.each(drifting) for key, panel in panels.items()}
    return Planted([(new_panels[id(panel)], split) for panel, split in folds], drifts, best_profit)


def _carrier(data: PairData, column: int, folds: Sequence[Fold]) -> _Carrier:
    signal = _standardised(data.features[data.width - 1 : -UNREWARDED, column])
    is_traded = np.zeros(len(signal), bool)
    for panel, split in folds:
        if any(other.spec.pair == data.spec.pair for other in panel):
            is_traded[data.before(split.end) : data.before(split.until)] = True
    return _Carrier(data, signal, signal * _volatility(data), is_traded)


def _least_strength(carriers: Sequence[_Carrier], sharpe: float) -> tuple[float, float]:
    """Return the least strength that gives the best dead band this Sharpe ratio, and its profit."""
    bands = [_band_figures(carriers, enter, leave) for enter, leave in product(_ENTER, _LEAVE)]
    gross, costs, risks = np.array(bands).T
    profits = _STRENGTHS[:, None] * gross - costs  # (strengths, bands)
    best_profits = profits.max(axis=1)
    is_enough = best_profits / risks[profits.argmax(axis=1)] >= sharpe
    if not is_enough.any():
        raise UserError(
            f"No edge in this feature could reach a Sharpe ratio of {sharpe:g} after costs. Lower "
            "--sharpe, or name another --feature."
        )
    least = is_enough.argmax()
    return _STRENGTHS[least], float(best_profits[least])


def _band_figures(
    carriers: Sequence[_Carrier], enter: float, leave: float
) -> tuple[float, float, float]:
    """Return a dead band's expected profit at a strength of one, its costs, and its risk.

    A profit over that risk is a yearly Sharpe ratio.
    """
    gross = 0.0
    costs = 0.0
    gains = []
    for carrier in carriers:
        data = carrier.data
        table = dead_band(carrier.signal, enter, leave * enter, data.spec.actions)
        table[~(carrier.is_traded & data.usable[:-UNREWARDED])] = FLAT
        exposure = EXPOSURE[walk(table)]
        gross += exposure @ carrier.unit_drift
        costs += data.spec.costs.per_order * _turnover(exposure)
        opens = data.prices.opens[1:]
        days = data.dates.asi8[:-UNREWARDED] // DAY
        gains.append(Series(exposure * np.diff(opens) / opens[:-1], days)[carrier.is_traded])
    daily = concat(gains).groupby(level=0).sum()
    risk = daily.std(ddof=0) * len(daily) / math.sqrt(365)
    return gross, costs, risk or math.inf


def _standardised(values: NDArray) -> NDArray:
    """Return a feature in clipped standard deviations, with zero where it has no reading."""
    known = Series(np.where(np.isfinite(values), values, np.nan), dtype=float)
    return ((known - known.mean()) / known.std()).fillna(0).clip(-_CLIP, _CLIP).to_numpy()


def _volatility(data: PairData) -> NDArray:
    """Return the recent volatility of a candle's return, as it is known at each action."""
    squares = Series(data.prices.opens[1:-1]).pct_change() ** 2
    half_life = _VOLATILITY_HALF_LIFE * DAY / data.spec.candle_seconds
    return np.sqrt(squares.ewm(halflife=half_life).mean().fillna(0).to_numpy())


def _with_drift(data: PairData, drift: NDArray) -> PairData:
    """Return the pair with this drift added to what each action earns.

    The features stay as they were, so that the planted one is all that there is to find.
    """
    growth = (1 + drift.clip(-_LARGEST_DRIFT, _LARGEST_DRIFT)).cumprod()
    factors = np.append(np.ones(UNREWARDED), growth)[: len(data.dates)]
    opens, highs, lows, funding = data.prices.arrays
    # A candle must still reach from its open to the next.
    plain = Prices.from_opens(opens * factors)
    prices = Prices(
        plain.opens,
        np.maximum(highs * factors, plain.highs),
        np.minimum(lows * factors, plain.lows),
        funding * factors[:, None],
    )
    return replace(data, prices=prices)


def _turnover(exposure: NDArray) -> float:
    """Return the sum of all orders in stakes, from a flat start to a flat end."""
    return float(np.abs(np.diff(exposure, prepend=0, append=0)).sum())
