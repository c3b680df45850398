"""What runs after each training, once its agent is safely stored."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from pandas import DataFrame, concat

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Baseline, Record
from freqai_ppo.agent.vote import ENTER, LEAVE
from freqai_ppo.config.keys import LIGHTGBM
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.groups import Features
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.errors import logger
from freqai_ppo.files import write_atomically
from freqai_ppo.hashing import digest
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.report.window_table import leak_warning, window_line, window_table
from freqai_ppo.storage.store import Store
from freqai_ppo.training.boosting import PARAMETERS, boosted
from freqai_ppo.workers.pool import Pool


@dataclass(frozen=True)
class Training:
    """One window's finished training, which is what a hook is given.

    Names that begin with an underscore may change in any release.
    """

    agent: Agent  # The agent that will trade.
    reused: bool  # Whether a backtest found the agent stored, and so did not train it.
    _window: Window
    _settings: Settings
    _features: Features
    _store: Store
    _pool: Callable[[], Pool]
    _brief: bool = False  # one line in the log, and the table only with -v

    @property
    def record(self) -> Record:
        """The pair, dates and verdict of this training, and its feature importance."""
        return self.agent.record

    @property
    def folder(self) -> Path:
        """The agent's folder, which holds `best_model.zip`."""
        return self._store.path_of(self.record).parent

    @cached_property
    def training_frame(self) -> DataFrame:
        """The rows that PPO learnt from.

        The columns are `date`, `open`, `high`, `low`, the unscaled features, and for a shared
        agent `pair`.
        """
        return self._frame(self._window.training)

    @cached_property
    def validation_frame(self) -> DataFrame:
        """The rows that chose the checkpoint and gave the verdict, with the same columns."""
        return self._frame(self._window.validation)

    def _frame(self, panel: Panel) -> DataFrame:
        if not self.record.pairs:
            return panel.pairs[0].frame()
        frames = [data.frame().assign(pair=data.spec.pair) for data in panel]
        return concat(frames, ignore_index=True)


Hook = Callable[[Training], object]  # a built-in one may return a fuller record


def run_hooks(hooks: Sequence[Hook], training: Training) -> Agent:
    """Call each hook, and return the agent with its fullest record. A failure is only logged."""
    for hook in hooks:
        try:
            result = hook(training)
        except Exception:
            name = getattr(hook, "__name__", type(hook).__name__)
            pair = training.record.pair
            logger.exception("%s: the hook %s failed. The agent is kept.", pair, name)
            continue
        if isinstance(result, Record):
            training = replace(training, agent=replace(training.agent, record=result))
    return training.agent


def built_in_hooks(settings: Settings) -> list[Hook]:
    """Return the hooks that these settings ask for, which run before any of the user's."""
    hooks: list[Hook] = [report_importance, write_record]
    if settings.rl.baseline:
        hooks.insert(0, train_baseline)
    if settings.freqai.feature_parameters.plot_feature_importances:
        hooks.append(plot_importance)
    return hooks


def report_importance(training: Training) -> Record:
    """Log the verdict and which features the agent relies on, and return the record with them."""
    record = training.record
    settings = training._settings.rl
    window = training._window
    evaluator = evaluator_of(training._features, training.agent)
    if record.importance_method != evaluator.method:  # else a stored agent has brought it along
        earlier = window.training.sample()
        measure = partial(evaluator.validated, training.agent, window.validation, earlier)
        record = training._pool().call(measure)
    label = window.split.label
    if training.reused:
        label += " (reused)"
    table = window_table(record, settings.trade_when, settings.importance.top, label)
    if training._brief:
        logger.info(window_line(record, label))
        logger.debug(table)
    else:
        logger.info(table)
    warning = leak_warning(record)
    if warning:
        logger.warning(warning)
    return record


def write_record(training: Training) -> None:
    """Store the training's record as JSON."""
    training._store.save_record(training.record)


def plot_importance(training: Training) -> None:
    """Write a page with the window's feature importance, beside its record."""
    from freqai_ppo.report.html import plotly_script
    from freqai_ppo.report.page import window_page

    record = training.record
    path = training._store.record_path(record.pair, record.window.end).with_suffix(".html")
    script = path.with_name("plotly.min.js")
    if not script.exists():
        write_atomically(script, plotly_script())
    top = training._settings.freqai.feature_parameters.plot_feature_importances
    write_atomically(path, window_page(record, top))


def train_baseline(training: Training) -> Record:
    """Train LightGBM on the same rows, and return the record with its validation result."""
    record = training.record
    window = training._window
    data = window.training.pairs[0]
    columns = training._features.columns(data.spec.pair, data.names)
    categorical = training._features.categorical(data.spec.pair, data.names)
    path = training._store.record_path(record.pair, record.window.end)
    path = path.with_name(
        f"{path.stem}_{digest(record.fingerprint, categorical, PARAMETERS)}.lightgbm.txt"
    )
    if record.baseline and record.baseline.booster == path.name and path.exists():
        return record
    seed = window.seed(LIGHTGBM)
    model = boosted(window.training, categorical=categorical, seed=seed, pool=training._pool())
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
        enter=ENTER * model.full_side,
        leave=LEAVE * model.full_side,
        gains=dict(shares.most_common()),
        booster=path.name,
    )
    return replace(record, baseline=baseline)
