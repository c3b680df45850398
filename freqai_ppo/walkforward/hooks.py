"""What runs after each training, once its agent is safely stored."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Baseline, Record
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.groups import matches
from freqai_ppo.data.window import Window
from freqai_ppo.files import write_atomically
from freqai_ppo.importance.evaluator import Evaluator
from freqai_ppo.report.window_table import leak_warning, window_line, window_table
from freqai_ppo.storage.fingerprint import digest
from freqai_ppo.storage.store import Store
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.ray_pool import RayPool

logger = logging.getLogger("freqai_ppo")


@dataclass(frozen=True)
class Training:
    """What a hook is given. Names that begin with an underscore may change in any release."""

    agent: Agent
    reused: bool  # whether a backtest found the agent stored
    _window: Window
    _settings: Settings
    _store: Store
    _reviewer: Evaluator
    _pool: Callable[[], Pool]
    _label: str  # which window this is, for the log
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
        """`date`, `open`, `high`, `low`, and the features, unscaled."""
        return self._window.training.frame()

    @cached_property
    def validation_frame(self) -> DataFrame:
        return self._window.validation.frame()


Hook = Callable[[Training], None]


def run_hooks(hooks: Sequence[Hook], training: Training) -> None:
    for hook in hooks:
        try:
            hook(training)
        except Exception:
            name = getattr(hook, "__name__", type(hook).__name__)
            logger.exception(
                "%s: the hook %s failed. The agent is kept.", training.record.pair, name
            )


def built_in_hooks(settings: Settings) -> list[Hook]:
    baseline = [train_baseline] if settings.baseline else []
    page = [plot_importance] if settings.plot_features else []
    return [*baseline, report_importance, write_record, *page]


def report_importance(training: Training) -> None:
    record, settings = training.record, training._settings
    evaluator, window = training._reviewer, training._window
    if record.importance_method != evaluator.method:
        earlier = window.training.features[:: max(len(window.training.features) // 2000, 1)]
        work = partial(evaluator.validated, training.agent, window.validation, earlier)
        vars(record).update(vars(training._pool().call(work)))
    if training._brief:
        logger.info(window_line(record, training._label))
    table = window_table(record, settings.trade_when, settings.importance.top, training._label)
    logger.log(logging.DEBUG if training._brief else logging.INFO, table)
    if warning := leak_warning(record):
        logger.warning(warning)


def write_record(training: Training) -> None:
    training._store.save_record(training.record)


def plot_importance(training: Training) -> None:
    from freqai_ppo.report.page import plotly_script, window_page

    record = training.record
    path = training._store.record_path(record.pair, record.window.end).with_suffix(".html")
    if not (script := path.with_name("plotly.min.js")).exists():
        write_atomically(script, plotly_script())
    write_atomically(path, window_page(record, training._settings.plot_features))


def train_baseline(training: Training) -> None:
    from freqai_ppo.training.baseline import fit_baseline, fit_here
    from freqai_ppo.training.ray_baseline import fit_on_cluster

    record, window, settings = training.record, training._window, training._settings
    columns, wanted = training._reviewer.columns, settings.categorical_features
    categorical = [i for i, c in enumerate(columns) if any(matches(name, c) for name in wanted)]
    path = training._store.record_path(record.pair, record.window.end)
    path = path.with_name(f"{path.stem}_{digest(record.fingerprint, categorical)}.lightgbm.txt")
    if record.baseline and record.baseline.booster == path.name and path.exists():
        return
    pool = training._pool()
    fit = partial(fit_on_cluster, pool) if isinstance(pool, RayPool) else fit_here
    model = fit_baseline(window.training, window.spec, categorical, fit)
    write_atomically(path, model.booster.model_to_string().encode())

    gains = model.booster.feature_importance("gain")
    shares: Counter[str] = Counter()
    for column, gain in zip(columns, gains / (gains.sum() or 1), strict=True):
        shares.update({column.indicator: float(gain)})
    ledger = model.simulate(window.validation, window.spec)
    record.baseline = Baseline(
        log_return=ledger.log_return,
        trades=ledger.trades,
        rounds=model.booster.num_trees(),
        enter=model.enter,
        leave=model.leave,
        gains=dict(shares.most_common()),
        booster=path.name,
    )
