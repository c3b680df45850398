"""Paper-trading agents on the candles after their training, with no importance measured."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby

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


def agents_of(
    loop: WalkForward, fit: Fit, folds: Iterable[Fold]
) -> Iterator[tuple[Agent, Panel, Split]]:
    """Each fold with its agent. A panel's folds must stand together."""
    for panel, own in groupby(folds, key=lambda fold: fold[0]):
        with closing(loop.walk(own, fit)) as agents:
            yield from ((agent, panel, split) for agent, split in agents)


def walked(loop: WalkForward, fit: Fit, folds: Iterable[Fold]) -> list[OutOfSample]:
    return [window for each in agents_of(loop, fit, folds) for window in paper_traded(*each)]
