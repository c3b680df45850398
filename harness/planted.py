"""Generated markets, whose truth is known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.table import EXPOSURE, walk

PERSISTENCE = 0.9  # each feature's AR(1) coefficient
WEIGHTS = np.array([3.0, 2.0, 1.0]) / np.sqrt(14)
REGIME_FLIPS = 0.01  # the chance at each candle
CLONE_CORRELATION = 0.95


@dataclass(frozen=True)
class Chain:
    """A Markov process, and its motion on a grid."""

    path: NDArray  # (candles,)
    grid: NDArray  # (states,), rising
    moves: NDArray  # (states, states), the chance of going from one to another

    def states(self, start: int) -> NDArray:
        return np.searchsorted((self.grid[1:] + self.grid[:-1]) / 2, self.path[start:-UNREWARDED])


@dataclass(frozen=True)
class PlantedMarket:
    """The return that an action earns is expected to be drift * signal * factor."""

    features: NDArray  # (candles, columns), unit variance
    opens: NDArray  # (candles,), quote currency
    planted: NDArray  # the columns that matter, strongest first
    signal: Chain
    factor: Chain
    drift: float
    fee: float
    actions: int

    def expected_profit(self, exposure: NDArray, start: int) -> float:
        """What exposures from candle `start` on earn after fees, with the market's noise out."""
        expected = (self.drift * self.signal.path * self.factor.path)[start : start + len(exposure)]
        turnover = np.abs(np.diff(exposure, prepend=0, append=0)).sum()
        return float(exposure @ expected - self.fee * turnover)

    def best_exposure(self, start: int) -> NDArray:
        """The best causal policy's, by value iteration."""
        exposure = EXPOSURE[: self.actions, None, None]
        earned = exposure * self.drift * np.outer(self.signal.grid, self.factor.grid)
        costs = self.fee * np.abs(exposure[:, None] - exposure)  # by position and action
        values = np.zeros_like(earned)  # by position, signal and factor
        for _ in range(150):
            choices = earned + self.signal.moves @ values @ self.factor.moves.T - costs
            values = choices.max(axis=1)
        best = choices.argmax(axis=1)[:, self.signal.states(start), self.factor.states(start)]
        return EXPOSURE[walk(np.pad(best.T, ((0, 0), (0, 3 - self.actions))))]

    def share_of_best(self, exposure: NDArray, start: int) -> float:
        best = self.expected_profit(self.best_exposure(start), start)
        return self.expected_profit(exposure, start) / best


def planted_market(
    seed: int,
    *,
    candles: int = 20_000,
    columns: int = 64,
    correlation: float = 0.2,
    volatility: float = 0.003,
    fee: float = 0.0005,
    actions: int = 3,
    form: str = "linear",
    clones: int = 0,
    heavy_tails: bool = False,
) -> PlantedMarket:
    """AR(1) features, a few of which foretell returns. The defaults give the 64-feature market.

    A `linear` signal is three features, weighted 3:2:1. With `regime`, a fourth, which is 1 or -1,
    flips it. An `interaction` is the product of two. `clones` noisy copies of each planted feature
    take the place of other columns.
    """
    rng = np.random.default_rng(seed)
    features = _autoregressive(rng, (candles, columns), PERSISTENCE)
    order = rng.permutation(columns)
    planted = order[: {"linear": 3, "regime": 4, "interaction": 2}[form]]
    signal = _gaussian_chain(features[:, order[:3]] @ WEIGHTS)
    factor = Chain(np.ones(candles), np.ones(1), np.ones((1, 1)))
    if form == "interaction":
        signal, factor = (_gaussian_chain(features[:, column].copy()) for column in planted)
    elif form == "regime":
        regime = np.where(rng.random(candles) < REGIME_FLIPS, -1, 1).cumprod()
        features[:, planted[3]] = regime
        moves = np.abs(np.eye(2) - REGIME_FLIPS)
        factor = Chain(regime, np.array([-1.0, 1.0]), moves)
    copies = order[len(planted) : len(planted) * (1 + clones)]
    features[:, copies] *= np.sqrt(1 - CLONE_CORRELATION**2)
    features[:, copies] += CLONE_CORRELATION * features[:, np.repeat(planted, clones)]

    noise = clustered_noise(rng, candles) if heavy_tails else rng.standard_normal(candles)
    earned = correlation * signal.path * factor.path + np.sqrt(1 - correlation**2) * noise
    growth = np.concatenate([np.zeros(UNREWARDED), volatility * earned[:-UNREWARDED].cumsum()])
    drift = volatility * correlation
    return PlantedMarket(
        features, 100 * np.exp(growth), planted, signal, factor, drift, fee, actions
    )


def clustered_noise(rng: np.random.Generator, candles: int) -> NDArray:
    """Unit variance, with Student's tails (4 degrees of freedom) and volatility that lingers."""
    volatility = np.exp(0.5 * _autoregressive(rng, (candles,), 0.98) - 0.25)
    return volatility * rng.standard_t(4, candles) / np.sqrt(2)


def _autoregressive(
    rng: np.random.Generator, shape: tuple[int, ...], persistence: float
) -> NDArray:
    values = rng.standard_normal(shape)
    values[1:] *= np.sqrt(1 - persistence**2)
    for row in range(1, len(values)):
        values[row] += persistence * values[row - 1]
    return values


def _gaussian_chain(path: NDArray) -> Chain:
    grid = np.linspace(-4.5, 4.5, 181)
    moves = np.exp(-((grid - PERSISTENCE * grid[:, None]) ** 2) / (2 * (1 - PERSISTENCE**2)))
    return Chain(path, grid, moves / moves.sum(axis=1, keepdims=True))
