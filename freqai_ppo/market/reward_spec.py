"""A user's own reward or environment, on its way to the workers."""

from dataclasses import dataclass, replace
from itertools import product

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.batched import BatchedEnv
from freqai_ppo.market.candles import Market
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.exact import lone_rewards
from freqai_ppo.market.ledger import candle_returns
from freqai_ppo.market.rewards import Reward
from freqai_ppo.market.table import EXPOSURE

_TRIAL_RETURNS = (0.0001, 0.001, 0.01, 0.1, 1)  # standard deviations of a step's log return
_TRIAL_STEPS = 256


@dataclass(frozen=True)
class RewardSpec:
    function: Reward | None = None
    env: type[MarketEnv] = MarketEnv
    columns: tuple[str, ...] = ()  # of the strategy's frame, for the reward to read
    source: str = ""  # a digest of the code that defines them

    @property
    def is_own(self) -> bool:
        return self.function is not None or self.env is not MarketEnv

    def is_timed(self) -> bool:
        """Say whether the function needs more than one step, so that actions must be sampled.

        It is tried on steps from the calmest to ruin. `reward_table` checks the real ones too.
        """
        if self.function is None:
            return False
        rng = np.random.default_rng(0)
        try:
            function = cloudpickle.loads(cloudpickle.dumps(self.function))  # it may keep a state
            for size, lean in product(_TRIAL_RETURNS, (0, -2, 2)):
                earned = size * rng.normal(lean, 1, _TRIAL_STEPS)
                side, before = rng.choice(EXPOSURE, (2, _TRIAL_STEPS))
                columns = {name: rng.uniform(0.1, 1, _TRIAL_STEPS) for name in self.columns}
                with np.errstate(all="ignore"):
                    lone_rewards(function, earned, side, np.abs(side - before), columns)
        except Exception:  # if it is a fault of the reward's, sampling shows it
            return True
        return False

    def plain(self, market: Market, reward: str, start: int = 0) -> MarketEnv:
        if self.function is None:
            return self.env(market, reward, start)
        return _FunctionEnv(market, reward, start, self.function)

    def sample(self, market: Market, reward: str) -> NDArray:
        """The rewards of a policy that changes its position at random, now and then."""
        rng, market = np.random.default_rng(0), replace(market, levels=0)
        actions = rng.integers(0, market.actions, (25, 16)).repeat(8, axis=0)
        if self.env is MarketEnv:
            starts = np.arange(16) * len(market.steps) // 16
            batched = BatchedEnv(market, reward, starts, self.function)
            return np.array([batched.step(row)[1] for row in actions])
        env = self.plain(market, reward)
        env.reset(seed=0)
        return np.array([env.step(action)[1] for action in actions.T.ravel().tolist()])

    def gain(self, market: Market, reward: str) -> float:
        """What brings rewards to a size of about one. PPO learns nothing from candle returns."""
        spread = market.costs.leverage * candle_returns(market.prices.opens)[market.steps].std()
        if self.is_own:
            like = RewardSpec(env=MarketEnv if self.env is MarketEnv else _PlainEnv)
            spread *= self.sample(market, reward).std() / (like.sample(market, reward).std() or 1)
        return 1 / (spread or 1.0)


class _PlainEnv(MarketEnv):
    """The built-in reward, sampled in the way that a user's environment is."""


class _FunctionEnv(MarketEnv):
    """A vectorised reward, for one episode."""

    def __init__(self, market: Market, reward: str, start: int, function: Reward) -> None:
        super().__init__(market, reward, start)
        self._function = function

    def calculate_reward(self, action: int) -> float:
        step = self.latest
        arrays = (step.log_return, step.position, step.turnover, step.duration)
        columns = {name: np.atleast_1d(value) for name, value in step.columns.items()}
        log_return, position, turnover, duration = map(np.atleast_1d, arrays)
        step = type(step)(log_return, position, turnover, duration, columns, step.memory)
        return np.asarray(self._function(step)).item()
