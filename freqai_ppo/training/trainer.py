"""Training a window's agents side by side, and choosing the one that trades."""

from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import AgentResult, Record, Span
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.data.scaling import Scaling, fit_scaling
from freqai_ppo.data.window import Window
from freqai_ppo.errors import TrainingError
from freqai_ppo.evaluation.metrics import Score
from freqai_ppo.evaluation.verdict import judge
from freqai_ppo.market.timeframes import YEAR
from freqai_ppo.storage.agent_file import with_agent
from freqai_ppo.storage.fingerprint import digest, seed_for, window_parts
from freqai_ppo.training.job import Checkpoint, Job, Outcome, Progress
from freqai_ppo.training.member import stock_model, train_member
from freqai_ppo.training.plan import plan
from freqai_ppo.training.reward_spec import RewardSpec
from freqai_ppo.workers.pool import Pool

_BUILT_IN = RewardSpec()


@dataclass
class Run:
    """A window's agents, from the moment that they are queued."""

    window: Window
    scaling: Scaling
    parts: dict[str, str]  # of its fingerprint
    pool: Pool
    jobs: list[Job] = field(default_factory=list)
    futures: list[Future] = field(default_factory=list)
    steps: dict[int, int] = field(default_factory=dict)  # so far, by agent
    latest: Score | None = None
    started: float | None = None  # Unix time
    reported: float = 0.0

    @property
    def total_steps(self) -> int:
        return sum(plan(job.learning, len(job.training.steps)).steps for job in self.jobs)

    def note(self, agent: int, progress: Progress) -> None:
        self.steps = self.steps | {agent: progress.steps}
        self.started = self.started or progress.started
        self.reported = progress.reported
        self.latest = progress.score

    def outcomes(self, watch: Callable[["Run"], None] = lambda _: None) -> list[Outcome]:
        """Wait for every agent, calling `watch` now and then. The first failure is raised."""
        try:
            while True:
                done, waiting = wait(self.futures, 0.2, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                if not waiting:
                    return [future.result() for future in self.futures]
                if any(future.cancelled() for future in waiting):
                    raise TrainingError("Training was stopped.")
                watch(self)
        finally:
            for future in self.futures:
                future.cancel()
            for market in (self.jobs[0].training, self.jobs[0].validation):
                self.pool.release(market.inputs.values)


def start_run(
    pool: Pool,
    window: Window,
    learning: TrainConfig,
    shaping: RewardSpec = _BUILT_IN,
    before: Agent | None = None,
    tensorboard: Path | None = None,
) -> Run:
    """Queue a window's agents. They go on from the agent `before`, if there is one."""
    scaling = fit_scaling(window.training.features, pca=learning.pca)
    markets = (window.spec.market(rows, scaling) for rows in (window.training, window.validation))
    training, validation = (
        replace(m, inputs=replace(m.inputs, values=pool.share(m.inputs.values))) for m in markets
    )
    start = before.policy.rescaled(before.scaling, scaling, learning.conv_width) if before else None
    parts = window_parts(window, learning, shaping, before.record.fingerprint if before else None)
    run = Run(window, scaling, parts, pool)
    for agent in range(learning.agents):
        logs = tensorboard and tensorboard.with_name(f"{tensorboard.name}_agent{agent + 1}")
        seed = seed_for(window, learning, agent)
        run.jobs.append(Job(training, validation, learning, seed, logs, shaping, start))
    run.futures = pool.submit_all(train_member, run.jobs, run.note)
    return run


def choose_best(run: Run, outcomes: list[Outcome], mode: str = "backtest") -> Agent:
    """The judged winner."""
    window, spec = run.window, run.window.spec
    learning, market = run.jobs[0].learning, run.jobs[0].validation
    best, *rivals = _ranked(run, outcomes)
    split = window.validation.dates[0].to_pydatetime()
    validation = judge(
        market.simulate(best.policy.table(market.inputs)),
        [exposure for outcome in outcomes for exposure in outcome.tried],
        market.prices.opens,
        seed=seed_for(window, learning, "verdict"),
        candles_a_year=YEAR / spec.candle_seconds,
        leverage=spec.costs.leverage,
        trials=learning.tuned.trials_at(split),
    )
    record = Record(
        pair=spec.pair,
        mode=mode,
        timeframe=spec.timeframe,
        trading_mode=spec.trading_mode,
        costs=spec.costs,
        fingerprint=digest(run.parts),
        fingerprint_parts=run.parts,
        settings=asdict(learning),
        steps=sum(outcome.steps for outcome in outcomes),
        seconds=max(o.ended for o in outcomes) - min(o.started for o in outcomes),
        window=Span(window.start, split, window.end),
        validation=validation,
        agents=[AgentResult(o.best.score.log_return, o.curve) for o in outcomes if o.best],
    )
    return Agent(
        features=window.training.names,
        conv_width=learning.conv_width,
        scaling=run.scaling,
        policy=best.policy,
        record=record,
        rivals=tuple(rival.policy for rival in rivals),
        last_row=window.validation.features[-1].copy(),
    )


def best_model(run: Run, outcomes: list[Outcome], agent: Agent) -> bytes:
    """The content of `best_model.zip`."""
    return with_agent(stock_model(run.jobs[0], _ranked(run, outcomes)[0]), agent)


def _ranked(run: Run, outcomes: list[Outcome]) -> list[Checkpoint]:
    candidates = [outcome.best for outcome in outcomes if outcome.best]
    if not candidates:
        raise TrainingError(
            "Every agent's weights turned to NaN. Lower model_training_parameters.learning_rate."
        )
    metric = run.jobs[0].learning.eval_metrics[0]
    return sorted(candidates, key=lambda checkpoint: -checkpoint.score.merit(metric))
