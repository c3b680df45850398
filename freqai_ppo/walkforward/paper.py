"""Paper-trading agents on the candles after their training, with no importance measured."""

from collections.abc import Iterable
from contextlib import closing

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold, Panel, Split
from freqai_ppo.evaluation.out_of_sample import OutOfSample, out_of_sample
from freqai_ppo.text import listed
from freqai_ppo.walkforward.loop import Fit, WalkForward


def unfit(agent: Agent, data: PairData) -> str:
    """Why these are not the features that it learnt from, as far as they reach back to show it."""
    if misfit := agent.misfit(data.spec, data.names, data.width):
        return misfit
    seen = data.in_order(agent.features).cut(0, data.before(agent.record.window.end))
    moved = agent.drifted(data.spec.pair, seen.features[-1]) if len(seen.dates) else []
    return f"the values of {listed(moved)} differ" if moved else ""


def paper_traded(agent: Agent, panel: Panel, split: Split) -> list[OutOfSample]:
    found = []
    for data in panel.trading_in(split):
        features = data.between(split.end, split.until).in_order(agent.features).features
        table = agent.policy.table(agent.inputs(features))
        found.append(out_of_sample(agent.record, data, split.end, table, data.spec.levels))
    return found


def walked(loop: WalkForward, fit: Fit, folds: Iterable[Fold]) -> list[OutOfSample]:
    with closing(loop.agents(folds, fit)) as agents:
        return [window for each in agents for window in paper_traded(*each)]
