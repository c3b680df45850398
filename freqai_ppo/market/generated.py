"""Generated markets, whose truth is known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.table import EXPOSURE, Positions, walk

PERSISTENCE = 0.9  # each feature's AR(1) coefficient
WEIGHTS = np.array([3.0, 2.0, 1.0]) / np.sqrt(14)


@dataclass(frozen=True)
class PlantedMarket:
    """AR(1) features, three of which foretell the return that an action earns."""

    features: NDArray  # (candles, columns), unit variance
    opens: NDArray  # (candles,), quote currency
    planted: NDArray  # (3,), the columns that matter, strongest first
    drift: float  # expected log return for each unit of signal
    fee: float

    @property
    def signal(self) -> NDArray:
        return self.features[:, self.planted] @ WEIGHTS

    def expected_profit(self, positions: Positions, start: int) -> float:
        """What positions from candle `start` on earn after fees, with the market's noise out."""
        exposure = EXPOSURE[positions]
        gross = self.drift * exposure @ self.signal[start : start + len(exposure)]
        return float(gross - self.fee * np.abs(np.diff(exposure, prepend=0, append=0)).sum())

    def best_positions(self, start: int) -> Positions:
        """The best causal policy's positions, by value iteration over signal and position."""
        grid = np.linspace(-5, 5, 501)
        moves = np.exp(-((grid - PERSISTENCE * grid[:, None]) ** 2) / (2 * (1 - PERSISTENCE**2)))
        moves /= moves.sum(axis=1, keepdims=True)
        costs = self.fee * np.abs(EXPOSURE[:, None] - EXPOSURE)  # (position, action)
        values = np.zeros((len(grid), 3))
        for _ in range(200):
            choices = (self.drift * np.outer(grid, EXPOSURE) + moves @ values)[:, None] - costs
            values = choices.max(axis=2)
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, self.signal[start:-UNREWARDED])
        return walk(choices.argmax(axis=2)[nearest])


def planted_market(
    seed: int,
    *,
    candles: int = 20_000,
    columns: int = 64,
    correlation: float = 0.2,
    volatility: float = 0.003,
    fee: float = 0.0005,
) -> PlantedMarket:
    """The defaults give the 64-feature market; `correlation=0` gives a random walk."""
    rng = np.random.default_rng(seed)
    planted = rng.choice(columns, 3, replace=False)
    features = rng.standard_normal((candles, columns))
    features[1:] *= np.sqrt(1 - PERSISTENCE**2)
    for row in range(1, candles):
        features[row] += PERSISTENCE * features[row - 1]
    noise = np.sqrt(1 - correlation**2) * rng.standard_normal(candles)
    earned = volatility * (correlation * features[:, planted] @ WEIGHTS + noise)
    opens = 100 * np.exp(np.concatenate([np.zeros(UNREWARDED), earned[:-UNREWARDED].cumsum()]))
    return PlantedMarket(features, opens, planted, volatility * correlation, fee)


def reverting_prices(
    seed: int, candles: int, *, correlation: float, volatility: float = 0.003, lookback: int = 12
) -> NDArray:
    """Prices whose next return leans against the last `lookback`; at correlation 0, a random walk.

    The result is (candles + 1,): candle t opens at price t and closes at price t + 1.
    """
    returns = volatility * np.random.default_rng(seed).standard_normal(candles)
    pull = correlation / np.sqrt(lookback)
    for candle in range(lookback, candles):
        returns[candle] -= pull * returns[candle - lookback : candle].sum()
    return 100 * np.exp(np.concatenate([[0.0], returns.cumsum()]))
