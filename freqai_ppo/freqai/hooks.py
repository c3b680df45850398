"""What runs after each training, once its agent is safely stored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from freqai_ppo.importance.scores import column_scores
from freqai_ppo.market.candles import Market
from freqai_ppo.report.record import Importance, Record
from freqai_ppo.report.window_table import window_table
from freqai_ppo.settings import Settings
from freqai_ppo.store import Store
from freqai_ppo.training.agent import Agent
from freqai_ppo.training.fingerprint import digest, seed_for
from freqai_ppo.training.window import Window

logger = logging.getLogger("freqai_ppo")


@dataclass(frozen=True)
class Training:
    agent: Agent
    window: Window
    settings: Settings
    store: Store
    label: str  # which window this is, for the log

    @property
    def record(self) -> Record:
        return self.agent.record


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


def report_importance(training: Training) -> None:
    record, settings = training.record, training.settings
    method = digest(settings.importance.repeats)
    if record.importance_method != method:
        record.importance, record.importance_method = _measure(training), method
    logger.info(window_table(record, settings, training.label))


def write_record(training: Training) -> None:
    training.store.save_record(training.record)


def _measure(training: Training) -> list[Importance]:
    agent, window = training.agent, training.window
    network, rows = agent.network, window.validation
    if agent.scaling.components is not None:
        network = network.behind(agent.scaling.components, agent.conv_width)
    inputs = agent.scaling.standardise(rows.features, agent.conv_width)
    reliance, value = column_scores(
        network.with_column(inputs),
        Market(inputs, rows.opens, window.terms.fee, window.terms.actions),
        repeats=training.settings.importance.repeats,
        seed=seed_for(window, training.settings.learning, "importance"),
    )
    entries = map(Importance, agent.features, reliance.tolist(), value.tolist())
    return sorted(entries, key=lambda entry: (-entry.value, -entry.reliance))
