"""Training a window's members side by side, and judging the policy that is to trade."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from stable_baselines3.common.callbacks import BaseCallback

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.record import AgentResult, Record, Span
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.data.window import Window
from freqai_ppo.errors import TrainingError
from freqai_ppo.evaluation.verdict import judge
from freqai_ppo.files import file_name, stamp
from freqai_ppo.market.candles import YEAR, Markets
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.callbacks import Status
from freqai_ppo.training.member import Job, Member, train_member
from freqai_ppo.training.plan import plan
from freqai_ppo.workers.pool import Pool


@dataclass
class Run:
    """How a window's training stands, for the thread that waits for it."""

    total_steps: int = 0
    statuses: dict[int, Status] = field(default_factory=dict)  # each member's latest
    members: list[Member] = field(default_factory=list)  # once they are done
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

    def __post_init__(self) -> None:
        self.runs: WeakKeyDictionary[Window, Run] = WeakKeyDictionary()
        self._pool: Pool | None = None
        self._lock, self._queueing = threading.Lock(), threading.Lock()
        self._closed = False

    def train(self, window: Window, previous: Agent | None = None) -> list[Member]:
        """PPO for each seed. With a `previous` agent, each goes on from its policy."""
        config, pool, run = window.config, self.pool(), self.runs.setdefault(window, Run())
        start = None
        if previous:
            start = previous.policy.rescaled(previous.scaling, window.scaling, config.conv_width)
        name = f"{self.mode}_{file_name(window.name)}_{stamp(window.split.end)}"
        logs = self.tensorboard and self.tensorboard / file_name(window.name.split("/")[0])
        with self._queueing:  # the earlier window goes first
            training = _shared(window.training.markets(window.scaling), pool)
            validation = _shared(window.validation.markets(window.scaling), pool)
            job = (training, validation, config, self.reward, self.callbacks, start, logs)
            jobs = [Job(*job, window.seed(n), f"{name}_agent{n + 1}") for n in range(config.agents)]
            run.total_steps += config.agents * plan(config, training.steps).steps
            futures = pool.submit_all(train_member, jobs, run.note)
        try:
            members = _results(futures, run)
        finally:
            for future in futures:
                future.cancel()
            for market in (*training.each, *validation.each):
                pool.release(market.inputs.values)
        if not any(member.best for member in members):
            raise TrainingError(
                "Every member's weights became NaN. Lower model_training_parameters.learning_rate."
            )
        run.members += members
        return members

    def pool(self) -> Pool:
        with self._lock:
            if self._closed:
                raise TrainingError("Training was stopped.")
            self._pool = self._pool or self.new_pool()
            return self._pool

    def stop_workers(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def close(self) -> None:
        self._closed = True
        self.stop_workers()


def ranked(members: Sequence[Member], window: Window) -> tuple[MlpPolicy, ...]:
    """Each member's best checkpoint, the best of them first."""
    checkpoints, metric = [m.best for m in members if m.best], window.config.eval_metrics[0]
    return tuple(c.policy for c in sorted(checkpoints, key=lambda c: -c.score.merit(metric)))


def validate(
    policy: MlpPolicy, scaling: Scaling, members: Sequence[Member], window: Window
) -> Agent:
    """The agent that trades this policy, with a verdict that pays for every checkpoint tried."""
    data, markets = window.validation.pairs[0], window.validation.markets(scaling)
    validation = judge(
        markets.simulate(policy.table),
        [exposure for member in members for exposure in member.tried],
        markets,
        seed=window.seed("verdict"),
        candles_a_year=YEAR / data.spec.candle_seconds,
        trials=window.config.trials_at(window.validated_from),
    )
    results = [AgentResult(m.best.score.log_return, m.curve) for m in members if m.best]
    record = Record(
        pair=window.name,
        timeframe=data.spec.timeframe,
        trading_mode=data.spec.trading_mode,
        costs=data.spec.costs,
        steps=sum(member.steps for member in members),
        seconds=max((a.ended - b.started for a in members for b in members), default=0.0),
        window=Span(window.split.start, window.validated_from, window.split.end),
        validation=validation,
        agents=results or [AgentResult(validation.log_return, [(0, validation.log_return)])],
    )
    last_row = data.features[-1].copy()
    return Agent(data.names, data.width, scaling, policy, record, ranked(members, window), last_row)


def _shared(markets: Markets, pool: Pool) -> Markets:
    """With their inputs in files that every worker maps."""
    shared = [replace(m.inputs, values=pool.share(m.inputs.values)) for m in markets.each]
    each = (replace(m, inputs=inputs) for m, inputs in zip(markets.each, shared, strict=True))
    return replace(markets, each=tuple(each))


def _results(futures: Sequence[Future], run: Run) -> list[Member]:
    """The first failure is raised at once."""
    while True:
        done, waiting = wait(futures, 0.2, FIRST_EXCEPTION)
        if run.cancelled or any(future.cancelled() for future in futures):
            raise TrainingError("Training was stopped.")
        for future in done:
            future.result()
        if not waiting:
            return [future.result() for future in futures]
