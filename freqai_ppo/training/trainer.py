"""Training a window's members side by side, in worker processes."""

import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy, mean_of
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.errors import TrainingError, logger
from freqai_ppo.files import file_name, stamp
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.job import Job, Member, MemberStatus
from freqai_ppo.training.member import sb3_zip, train_member
from freqai_ppo.training.selection import parts_of
from freqai_ppo.workers.pool import Pool

_POLL = 0.2  # seconds between looks at whether a training was cancelled


@dataclass
class TrainingState:
    """How one window's training stands: its progress, and the members that are done.

    The walk-forward loop makes one for each window, and `fit` passes it to the trainer. The loop
    needs the members after `fit` has returned, for the verdict, the refit and SB3's file.
    """

    total_steps: int = 0
    statuses: dict[int, MemberStatus] = field(default_factory=dict)  # each member's latest
    members: list[Member] = field(default_factory=list)
    refitted: list[Member] = field(default_factory=list)
    cancelled: bool = False  # set by the loop, to stop the wait for the workers

    def note(self, member: int, status: MemberStatus) -> None:
        """Keep a member's latest status."""
        # A new dictionary, since another thread may be reading the old one.
        self.statuses = self.statuses | {member: status}


@dataclass
class Trainer:
    """Hand members to a pool of workers, which it starts when they are first needed.

    Several threads may train at once: their members share the workers.
    """

    new_pool: Callable[[], Pool]
    reward: RewardSpec = field(default_factory=RewardSpec)
    callbacks: Sequence[BaseCallback] = ()
    mode: str = "backtest"
    tensorboard: Path | None = None

    def __post_init__(self) -> None:
        self._pool: Pool | None = None
        self._pool_lock = threading.Lock()
        self._queue_lock = threading.Lock()
        self._closed = False

    def train(self, window: Window, previous: Agent | None, state: TrainingState) -> list[Member]:
        """Run PPO on the window's training rows once for each seed, and return the members.

        With a `previous` agent, each member goes on from its policy.
        """
        config = window.config
        starts = []
        if previous:
            starts = [
                policy.rescaled(previous.scaling, window.scaling, config.conv_width)
                for policy in starts_of(previous)
            ]
        with self._queue_lock:  # the earlier window goes first
            common = self._job(window, window.training, window.scaling)
            jobs = [
                replace(
                    common,
                    start=starts[number % len(starts)] if starts else None,
                    member=number,
                    seed=window.seed(number),
                    name=f"{common.name}_agent{number + 1}",
                )
                for number in range(config.agents)
            ]
            state.total_steps += len(jobs) * common.plan.steps
            futures = self.pool().submit_all(train_member, jobs, state.note)
        members = _members(futures, state)
        state.members += members
        return members

    def refit(self, agent: Agent, window: Window, state: TrainingState) -> Agent:
        """Return the agent once it has learnt from the validation rows too.

        A policy with the verdict "edge" goes on learning. Any other may have been chosen for its
        noise, which more training would deepen: all members start anew, and their mean trades.
        A policy that PPO has not trained stays as it is.
        """
        parts = parts_of(agent.policy, state.members)
        if not parts:
            logger.info(
                "%s %s: no refit, since fit returned a policy that PPO did not train.",
                window.name,
                window.split.label,
            )
            return agent
        restarts = agent.record.validation.verdict != "edge"
        starts = dict.fromkeys(range(window.config.agents)) if restarts else parts
        with self._queue_lock:
            common = self._job(window, window.whole, agent.scaling)
            jobs = [
                replace(
                    common,
                    start=start,
                    member=number,
                    seed=window.seed(f"refit {number}"),
                    name=f"{common.name}_refit{number + 1}",
                    chooses=False,
                )
                for number, start in starts.items()
            ]
            futures = self.pool().submit_all(train_member, jobs)
        members = _members(futures, state)
        state.refitted = members
        policy = mean_of([member.best.policy for member in members if member.best])
        record = replace(
            agent.record,
            steps=agent.record.steps + sum(member.steps for member in members),
            seconds=agent.record.seconds + max(member.ended - member.started for member in members),
            refitted=True,
            restarted=restarts,
        )
        return replace(agent, policy=policy, before_refit=agent.policy, record=record)

    def sb3_zip(self, policy: MlpPolicy, window: Window, state: TrainingState) -> bytes:
        """Return SB3's file of a policy that PPO has trained, or of a mean of such.

        For any other policy it is empty.
        """
        members = state.refitted or state.members
        for member in members:
            if member.best and member.best.key == policy.key:
                return member.best_model
        if not parts_of(policy, members):
            return b""
        markets = Markets((window.validation.pairs[0].market(window.scaling),))
        job = Job(markets, markets, window.config, start=policy)
        member_file = next(member.best_model for member in members if member.best)
        futures = self.pool().submit_all(sb3_zip, [(job, member_file)])
        return _results(futures, state)[0]

    def purge_curves(self, name: str, keep: int) -> None:
        """Delete a panel's TensorBoard curves of this mode, but for its last `keep` windows."""
        root = self._curves_folder(name)
        if not root or not keep:
            return
        prefix = f"{self.mode}_{file_name(name)}_"
        window_ends = {
            folder: folder.name.removeprefix(prefix).split("_")[0]
            for folder in root.glob(f"{prefix}[0-9]*T*Z_*")
        }
        kept = sorted(set(window_ends.values()))[-keep:]
        for folder, end in window_ends.items():
            if end not in kept:
                shutil.rmtree(folder, ignore_errors=True)

    def members_at_once(self) -> int:
        """Return how many members can train side by side."""
        return self.pool().cores

    def pool(self) -> Pool:
        """Return the pool of workers, and start one if there is none that can be used."""
        with self._pool_lock:
            if self._closed:
                raise TrainingError("Training was stopped.")
            if self._pool and self._pool.has_lost_its_folder():
                self._close_pool()
            if not self._pool:
                self._pool = self.new_pool()
            return self._pool

    def stop_workers(self) -> None:
        """End the workers. A later training starts new ones."""
        with self._pool_lock:
            self._close_pool()

    def close(self) -> None:
        """End the workers, and refuse any further training."""
        self._closed = True
        self.stop_workers()

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def _job(self, window: Window, rows: Panel, scaling: Scaling) -> Job:
        """Return what the jobs that train on these rows have in common."""
        markets = rows.markets(scaling), window.validation.markets(scaling)
        training, validation = self.pool().share(markets)
        return Job(
            training,
            validation,
            window.config,
            self.reward,
            self.callbacks,
            tensorboard=self._curves_folder(window.name),
            name=f"{self.mode}_{file_name(window.name)}_{stamp(window.split.end)}",
        )

    def _curves_folder(self, panel_name: str) -> Path | None:
        if not self.tensorboard:
            return None
        coin = panel_name.split("/")[0]
        return self.tensorboard / file_name(coin)


def starts_of(agent: Agent) -> Sequence[MlpPolicy]:
    """Return what the next window's members go on from: the policy, or the members of a mean.

    It is never a refitted policy, which has learnt from rows that are about to validate.
    """
    is_mean = agent.members and agent.judged.biases[0].shape != agent.members[0].biases[0].shape
    return agent.members if is_mean else [agent.judged]


def _members(futures: Sequence[Future], state: TrainingState) -> list[Member]:
    """Wait for the members, of which at least one must have a checkpoint."""
    members = _results(futures, state)
    if not any(member.best for member in members):
        raise TrainingError(
            "Every member's weights became NaN. Lower model_training_parameters.learning_rate."
        )
    return members


def _results(futures: Sequence[Future], state: TrainingState) -> list[Any]:
    """Wait for all the results. At the first failure, drop the tasks that are left and raise it."""
    try:
        while True:
            done, waiting = wait(futures, _POLL, FIRST_EXCEPTION)
            if state.cancelled or any(future.cancelled() for future in futures):
                raise TrainingError("Training was stopped.")
            for future in done:
                future.result()
            if not waiting:
                return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
