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
from freqai_ppo.market.rewards import Reward, Step
from freqai_ppo.market.table import EXPOSURE

_TEST_RETURNS = (0.0001, 0.001, 0.01, 0.1, 1)  # standard deviations of a step's log return
_TEST_STEPS = 256
# The random policy whose rewards are sampled
_EPISODES = 16
_CHOICES = 25  # of a position, in each episode
_HELD_FOR = 8  # candles


@dataclass(frozen=True)
class RewardSpec:
    """The reward to train on: the built-in one, a user's function, or a user's environment."""

    function: Reward | None = None
    env: type[MarketEnv] = MarketEnv
    columns: tuple[str, ...] = ()  # of the strategy's frame, for the reward to read
    source: str = ""  # a digest of the code that defines them

    @property
    def is_own(self) -> bool:
        """Whether the user has replaced the built-in reward."""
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
            for size, lean in product(_TEST_RETURNS, (0, -2, 2)):
                earned = size * rng.normal(lean, 1, _TEST_STEPS)
                side, before = rng.choice(EXPOSURE, (2, _TEST_STEPS))
                columns = {name: rng.uniform(0.1, 1, _TEST_STEPS) for name in self.columns}
                with np.errstate(all="ignore"):
                    lone_rewards(function, earned, side, np.abs(side - before), columns)
        except Exception:  # if it is a fault of the reward's, sampling shows it
            return True
        return False

    def plain(self, market: Market, reward: str, start: int = 0) -> MarketEnv:
        """Return an environment of one episode that pays this reward."""
        if self.function is None:
            return self.env(market, reward, start)
        return _FunctionEnv(market, reward, start, self.function)

    def sample(self, market: Market, reward: str) -> NDArray:
        """Return the rewards of a policy that changes its position at random, now and then."""
        market = replace(market, levels=0)
        rng = np.random.default_rng(0)
        actions = rng.integers(0, market.actions, (_CHOICES, _EPISODES)).repeat(_HELD_FOR, axis=0)
        if self.env is MarketEnv:
            starts = np.arange(_EPISODES) * len(market.steps) // _EPISODES
            batched = BatchedEnv(market, reward, starts, self.function)
            return np.array([batched.step(row)[1] for row in actions])
        env = self.plain(market, reward)
        env.reset(seed=0)
        return np.array([env.step(action)[1] for action in actions.T.ravel().tolist()])

    def gain(self, market: Market, reward: str) -> float:
        """Return the factor that brings rewards to a size of about one.

        PPO learns nothing from rewards as small as a candle's return.
        """
        spread = market.volatility
        if self.is_own:
            built_in = RewardSpec(env=MarketEnv if self.env is MarketEnv else _PlainEnv)
            built_in_spread = built_in.sample(market, reward).std()
            spread *= self.sample(market, reward).std() / (built_in_spread or 1)
        return 1 / (spread or 1.0)


class _PlainEnv(MarketEnv):
    """The built-in reward, sampled in the way that a user's environment is."""


class _FunctionEnv(MarketEnv):
    """An environment of one episode that pays a vectorised reward."""

    def __init__(self, market: Market, reward: str, start: int, function: Reward) -> None:
        super().__init__(market, reward, start)
        self._function = function

    def calculate_reward(self, action: int) -> float:
        latest = self.latest
        step = Step(
            log_return=np.atleast_1d(latest.log_return),
            position=np.atleast_1d(latest.position),
            turnover=np.atleast_1d(latest.turnover),
            duration=np.atleast_1d(latest.duration),
            columns={name: np.atleast_1d(value) for name, value in latest.columns.items()},
            memory=latest.memory,
        )
        return np.asarray(self._function(step)).item()
