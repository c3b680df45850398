"""The rows of exact rollouts: stretches of consecutive candles, drawn by date for all pairs."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.candles import Markets
from freqai_ppo.market.exact import reward_table, turbulence
from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.market.reward_spec import RewardSpec

DRIFT_Z = 2.0  # standard errors, up to which a window's mean return is taken for luck


def unproven_drift(moves: NDArray, dates: NDArray) -> float:
    """The part of the mean return that a non-negative garrote takes away.

    A lasso on the inputs leaves the policy free to lean to whichever side happened to win, and
    nothing about a market is harder to measure than its mean.
    """
    by_date = np.bincount(dates, moves)
    luck, total = DRIFT_Z**2 * np.square(by_date).sum(), by_date.sum() ** 2
    return float(moves.mean() * (luck / total if total > luck else 1))


class Stretches:
    """Each pass visits every row once. Steps are numbered through all pairs in turn.

    The pairs of one date stay together, so a batch's gradient is as noisy as the evidence is:
    twelve pairs that move as one count as one. The group lasso measures inputs by that noise.
    """

    def __init__(self, markets: Markets, reward: RewardSpec, length: int, seed: int) -> None:
        self._markets, self._length, each = markets, length, markets.each
        self._firsts = np.cumsum([0, *(len(market.steps) for market in each)])
        self._stacked = [market.inputs.stacked for market in each]
        each_dates = zip(each, markets.dates_of_each, strict=True)
        self._dates = np.concatenate([own[market.steps] for market, own in each_dates])
        # In units of each pair's recent volatility, so that a wild coin cannot drown a calm one.
        moves = [np.expm1(candle_returns(m.prices.opens))[m.steps] for m in each]
        recent = list(map(turbulence, each))
        units = [(own.std() or 1.0) * now for own, now in zip(moves, recent, strict=True)]
        drift = unproven_drift(np.concatenate(moves) / np.concatenate(units), self._dates)
        tables = [
            reward_table(market, reward.function, drift * unit)
            * (reward.gain(market, "per_candle") / now)
            for market, unit, now in zip(each, units, recent, strict=True)
        ]
        self.rewards = np.concatenate(tables, axis=2, dtype=np.float32)
        self.done = np.concatenate([market.episode_ends for market in each])
        self._starts = self._passes(np.random.default_rng(seed))

    def draw(self, count: int) -> NDArray:
        """The next stretches' steps, and the one after each: (length + 1, count)."""
        starts = np.fromiter(islice(self._starts, count), int, count)
        return (starts + np.arange(self._length + 1)[:, None]) % len(self.done)

    def inputs(self, steps: NDArray, columns: NDArray) -> NDArray:
        """(*steps.shape, columns)"""
        found = np.empty((*steps.shape, len(columns)), np.float32)
        pairs = np.searchsorted(self._firsts, steps, "right") - 1
        for pair, (market, stacked) in enumerate(
            zip(self._markets.each, self._stacked, strict=True)
        ):
            own = pairs == pair
            rows = stacked[market.steps[steps[own] - self._firsts[pair]]]
            found[own] = rows if len(columns) == rows.shape[1] else rows.take(columns, axis=1)
        return found

    def _passes(self, rng: np.random.Generator) -> Iterator[int]:
        dates = self._dates
        while True:
            starts = np.flatnonzero((dates - rng.choice(dates)) % self._length == 0)
            turn = rng.random(dates.max() + 1)[dates[starts]]
            yield from starts[np.argsort(turn, kind="stable")].tolist()
