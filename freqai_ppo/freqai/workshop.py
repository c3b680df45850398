"""From a window to a stored agent, for a backtest and a bot alike."""

import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.checks import check_features
from freqai_ppo.data.groups import matches
from freqai_ppo.data.window import Window
from freqai_ppo.errors import TrainingError
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.features import Features
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.storage.store import Store, file_name, stamp
from freqai_ppo.text import block, moment, wrapped
from freqai_ppo.training.plan import starvation
from freqai_ppo.training.reward_spec import RewardSpec
from freqai_ppo.training.trainer import Run, best_model, choose_best, start_run
from freqai_ppo.walkforward.hooks import Hook, Training, run_hooks
from freqai_ppo.walkforward.progress import Pace, progress
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.ray_pool import RayPool

logger = logging.getLogger("freqai_ppo")

BOT_NICENESS = 10


@dataclass
class Order:
    """A window to train."""

    window: Window
    label: str  # for the log
    before: Agent | None = None  # to go on from
    run: Run | None = None  # once its agents are queued
    pace: Pace = field(default_factory=Pace)
    brief: bool = False  # one of many, which get a line each


def new_pool(settings: Settings, niceness: int = 0) -> Pool:
    if settings.ray_address:
        return RayPool(settings.ray_address, 1 + windows_at_once(settings))
    return Pool(settings.cpu_count, niceness)


def windows_at_once(settings: Settings) -> int:
    """Enough to keep every worker busy while this process runs the hooks."""
    return 1 + math.ceil(settings.cpu_count / settings.learning.agents)


@dataclass
class Workshop:
    settings: Settings
    shaping: RewardSpec
    features: Features
    store: Store
    hooks: Sequence[Hook]
    mode: str
    tensorboard: bool

    def __post_init__(self) -> None:
        self.checks: list[str] | None = None  # what was said of the first window's features
        self._pool: Pool | None = None
        self._lock = threading.Lock()
        self._closed = False

    def check(self, window: Window) -> None:
        """Say, once, what can be seen before any training."""
        if self.checks is not None:
            return
        rows, settings = window.training, self.settings
        columns = self.features.evaluator(window.spec.pair, rows.names).columns
        if wanted := settings.categorical_features:
            from freqai_ppo.training.baseline import check_categories

            named = [i for i, c in enumerate(columns) if any(matches(name, c) for name in wanted)]
            check_categories(rows, named)
        self.checks = check_features(rows.features[rows.width - 1 :], rows.prices.opens, columns)
        lines = [part for line in self.checks for part in wrapped(line)] or ["Nothing stands out."]
        logger.info(block(f"Feature check  {window.spec.pair}  {len(columns)} columns", lines))
        if warning := starvation(settings.learning, int(rows.usable.sum())):
            logger.warning(warning)
        if self.shaping.env is not MarketEnv:
            logger.info(
                "MyRLEnv steps one candle at a time in subprocesses, which trains tens of times "
                "slower than a vectorised reward: see docs/rewards.md."
            )

    def queue(self, order: Order) -> Run:
        """Start a window's agents, or line them up behind those that are training."""
        window = order.window
        coin = file_name(window.spec.pair.split("/")[0])
        name = f"{self.mode}_{file_name(window.spec.pair)}_{stamp(window.end)}"
        logs = self.store.root / "tensorboard" / coin / name if self.tensorboard else None
        learning = self.settings.learning
        order.run = start_run(self.pool(), window, learning, self.shaping, order.before, logs)
        return order.run

    def best_agent(self, order: Order) -> Agent:
        shown = self.settings.progress_bar
        try:
            run = order.run or self.queue(order)
            with progress(run, order.label, order.pace, shown=shown, brief=order.brief) as watch:
                outcomes = run.outcomes(watch)
            agent = choose_best(run, outcomes, self.mode)
            write_atomically(self.store.path_of(agent.record), best_model(run, outcomes, agent))
        except (TrainingError, OSError) as error:
            failed = f"Training {order.window.spec.pair} up to {moment(order.window.end)} failed."
            raise TrainingError(f"{failed} {error}") from error
        return agent

    def run_hooks(self, agent: Agent, order: Order) -> None:
        reused = order.run is None
        training = Training(
            agent,
            reused,
            order.window,
            self.settings,
            self.store,
            self.features.evaluator(agent.record.pair, agent.features),
            self.pool,
            f"{order.label} (reused)" if reused else order.label,
            order.brief,
        )
        run_hooks(self.hooks, training)

    def continuable(self, agent: Agent | None, window: Window) -> Agent | None:
        """The agent that this window's go on from, with `continual_learning`."""
        learning = self.settings.learning
        if not (agent and learning.continual):
            return None
        misfit = agent.misfit(window.spec, window.training.names, learning.conv_width)
        old = tuple(len(bias) for bias in agent.policy.biases[:-1])
        if not misfit and old != learning.net_arch:
            misfit = f"its net_arch is {list(old)}, not {list(learning.net_arch)}"
        if not misfit and agent.features != window.training.names:
            misfit = "its features come in another order"
        if not misfit and agent.scaling.components is not None:
            misfit = "it was trained behind PCA"
        if misfit:
            logger.info("%s starts afresh, not from its last agent: %s.", window.spec.pair, misfit)
        return None if misfit else agent

    def pool(self) -> Pool:
        with self._lock:
            if self._closed:
                raise TrainingError("Training was stopped.")
            self._pool = self._pool or new_pool(self.settings, BOT_NICENESS * self.store.bot)
            return self._pool

    def stop_workers(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def close(self) -> None:
        self._closed = True
        self.stop_workers()
