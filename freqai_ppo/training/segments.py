"""The rows of exact rollouts: stretches of consecutive candles, drawn by date for all pairs."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.kernels.rows import Rows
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
        self._length, each = length, markets.each
        self.rows = Rows([m.inputs for m in each], [m.steps for m in each])
        self.done = np.concatenate([market.episode_ends for market in each])
        each_dates = zip(each, markets.dates_of_each, strict=True)
        self._dates = np.concatenate([own[m.steps] for m, own in each_dates], dtype=np.int32)
        self.rewards = _rewards(markets, reward, self._dates)
        self._rng, self._starts = np.random.default_rng(seed), np.zeros(0, int)

    def reseeded(self, seed: int) -> Self:
        """The same rows, for another member."""
        other = copy(self)
        other._rng, other._starts = np.random.default_rng(seed), np.zeros(0, int)
        return other

    def starts(self, count: int) -> NDArray:
        """The next stretches' first steps."""
        while len(self._starts) < count:
            self._starts = np.append(self._starts, self._pass())
        found, self._starts = self._starts[:count], self._starts[count:]
        return found

    def draw(self, count: int) -> NDArray:
        """The next stretches' steps, and the one after each: (length + 1, count)."""
        return (self.starts(count) + np.arange(self._length + 1)[:, None]) % len(self.done)

    def _pass(self) -> NDArray:
        dates, rng = self._dates, self._rng
        starts = np.flatnonzero((dates - rng.choice(dates)) % self._length == 0)
        turn = rng.random(dates.max() + 1)[dates[starts]]
        return starts[np.argsort(turn, kind="stable")]


def _rewards(markets: Markets, reward: RewardSpec, dates: NDArray) -> NDArray:
    """In units of each pair's recent volatility, so that a wild coin cannot drown a calm one."""
    each = markets.each
    moves = [np.expm1(candle_returns(m.prices.opens))[m.steps] for m in each]
    recent, spreads = list(map(turbulence, each)), [own.std() or 1.0 for own in moves]
    for own, spread, now in zip(moves, spreads, recent, strict=True):
        own /= spread * now
    drift = unproven_drift(np.concatenate(moves), dates)
    del moves
    found = np.empty((each[0].actions, each[0].actions, len(dates)), np.float32)
    parts = np.split(found, np.cumsum([len(now) for now in recent])[:-1], axis=2)
    for market, spread, now, part in zip(each, spreads, recent, parts, strict=True):
        alone = replace(market, prices=market.prices[:])  # what it caches goes with it
        table = reward_table(alone, reward.function, drift * (spread * now))
        part[:] = table * (reward.gain(market, "per_candle") / now)
    return found
