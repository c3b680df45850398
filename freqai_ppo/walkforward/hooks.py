"""What runs after each training, once its agent is safely stored."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from pandas import DataFrame, concat

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Baseline, Record
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.groups import Features
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.errors import logger
from freqai_ppo.files import write_atomically
from freqai_ppo.hashing import digest
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.report.window_table import leak_warning, window_line, window_table
from freqai_ppo.storage.store import Store
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.ray_pool import RayPool


@dataclass(frozen=True)
class Training:
    """What a hook is given. Names that begin with an underscore may change in any release."""

    agent: Agent
    reused: bool  # whether a backtest found the agent stored
    _window: Window
    _settings: Settings
    _features: Features
    _store: Store
    _pool: Callable[[], Pool]
    _brief: bool = False  # one line in the log, and the table only with -v

    @property
    def record(self) -> Record:
        return self.agent.record

    @property
    def folder(self) -> Path:
        """The agent's own, which holds `best_model.zip`."""
        return self._store.path_of(self.record).parent

    @cached_property
    def training_frame(self) -> DataFrame:
        """`date`, `open`, `high`, `low`, the unscaled features, and for a shared agent `pair`."""
        return self._frame(self._window.training)

    @cached_property
    def validation_frame(self) -> DataFrame:
        return self._frame(self._window.validation)

    def _frame(self, panel: Panel) -> DataFrame:
        if not self.record.pairs:
            return panel.pairs[0].frame()
        return concat([d.frame().assign(pair=d.spec.pair) for d in panel], ignore_index=True)


Hook = Callable[[Training], object]  # a built-in one may return a fuller record


def run_hooks(hooks: Sequence[Hook], training: Training) -> Agent:
    for hook in hooks:
        try:
            if isinstance(record := hook(training), Record):
                training = replace(training, agent=replace(training.agent, record=record))
        except Exception:
            name = getattr(hook, "__name__", type(hook).__name__)
            pair = training.record.pair
            logger.exception("%s: the hook %s failed. The agent is kept.", pair, name)
    return training.agent


def built_in_hooks(settings: Settings) -> list[Hook]:
    baseline = [train_baseline] if settings.rl.baseline else []
    page = [plot_importance] if settings.freqai.feature_parameters.plot_feature_importances else []
    return [*baseline, report_importance, write_record, *page]


def report_importance(training: Training) -> Record:
    record, settings, window = training.record, training._settings.rl, training._window
    panel, evaluator = window.validation, evaluator_of(training._features, training.agent)
    if record.importance_method != evaluator.method:
        earlier = window.training.sample()
        record = training._pool().call(partial(evaluator.validated, training.agent, panel, earlier))
    label = window.split.label + " (reused)" * training.reused
    if training._brief:
        logger.info(window_line(record, label))
    table = window_table(record, settings.trade_when, settings.importance.top, label)
    logger.log(logging.DEBUG if training._brief else logging.INFO, table)
    if warning := leak_warning(record):
        logger.warning(warning)
    return record


def write_record(training: Training) -> None:
    training._store.save_record(training.record)


def plot_importance(training: Training) -> None:
    from freqai_ppo.report.html import plotly_script
    from freqai_ppo.report.page import window_page

    record = training.record
    path = training._store.record_path(record.pair, record.window.end).with_suffix(".html")
    if not (script := path.with_name("plotly.min.js")).exists():
        write_atomically(script, plotly_script())
    top = training._settings.freqai.feature_parameters.plot_feature_importances
    write_atomically(path, window_page(record, top))


def train_baseline(training: Training) -> Record:
    from freqai_ppo.training.baseline import fit_baseline, fit_here, fit_on_cluster

    record, window = training.record, training._window
    data = window.training.pairs[0]
    columns = training._features.columns(data.spec.pair, data.names)
    categorical = training._features.categorical(data.spec.pair, data.names)
    path = training._store.record_path(record.pair, record.window.end)
    path = path.with_name(f"{path.stem}_{digest(record.fingerprint, categorical)}.lightgbm.txt")
    if record.baseline and record.baseline.booster == path.name and path.exists():
        return record
    pool = training._pool()
    fit = partial(fit_on_cluster, pool) if isinstance(pool, RayPool) else fit_here
    model = fit_baseline(window.training, categorical, fit)
    write_atomically(path, model.booster.model_to_string().encode())

    gains = model.booster.feature_importance("gain")
    shares: Counter[str] = Counter()
    for column, gain in zip(columns, gains / (gains.sum() or 1), strict=True):
        shares.update({column.indicator: float(gain)})
    ledger = model.simulate(window.validation)
    baseline = Baseline(
        log_return=ledger.log_return,
        trades=ledger.trades,
        rounds=model.booster.num_trees(),
        enter=model.enter,
        leave=model.leave,
        gains=dict(shares.most_common()),
        booster=path.name,
    )
    return replace(record, baseline=baseline)
