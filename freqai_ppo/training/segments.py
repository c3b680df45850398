"""The rows of exact rollouts: segments of consecutive candles, drawn by date for all pairs."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.kernels.rows import Rows
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.exact import relative_volatility, reward_table
from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.market.reward_spec import RewardSpec

DRIFT_Z = 2.0  # standard errors, up to which a window's mean return is taken for luck


class Segments:
    """A panel's steps with all their rewards, handed out in segments of `length` steps.

    Steps are numbered through all pairs in turn, and each pass visits every step once.

    The pairs of one date stay together, so a batch's gradient is as noisy as the evidence is:
    twelve pairs that move as one count as one. The group lasso measures features by that noise.
    """

    def __init__(self, markets: Markets, reward: RewardSpec, length: int, seed: int) -> None:
        each = markets.each
        dates = [
            numbers[market.steps]
            for market, numbers in zip(each, markets.dates_of_each, strict=True)
        ]
        self._dates = np.concatenate(dates, dtype=np.int32)  # (steps,), each date's number
        self.rows = Rows([market.inputs for market in each], [market.steps for market in each])
        self.done = np.concatenate([market.episode_ends for market in each])  # (steps,)
        self.rewards = _rewards(markets, reward, self._dates)  # (positions, actions, steps)
        self._length = length
        self._rng = np.random.default_rng(seed)
        self._starts = np.zeros(0, int)  # the first steps of the segments that are yet to be drawn

    def draw(self, count: int) -> NDArray:
        """Return the next segments' steps, and the step after each: (length + 1, count)."""
        while len(self._starts) < count:
            self._starts = np.append(self._starts, self._one_pass())
        starts = self._starts[:count]
        self._starts = self._starts[count:]
        return (starts + np.arange(self._length + 1)[:, None]) % len(self.done)

    def _one_pass(self) -> NDArray:
        """Return the first steps of segments that cover all steps, shuffled by date."""
        dates = self._dates
        offset = self._rng.choice(dates)
        starts = np.flatnonzero((dates - offset) % self._length == 0)
        rank_by_date = self._rng.random(dates.max() + 1)
        return starts[np.argsort(rank_by_date[dates[starts]], kind="stable")]


def unproven_drift(moves: NDArray, dates: NDArray) -> float:
    """Return the part of the mean move that may be luck: what a non-negative garrote takes away.

    A lasso on the features leaves the policy free to lean to whichever side happened to win, and
    nothing about a market is harder to measure than its mean.
    """
    by_date = np.bincount(dates, moves)
    squared_luck = DRIFT_Z**2 * np.square(by_date).sum()
    squared_total = by_date.sum() ** 2
    share = squared_luck / squared_total if squared_total > squared_luck else 1
    return float(moves.mean() * share)


def _rewards(markets: Markets, reward: RewardSpec, dates: NDArray) -> NDArray:
    """Return every position and action's reward, less the unproven drift.

    They are in units of each pair's recent volatility, so that a wild coin cannot drown a calm one.
    """
    relative = []  # by pair, the recent volatility over the usual one: (steps,)
    usual = []
    scaled_moves = []
    for market in markets.each:
        moves = np.expm1(candle_returns(market.prices.opens))[market.steps]
        relative.append(relative_volatility(market))
        usual.append(moves.std() or 1.0)
        scaled_moves.append(moves / (usual[-1] * relative[-1]))
    drift = unproven_drift(np.concatenate(scaled_moves), dates)
    del scaled_moves

    actions = markets.each[0].actions
    rewards = np.empty((actions, actions, len(dates)), np.float32)
    first = 0
    for market, volatility, recent in zip(markets.each, usual, relative, strict=True):
        # A copy of the prices, so that the arrays which they cache are freed with it.
        uncached = replace(market, prices=market.prices[:])
        table = reward_table(uncached, reward.function, drift * (volatility * recent))
        stop = first + len(recent)
        rewards[..., first:stop] = table * (reward.gain(market, "per_candle") / recent)
        first = stop
    return rewards
