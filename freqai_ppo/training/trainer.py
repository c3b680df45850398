"""Training a window's agents side by side, and choosing the one that trades."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from freqai_ppo.errors import TrainingError
from freqai_ppo.report.record import Record, Span
from freqai_ppo.settings import Learning
from freqai_ppo.training.agent import Agent
from freqai_ppo.training.agent_file import with_agent
from freqai_ppo.training.fingerprint import digest, seed_for, window_parts
from freqai_ppo.training.fit import fit_agent, stock_model
from freqai_ppo.training.job import Job, Outcome, Progress
from freqai_ppo.training.metrics import Score
from freqai_ppo.training.plan import plan
from freqai_ppo.training.pool import Pool
from freqai_ppo.training.scaling import Scaling, fit_scaling
from freqai_ppo.training.verdict import judge
from freqai_ppo.training.window import Window


@dataclass
class Run:
    """A window's agents, from the moment that they are queued."""

    window: Window
    scaling: Scaling
    jobs: list[Job]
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
        self.reported = time.time()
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


def start_run(
    pool: Pool, window: Window, learning: Learning, tensorboard: Path | None = None
) -> Run:
    scaling = fit_scaling(window.training.features, pca=learning.pca)
    training = window.terms.market(window.training, scaling)
    validation = window.terms.market(window.validation, scaling)
    run = Run(window, scaling, [])
    for agent in range(learning.agents):
        logs = tensorboard and tensorboard.with_name(f"{tensorboard.name}_agent{agent + 1}")
        job = Job(training, validation, learning, seed_for(window, learning, agent), logs)
        run.jobs.append(job)
        run.futures.append(pool.submit(fit_agent, job, partial(run.note, agent)))
    return run


def choose_best(run: Run, outcomes: list[Outcome], mode: str) -> tuple[Agent, bytes]:
    """The judged winner, and its `best_model.zip`."""
    window, terms, learning = run.window, run.window.terms, run.jobs[0].learning
    candidates = [(job, o.best) for job, o in zip(run.jobs, outcomes, strict=True) if o.best]
    if not candidates:
        raise TrainingError(
            "Every agent's weights turned to NaN. Lower model_training_parameters.learning_rate."
        )
    job, best = max(candidates, key=lambda c: c[1].score.merit(learning.eval_metrics[0]))
    validation = judge(
        job.validation.play(best.network.table(job.validation.inputs)),
        [positions for outcome in outcomes for positions in outcome.tried],
        job.validation.opens,
        seed_for(window, learning, "verdict"),
    )
    parts = window_parts(window, learning)
    record = Record(
        pair=terms.pair,
        mode=mode,
        timeframe=terms.timeframe,
        trading_mode=terms.trading_mode,
        fee=terms.fee,
        fingerprint=digest(parts),
        fingerprint_parts=parts,
        settings=asdict(learning),
        steps=sum(outcome.steps for outcome in outcomes),
        seconds=max(o.ended for o in outcomes) - min(o.started for o in outcomes),
        window=Span(window.start, window.validation.dates[0].to_pydatetime(), window.end),
        validation=validation,
    )
    agent = Agent(window.training.names, learning.conv_width, run.scaling, best.network, record)
    return agent, with_agent(stock_model(job, best), agent)
