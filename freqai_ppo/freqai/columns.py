"""The prediction columns that pass from the model to the strategy."""

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.report.record import VERDICTS
from freqai_ppo.training.agent import Agent

ACTIONS = ["&-action_if_flat", "&-action_if_long", "&-action_if_short"]
CONFIDENCE = "&-confidence"
VERDICT = "&-verdict"
LABELS = [*ACTIONS, CONFIDENCE, VERDICT]
PREDICTIONS = [*LABELS, "do_predict"]


def predictions(agent: Agent, features: NDArray) -> NDArray:
    """The values of `PREDICTIONS`: (candles, 6), from (conv_width - 1 + candles, columns)."""
    inputs = agent.inputs(features)
    table, confidence = agent.network.decide(inputs)
    verdict = np.full(len(table), VERDICTS.index(agent.record.validation.verdict), np.float64)
    return np.column_stack([table, confidence, verdict, inputs.usable])
