"""Walking forward: for each split, a window, then its stored or fitted agent, then the hooks."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from pandas import DataFrame, Series

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.checks import check_panel
from freqai_ppo.data.data_warnings import Lacks
from freqai_ppo.data.gaps import Gap, feeding
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import MarketSpec, PairData, pair_data, refuse_bad_prices, refuse_huge
from freqai_ppo.data.window import Fold, Panel, Split, TooEarlyError, Window
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.hashing import digest
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.report.window_table import change_of_lead
from freqai_ppo.storage.fingerprint import changes, stored_settings, window_parts
from freqai_ppo.storage.store import Store
from freqai_ppo.text import block, moment, wrapped
from freqai_ppo.training.plan import starvation
from freqai_ppo.training.selection import validate
from freqai_ppo.training.trainer import Run, Trainer, starts_of
from freqai_ppo.walkforward.dictionary import dictionary_of
from freqai_ppo.walkforward.hooks import Hook, Training, run_hooks
from freqai_ppo.walkforward.progress import Progress
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.ray_pool import RayPool

Fit = Callable[[dict[str, Any]], Agent]  # from a data_dictionary
MOST_AT_ONCE = 256  # windows, each of which has a thread


def new_pool(settings: Settings, niceness: int = 0) -> Pool:
    if settings.rl.ray_address:
        return RayPool(settings.rl.ray_address, settings.cpu_count)
    return Pool(settings.cpu_count, niceness)


@dataclass
class WalkForward:
    settings: Settings
    features: Features
    trainer: Trainer
    store: Store | None = None  # without one, as in tuning, nothing is reused, stored or reported
    hooks: Sequence[Hook] = ()
    code: str = ""  # a digest of the model's own `fit` and callbacks
    checks: list[str] | None = None  # what was said of the first window's features
    lacks: Lacks = field(default_factory=Lacks)

    def pair_data(
        self, frame: DataFrame, spec: MarketSpec, funding: Series | None, gaps: Sequence[Gap] = ()
    ) -> PairData:
        """What the settings make of a pair's feature frame."""
        names, width = self.features.names(spec.pair, frame), self.settings.training.conv_width
        refuse_huge(len(frame), len(names), spec.pair)
        refuse_bad_prices(frame, spec.pair)
        known = self.features.as_known(spec.pair, frame)
        data = pair_data(known, spec, names, width, funding, self.trainer.reward.columns)
        self.lacks.holes(data)
        return replace(data, gaps=feeding(gaps, spec.pair, names))

    def windows_at_once(self) -> int:
        """Enough to keep every worker busy while this process runs the hooks."""
        busy = math.ceil(self.trainer.members_at_once() / self.settings.training.agents)
        # A refit keeps only one worker busy.
        return min(1 + busy * (1 + self.settings.training.refit), MOST_AT_ONCE)

    def walk(
        self,
        folds: Iterable[Fold],
        fit: Fit,
        progress: Progress | None = None,
        previous: Mapping[str, Agent] | None = None,
    ) -> Generator[tuple[Agent, Split], None, None]:
        with closing(self.agents(folds, fit, progress, previous)) as agents:
            yield from ((agent, split) for agent, _, split in agents)

    def agents(
        self,
        folds: Iterable[Fold],
        fit: Fit,
        progress: Progress | None = None,
        previous: Mapping[str, Agent] | None = None,
    ) -> Generator[tuple[Agent, Panel, Split], None, None]:
        """Each fold with its agent, in order. `previous` holds each panel's agent before the first.

        Later windows are fitted in threads meanwhile, so that the workers never wait for a hook.
        """
        config = self.settings.training
        progress, last = progress or Progress(), dict(previous or {})
        queue: deque[tuple[Window, Panel, Future[tuple[Agent, bool]]]] = deque()

        def finished() -> tuple[Agent, Panel, Split]:
            window, panel, future = queue[0]
            agent, reused = progress.wait(future, window, self.trainer.runs[window])
            queue.popleft()
            agent = self._reported(agent, reused, window, last.get(window.name), progress.brief)
            last[window.name] = agent
            return agent, panel, window.split

        threads = ThreadPoolExecutor(MOST_AT_ONCE, "freqai-ppo-fit")
        try:
            for panel, split in folds:
                if not panel.trades_in(split):
                    progress.skip(panel, split, "no candles to trade")
                    continue
                try:
                    window = panel.window(split, config)
                except TooEarlyError as error:
                    progress.skip(panel, split, f"{error.brief}, so it stays flat", error)
                    continue
                self.check(window)
                while len(queue) >= self.windows_at_once() or (
                    config.continual and any(other.name == window.name for other, *_ in queue)
                ):
                    yield finished()
                self.trainer.runs[window] = Run()
                start = _continuable(last.get(window.name), window)
                queue.append((window, panel, threads.submit(self.step, window, start, fit)))
            while queue:
                yield finished()
        finally:
            for window, *_ in queue:
                self.trainer.runs[window].cancelled = True
            threads.shutdown(cancel_futures=True)

    def step(self, window: Window, previous: Agent | None, fit: Fit) -> tuple[Agent, bool]:
        """The window's agent, and whether it was found stored."""
        store, name, end = self.store, window.name, window.split.end
        before = previous.record.fingerprint if previous else None
        parts = window_parts(window, self.trainer.reward, self.code, before)
        fingerprint = digest(parts)
        if store and not store.bot:  # a bot asks only for a window that it lacks
            if agent := store.agent(store.agent_path(name, end, fingerprint)):
                return agent, True
            if (old := store.record(name, end)) and (why := changes(old.fingerprint_parts, parts)):
                logger.info("%s %s: retraining, since %s changed.", name, window.split.label, why)
        try:
            agent = self._accepted(fit(dictionary_of(window, previous)), window)
            if window.config.refit:
                agent = self.trainer.refit(agent, window)
            record = replace(
                agent.record,
                mode=self.trainer.mode,
                fingerprint=fingerprint,
                fingerprint_parts=parts,
                settings=stored_settings(window.config),
            )
            agent = replace(agent, record=record)
            if store:
                store.save(agent, self.trainer.stock_model(agent.policy, window))
        except (TrainingError, OSError) as error:
            raise TrainingError(f"Training {name} up to {moment(end)} failed. {error}") from error
        return agent, False

    def _accepted(self, agent: object, window: Window) -> Agent:
        """What `fit` returned, with a verdict that is its own."""
        if not isinstance(agent, Agent) or not isinstance(agent.policy, MlpPolicy):
            raise UserError(
                f"fit returned a {type(getattr(agent, 'policy', agent)).__name__}, which cannot be "
                "stored. Return what super().fit returns, or a copy: see docs/customising.md."
            )
        if misfit := _misfit(agent, window):
            raise UserError(f"fit returned an agent that cannot trade {window.name}: {misfit}.")
        members, record = self.trainer.runs.get(window, Run()).members, agent.record
        earned = window.validation.markets(agent.scaling).simulate(agent.policy.table).log_return
        if (record.window.end, record.validation.log_return) != (window.split.end, earned):
            judged = validate(agent.policy, agent.scaling, members, window)
            agent = replace(judged, members=agent.members)
        return agent

    def _reported(
        self, agent: Agent, reused: bool, window: Window, last: Agent | None, brief: bool
    ) -> Agent:
        if not self.store:
            return agent
        about = (self.settings, self.features, self.store, self.trainer.pool, brief)
        agent = run_hooks(self.hooks, Training(agent, reused, window, *about))
        if last and not brief and (note := change_of_lead(last.record, agent.record)):
            logger.info(note)
        return agent

    def check(self, window: Window) -> None:
        """Refuse what is too large, and say, once, what can be seen before any training."""
        data, rows = window.training.pairs[0], int(sum(d.usable.sum() for d in window.training))
        if self.checks is not None or not self.store:
            return
        if categorical := self.features.categorical(data.spec.pair, data.names):
            from freqai_ppo.training.baseline import check_categories

            check_categories(window.training, categorical)
        columns = self.features.columns(data.spec.pair, data.names)
        self.checks = check_panel(window.training, columns)
        lines = [part for line in self.checks for part in wrapped(line)] or ["Nothing stands out."]
        logger.info(block(f"Feature check  {window.name}  {len(columns)} columns", lines))
        if warning := starvation(window.config, rows):
            logger.warning(warning)
        if self.trainer.reward.env is not MarketEnv:
            logger.info(
                "MyRLEnv steps one candle at a time, which trains tens of times slower than a "
                "vectorised reward: see docs/rewards.md."
            )


def _misfit(agent: Agent, window: Window) -> str:
    data = window.training.pairs[0]
    reordered = "its features come in another order" * (agent.features != data.names)
    return agent.misfit(data.spec, data.names, data.width) or reordered


def _continuable(agent: Agent | None, window: Window) -> Agent | None:
    """The agent that this window's members go on from, with `continual_learning`."""
    if not (agent and window.config.continual):
        return None
    old = [len(bias) for bias in starts_of(agent)[0].biases[:-1]]
    new = list(window.config.net_arch)
    misfit = (
        _misfit(agent, window)
        or f"its net_arch is {old}, not {new}" * (old != new)
        or "it was trained behind PCA" * (agent.scaling.components is not None)
    )
    if misfit:
        logger.info("%s starts afresh, not from its last agent: %s.", window.name, misfit)
    return None if misfit else agent
