"""What a worker is given for one PPO run, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.evaluation.verdict import Score
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.plan import Plan, plan


@dataclass(frozen=True)
class Job:
    """All that one member needs: its rows, its settings and its seed."""

    training: Markets
    validation: Markets
    config: TrainConfig
    reward: RewardSpec = field(default_factory=RewardSpec)
    callbacks: Sequence[BaseCallback] = ()  # the user's
    start: MlpPolicy | None = None  # the policy to go on from, in this job's scaling
    tensorboard: Path | None = None
    member: int = 0  # its number, which sets the strength of an exact run's lasso
    seed: int = 0
    name: str = ""  # sets its files apart from those of other pairs, windows and members
    chooses: bool = True  # among checkpoints. If not, as in a refit, the last one stands.

    @property
    def plan(self) -> Plan:
        """The rollouts, updates and evaluations that fit its rows."""
        usual = plan(self.config, self.training.steps, len(self.training.each))
        return usual if self.chooses else replace(usual, eval_steps=usual.steps)


@dataclass(frozen=True)
class MemberStatus:
    """What a member reports at each evaluation."""

    steps: int  # so far
    score: Score
    started: float  # Unix time
    reported: float


@dataclass(frozen=True)
class Checkpoint:
    """A member's policy at one evaluation, with its result on the validation rows."""

    steps: int
    score: Score
    policy: MlpPolicy
    key: str  # of the policy, as it was trained
    exposure: NDArray  # (validation rows,): the verdict corrects for each that could have won


@dataclass(frozen=True)
class Member:
    """The outcome of one PPO run."""

    best: Checkpoint | None  # None if every checkpoint held NaN
    best_model: bytes  # that checkpoint, as SB3 saved it
    tried: list[Checkpoint]  # all that could have been the best
    curve: list[tuple[int, float]]  # steps and validation log return, at each evaluation
    steps: int
    started: float  # Unix time
    ended: float
    number: int = 0  # as in its job
