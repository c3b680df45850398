"""What passes between the parent and a worker: one agent's job, its progress and its outcome."""

from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import NDArray

from freqai_ppo.agent.mlp import MlpPolicy
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.evaluation.metrics import Score
from freqai_ppo.market.candles import Market
from freqai_ppo.training.reward_spec import RewardSpec


@dataclass(frozen=True)
class Job:
    training: Market
    validation: Market
    learning: TrainConfig
    seed: int
    tensorboard: Path | None = None
    shaping: RewardSpec = field(default_factory=RewardSpec)
    start: MlpPolicy | None = None  # the policy to go on from, in this job's scaling


@dataclass(frozen=True)
class Progress:
    steps: int  # so far, of this agent
    score: Score  # of its latest checkpoint
    started: float  # Unix time
    reported: float


@dataclass(frozen=True)
class Checkpoint:
    steps: int
    score: Score
    policy: MlpPolicy
    state: dict[str, NDArray]  # the whole SB3 policy, with its value network


@dataclass(frozen=True)
class Outcome:
    best: Checkpoint | None  # None if every checkpoint held NaN
    tried: list[NDArray]  # each checkpoint's exposure on the validation rows
    curve: list[tuple[int, float]]  # steps and validation log return, at each evaluation
    steps: int
    started: float  # Unix time
    ended: float
