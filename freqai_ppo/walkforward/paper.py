"""Paper-trading agents on the candles after their training, with no importance measured."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold, Panel, Split
from freqai_ppo.evaluation.out_of_sample import OutOfSample, out_of_sample
from freqai_ppo.text import listed
from freqai_ppo.walkforward.loop import Fit, WalkForward


def unfit(agent: Agent, data: PairData) -> str:
    """Say how these rows differ from those that an agent learnt from, or return "" if they fit."""
    misfit = agent.misfit(data.spec, data.names, data.width)
    if misfit:
        return misfit
    seen = data.in_order(agent.features).cut(0, data.before(agent.record.window.end))
    moved = agent.drifted(data.spec.pair, seen.features[-1]) if len(seen.dates) else []
    return f"the values of {listed(moved)} differ" if moved else ""


def predictions_of(agent: Agent, panel: Panel, split: Split) -> dict[str, Predictions]:
    """Return an agent's predictions on the candles after its training, by pair."""
    return {
        data.spec.pair: agent.predict_between(data, split.end, split.until)
        for data in panel.trading_in(split)
    }


def paper_traded(agent: Agent, panel: Panel, split: Split) -> list[OutOfSample]:
    """Return what an agent does on each pair's candles after its training."""
    by_pair = predictions_of(agent, panel, split)
    traded = []
    for data in panel.trading_in(split):
        predictions = by_pair[data.spec.pair]
        window = out_of_sample(agent.record, data, split.end, predictions.table, data.spec.levels)
        traded.append(replace(window, claims=predictions.claims))
    return traded


def walked(loop: WalkForward, fit: Fit, folds: Iterable[Fold]) -> list[OutOfSample]:
    """Train an agent on each fold, and return what they all did afterwards."""
    traded = []
    with closing(loop.walk(folds, fit)) as agents:
        for agent, panel, split in agents:
            traded += paper_traded(agent, panel, split)
    return traded
