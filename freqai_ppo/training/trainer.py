"""Training a window's members side by side."""

import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy, mean_of
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.errors import TrainingError, logger
from freqai_ppo.files import file_name, stamp
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.job import STOCK_MODEL, TRAIN_MEMBER, Job, Member, Status
from freqai_ppo.training.selection import parts_of
from freqai_ppo.workers.pool import Pool


@dataclass
class Run:
    """How a window's training stands, for the thread that waits for it."""

    total_steps: int = 0
    statuses: dict[int, Status] = field(default_factory=dict)  # each member's latest
    members: list[Member] = field(default_factory=list)  # once they are done
    refitted: list[Member] = field(default_factory=list)
    cancelled: bool = False

    def note(self, member: int, status: Status) -> None:
        self.statuses = self.statuses | {member: status}


@dataclass
class Trainer:
    """Several threads may train at once: their members share the workers."""

    new_pool: Callable[[], Pool]
    reward: RewardSpec = field(default_factory=RewardSpec)
    callbacks: Sequence[BaseCallback] = ()
    mode: str = "backtest"
    tensorboard: Path | None = None
    device: None = None

    def __post_init__(self) -> None:
        self.runs: WeakKeyDictionary[Window, Run] = WeakKeyDictionary()
        self._pool: Pool | None = None
        self._lock, self._queueing = threading.Lock(), threading.Lock()
        self._closed = False

    def train(self, window: Window, previous: Agent | None = None) -> list[Member]:
        """PPO for each seed. With a `previous` agent, each goes on from its policy."""
        config, starts = window.config, []
        if previous:
            scalings = previous.scaling, window.scaling, config.conv_width
            starts = [policy.rescaled(*scalings) for policy in starts_of(previous)]
        run, name = self.runs.setdefault(window, Run()), self._name(window)

        def jobs(job: Job) -> list[Job]:
            run.total_steps += config.agents * job.plan.steps
            return [
                replace(
                    job, start=start, member=n, seed=window.seed(n), name=f"{name}_agent{n + 1}"
                )
                for n, start in zip(range(config.agents), cycle(starts or [None]), strict=False)
            ]

        members = self._trained(window, window.training, window.scaling, jobs, run.note)
        run.members += members
        return members

    def refit(self, agent: Agent, window: Window) -> Agent:
        """Go on over the validation rows too. A policy that PPO has not trained stays as it is."""
        run = self.runs.get(window, Run())
        if not (parts := parts_of(agent.policy, run.members)):
            logger.info(
                "%s %s: no refit, since fit returned a policy that PPO did not train.",
                window.name,
                window.split.label,
            )
            return agent

        def jobs(job: Job) -> list[Job]:
            job, name = replace(job, chooses=False), f"{self._name(window)}_refit"
            return [
                replace(
                    job,
                    start=start,
                    member=n,
                    seed=window.seed(f"refit {n}"),
                    name=f"{name}{n + 1}",
                )
                for n, start in parts.items()
            ]

        members = self._trained(window, window.whole, agent.scaling, jobs, lambda *_: None)
        run.refitted = members
        policy = mean_of([member.best.policy for member in members if member.best])
        record = replace(
            agent.record,
            steps=agent.record.steps + sum(member.steps for member in members),
            seconds=agent.record.seconds + max(member.ended - member.started for member in members),
            refitted=True,
        )
        return replace(agent, policy=policy, before_refit=agent.policy, record=record)

    def stock_model(self, policy: MlpPolicy, window: Window) -> bytes:
        """SB3's file of a policy that PPO has trained, or of a mean of such. Else nothing."""
        run = self.runs.get(window, Run())
        members = run.refitted or run.members
        for member in members:
            if member.best and member.best.key == policy.key:
                return member.best_model
        if not parts_of(policy, members):
            return b""
        markets = Markets((window.validation.pairs[0].market(window.scaling),))
        critic = next(member.best_model for member in members if member.best)
        task = Job(markets, markets, window.config), policy, critic
        return _results(self.pool().submit_all(STOCK_MODEL, [task], lambda *_: None), run)[0]

    def purge_curves(self, name: str, keep: int) -> None:
        """TensorBoard's, of all but this mode's last windows of that panel."""
        logs, lead = self._logs(name), f"{self.mode}_{file_name(name)}_"
        folders = list(logs.glob(f"{lead}[0-9]*T*Z_*")) if logs and keep else []
        ends = {folder: folder.name.removeprefix(lead).split("_")[0] for folder in folders}
        kept = sorted(set(ends.values()))[-keep:]
        for folder in (folder for folder in folders if ends[folder] not in kept):
            shutil.rmtree(folder, ignore_errors=True)

    def _logs(self, name: str) -> Path | None:
        return self.tensorboard and self.tensorboard / file_name(name.split("/")[0])

    def _name(self, window: Window) -> str:
        return f"{self.mode}_{file_name(window.name)}_{stamp(window.split.end)}"

    def _trained(
        self,
        window: Window,
        rows: Panel,
        scaling: Scaling,
        jobs: Callable[[Job], list[Job]],
        note: Callable[[int, Status], None],
    ) -> list[Member]:
        """`jobs` makes each member's from what they have in common."""
        pool, logs = self.pool(), self._logs(window.name)
        with self._queueing:  # the earlier window goes first
            training, validation = pool.share(
                (rows.markets(scaling), window.validation.markets(scaling))
            )
            job = Job(training, validation, window.config, self.reward, self.callbacks, None, logs)
            futures = pool.submit_all(TRAIN_MEMBER, jobs(job), note)
        try:
            members = _results(futures, self.runs[window])
        finally:
            for future in futures:
                future.cancel()
        if not any(member.best for member in members):
            raise TrainingError(
                "Every member's weights became NaN. Lower model_training_parameters.learning_rate."
            )
        return members

    def members_at_once(self) -> int:
        return self.pool().cores

    def pool(self) -> Pool:
        with self._lock:
            if self._closed:
                raise TrainingError("Training was stopped.")
            if self._pool and self._pool.has_lost_its_folder():
                self._stop()
            if not self._pool:
                self._pool = self.new_pool()
            return self._pool

    def stop_workers(self) -> None:
        with self._lock:
            self._stop()

    def _stop(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def close(self) -> None:
        self._closed = True
        self.stop_workers()


def starts_of(agent: Agent) -> Sequence[MlpPolicy]:
    """What the next window's members go on from: its policy, or the members of a mean.

    Never a refitted one, which has learnt from rows that are about to validate.
    """
    wider = agent.members and agent.policy.biases[0].shape != agent.members[0].biases[0].shape
    return agent.members if wider else [agent.judged]


def _results(futures: Sequence[Future], run: Run) -> list[Any]:
    """The first failure is raised at once."""
    while True:
        done, waiting = wait(futures, 0.2, FIRST_EXCEPTION)
        if run.cancelled or any(future.cancelled() for future in futures):
            raise TrainingError("Training was stopped.")
        for future in done:
            future.result()
        if not waiting:
            return [future.result() for future in futures]
