"""Walking forward: for each split, a window, then its stored or fitted agent, then the hooks."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from pandas import DataFrame, Series

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.config.limits import MOST_ENTRY_BYTES
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.checks import check_panel
from freqai_ppo.data.data_warnings import DataWarnings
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
from freqai_ppo.text import block, moment, size, wrapped
from freqai_ppo.training.boosting import check_categories
from freqai_ppo.training.plan import undertraining
from freqai_ppo.training.selection import validate
from freqai_ppo.training.trainer import Trainer, TrainingState, starts_of
from freqai_ppo.training.voting import check_sides, with_voters
from freqai_ppo.walkforward.dictionary import dictionary_of
from freqai_ppo.walkforward.hooks import Hook, Training, run_hooks
from freqai_ppo.walkforward.progress import Progress
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.ray_pool import RayPool

Fit = Callable[[dict[str, Any]], Agent]  # from a data_dictionary
MOST_AT_ONCE = 256  # windows, each of which has a thread


def new_pool(settings: Settings, niceness: int = 0) -> Pool:
    """Return the workers that the settings ask for: a Ray cluster's, or this machine's."""
    if settings.rl.ray_address:
        return RayPool(settings.rl.ray_address, settings.cpu_count)
    return Pool(settings.cpu_count, niceness)


class _Pending(NamedTuple):
    """A window whose `step` runs in a thread."""

    window: Window
    panel: Panel
    state: TrainingState
    future: Future[tuple[Agent, bool]]


@dataclass
class WalkForward:
    """The one loop from windows to agents, for backtests, bots, notebooks, tuning and controls."""

    settings: Settings
    features: Features
    trainer: Trainer
    store: Store | None = None  # without one, as in tuning, nothing is reused, stored or reported
    hooks: Sequence[Hook] = ()
    code: str = ""  # a digest of the model's own `fit` and callbacks
    checks: list[str] | None = None  # what was said of the first window's features
    data_warnings: DataWarnings = field(default_factory=DataWarnings)

    def pair_data(
        self, frame: DataFrame, spec: MarketSpec, funding: Series | None, gaps: Sequence[Gap] = ()
    ) -> PairData:
        """Return a pair's feature frame as arrays, with the features that the settings select."""
        names = self.features.names(spec.pair, frame)
        refuse_huge(len(frame), len(names), spec.pair)
        refuse_bad_prices(frame, spec.pair)
        known = self.features.as_known(spec.pair, frame)
        width = self.settings.training.conv_width
        data = pair_data(known, spec, names, width, funding, self.trainer.reward.columns)
        self.data_warnings.holes(data)
        check_sides(data, self._rules(data))
        return replace(data, gaps=feeding(gaps, spec.pair, names))

    def windows_at_once(self) -> int:
        """Return how many windows keep every worker busy while this process runs the hooks."""
        config = self.settings.training
        busy = math.ceil(self.trainer.members_at_once() / config.agents)
        if config.refit:  # which can keep only one worker busy
            busy *= 2
        return min(1 + busy, MOST_AT_ONCE)

    def walk(
        self,
        folds: Iterable[Fold],
        fit: Fit,
        progress: Progress | None = None,
        previous: Mapping[str, Agent] | None = None,
    ) -> Generator[tuple[Agent, Panel, Split], None, None]:
        """Yield each fold with its agent, in order, once the hooks have seen it.

        Later windows are fitted in threads meanwhile, so that the workers never wait for a hook.
        `previous` holds each panel's agent from before the first fold, by the panel's name.
        """
        progress = progress or Progress()
        latest = dict(previous or {})
        queue: deque[_Pending] = deque()

        def finish_oldest() -> tuple[Agent, Panel, Split]:
            window, panel, state, future = queue[0]
            agent, reused = progress.wait(future, window, state)
            queue.popleft()
            agent = self._after_hooks(agent, reused, window, latest.get(window.name), progress)
            latest[window.name] = agent
            return agent, panel, window.split

        threads = ThreadPoolExecutor(MOST_AT_ONCE, "freqai-ppo-fit")
        try:
            for panel, split in folds:
                window = self._window(panel, split, progress)
                if not window:
                    continue
                while self._must_wait(window, queue):
                    yield finish_oldest()
                start = _continuable(latest.get(window.name), window)
                state = TrainingState()
                future = threads.submit(self.step, window, start, fit, state)
                queue.append(_Pending(window, panel, state, future))
            while queue:
                yield finish_oldest()
        finally:
            for pending in queue:
                pending.state.cancelled = True
            threads.shutdown(cancel_futures=True)

    def step(
        self, window: Window, previous: Agent | None, fit: Fit, state: TrainingState | None = None
    ) -> tuple[Agent, bool]:
        """Return a window's agent and whether it was reused. A new one is trained and stored."""
        state = state or TrainingState()
        previous_fingerprint = previous.record.fingerprint if previous else None
        parts = window_parts(window, self.trainer.reward, self.code, previous_fingerprint)
        stored = self._stored_agent(window, parts)
        if stored:
            return stored, True
        try:
            agent = _accepted(fit(dictionary_of(window, previous, state)), window, state)
            if window.config.refit:
                agent = self.trainer.refit(agent, window, state)
            if window.config.voters:
                agent = self._with_voters(agent, window)
            record = replace(
                agent.record,
                mode=self.trainer.mode,
                fingerprint=digest(parts),
                fingerprint_parts=parts,
                settings=stored_settings(window.config),
            )
            agent = replace(agent, record=record)
            if self.store:
                self.store.save(agent, self.trainer.sb3_zip(agent.policy, window, state))
        except (TrainingError, OSError) as error:
            end = moment(window.split.end)
            raise TrainingError(f"Training {window.name} up to {end} failed. {error}") from error
        return agent, False

    def check(self, window: Window) -> None:
        """Refuse a window whose agent could not be stored, and log the first's feature check."""
        _refuse_huge_agent(window)
        if self.checks is not None or not self.store:
            return
        data = window.training.pairs[0]
        categorical = self.features.categorical(data.spec.pair, data.names)
        if categorical:
            check_categories(window.training, categorical)
        columns = self.features.columns(data.spec.pair, data.names)
        self.checks = check_panel(window.training, columns)
        lines = [part for line in self.checks for part in wrapped(line)] or ["Nothing stands out."]
        logger.info(block(f"Feature check  {window.name}  {len(columns)} columns", lines))
        rows = sum(int(data.usable.sum()) for data in window.training)
        warning = undertraining(window.config, rows)
        if warning:
            logger.warning(warning)
        if self.trainer.reward.env is not MarketEnv:
            logger.info(
                "MyRLEnv steps one candle at a time, which trains tens of times slower than a "
                "vectorised reward: see docs/extending.md."
            )

    def _rules(self, data: PairData) -> dict[str, int]:
        """Return the column of each voter that is a feature."""
        return self.features.rules(data.spec.pair, data.names, self.settings.training.voters)

    def _with_voters(self, agent: Agent, window: Window) -> Agent:
        data = window.training.pairs[0]
        categorical = self.features.categorical(data.spec.pair, data.names)
        return with_voters(agent, window, self._rules(data), categorical, self.trainer.pool())

    def _window(self, panel: Panel, split: Split, progress: Progress) -> Window | None:
        """Return a fold's window, or log why it gets no agent."""
        if not panel.trades_in(split):
            progress.skip(panel, split, "no candles to trade")
            return None
        try:
            window = panel.window(split, self.settings.training)
        except TooEarlyError as error:
            progress.skip(panel, split, f"{error.brief}, so it stays flat", error)
            return None
        self.check(window)
        return window

    def _must_wait(self, window: Window, queue: deque[_Pending]) -> bool:
        """Say whether enough windows are training, or this one must go on from one of them."""
        follows_one = any(pending.window.name == window.name for pending in queue)
        return len(queue) >= self.windows_at_once() or (window.config.continual and follows_one)

    def _stored_agent(self, window: Window, parts: dict[str, str]) -> Agent | None:
        """Return the agent with this fingerprint, or log why an earlier one does not serve."""
        store = self.store
        if not store or store.bot:  # a bot asks only for a window that it lacks
            return None
        agent = store.agent(store.agent_path(window.name, window.split.end, digest(parts)))
        if agent:
            return agent
        earlier = store.record(window.name, window.split.end)
        changed = earlier and changes(earlier.fingerprint_parts, parts)
        if changed:
            label = window.split.label
            logger.info("%s %s: retraining, since %s changed.", window.name, label, changed)
        return None

    def _after_hooks(
        self, agent: Agent, reused: bool, window: Window, last: Agent | None, progress: Progress
    ) -> Agent:
        """Run the hooks, and return the agent with what they have added to its record."""
        if not self.store:
            return agent
        training = Training(
            agent=agent,
            reused=reused,
            _window=window,
            _settings=self.settings,
            _features=self.features,
            _store=self.store,
            _pool=self.trainer.pool,
            _brief=progress.brief,
        )
        agent = run_hooks(self.hooks, training)
        note = last and not progress.brief and change_of_lead(last.record, agent.record)
        if note:
            logger.info(note)
        return agent


def _refuse_huge_agent(window: Window) -> None:
    """Raise if the weights of a window's agent would be too many for its file."""
    config = window.config
    inputs = len(window.training.pairs[0].names) * config.conv_width

    def weights(members: int) -> int:
        layers = (inputs, *(members * units for units in config.net_arch))
        return sum(before * after for before, after in pairwise(layers))

    # The file holds each member, and the policy from before and after a refit, in float32.
    judged = weights(config.agents if config.combine == "mean" else 1)
    traded = weights(config.agents) if config.refit else judged
    file_bytes = 4 * (config.agents * weights(1) + judged + traded)
    if file_bytes > MOST_ENTRY_BYTES:
        raise UserError(
            f"Each agent would take {size(file_bytes)}, and the limit is {size(MOST_ENTRY_BYTES)}. "
            "Lower rl_config.net_arch, rl_config.agents or conv_width."
        )


def _accepted(agent: object, window: Window, state: TrainingState) -> Agent:
    """Return what a model's `fit` returned, judged again if its verdict is of another policy."""
    if not isinstance(agent, Agent) or not isinstance(agent.policy, MlpPolicy):
        raise UserError(
            f"fit returned a {type(getattr(agent, 'policy', agent)).__name__}, which cannot be "
            "stored. Return what super().fit returns, or a copy: see docs/extending.md."
        )
    misfit = _misfit(agent, window)
    if misfit:
        raise UserError(f"fit returned an agent that cannot trade {window.name}: {misfit}.")
    record = agent.record
    earned = window.validation.markets(agent.scaling).simulate(agent.policy.table).log_return
    if record.window.end == window.split.end and record.validation.log_return == earned:
        return agent
    judged = validate(agent.policy, agent.scaling, state.members, window)
    return replace(judged, members=agent.members)


def _misfit(agent: Agent, window: Window) -> str:
    """Say why an agent cannot trade a window's rows, or return "" if it can."""
    data = window.training.pairs[0]
    misfit = agent.misfit(data.spec, data.names, data.width)
    if not misfit and agent.features != data.names:
        return "its features come in another order"
    return misfit


def _continuable(agent: Agent | None, window: Window) -> Agent | None:
    """Return the agent that this window's members go on from, with `continual_learning`."""
    if not (agent and window.config.continual):
        return None
    old_layers = [len(bias) for bias in starts_of(agent)[0].biases[:-1]]
    new_layers = list(window.config.net_arch)
    misfit = _misfit(agent, window)
    if not misfit and old_layers != new_layers:
        misfit = f"its net_arch is {old_layers}, not {new_layers}"
    if not misfit and agent.scaling.components is not None:
        misfit = "it was trained behind PCA"
    if misfit:
        logger.info("%s starts afresh, not from its last agent: %s.", window.name, misfit)
        return None
    return agent
