"""What passes between the parent and a worker: one agent's job, its progress and its outcome."""

from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import NDArray

from freqai_ppo.market.candles import Market
from freqai_ppo.settings import Learning
from freqai_ppo.training.metrics import Score
from freqai_ppo.training.network import Network
from freqai_ppo.training.shaping import Shaping


@dataclass(frozen=True)
class Job:
    training: Market
    validation: Market
    learning: Learning
    seed: int
    tensorboard: Path | None = None
    shaping: Shaping = field(default_factory=Shaping)
    start: Network | None = None  # the policy to go on from, in this job's scaling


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
    network: Network
    state: dict[str, NDArray]  # the whole SB3 policy, with its value network


@dataclass(frozen=True)
class Outcome:
    best: Checkpoint | None  # None if every checkpoint held NaN
    tried: list[NDArray]  # each checkpoint's exposure on the validation rows
    curve: list[tuple[int, float]]  # steps and validation log return, at each evaluation
    steps: int
    started: float  # Unix time
    ended: float
