"""Choosing the policy that is to trade, and judging it on the validation rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy, mean_of
from freqai_ppo.agent.record import AgentResult, Record, Span
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.data.window import Window
from freqai_ppo.evaluation.verdict import judge, score
from freqai_ppo.training.job import Member

# By a member's number, its part of a policy
Parts = dict[int, MlpPolicy]


def combine(members: Sequence[Member], window: Window) -> MlpPolicy:
    """The best member's best checkpoint, or the mean of all members at its best evaluation."""
    if window.config.combine == "best":
        return _ranked(members, window)[0]
    markets, means = window.validation.markets(window.scaling), _means(members)
    scores, best = [score(markets.simulate(mean.table)) for mean in means], 0
    for index, result in enumerate(scores):
        best = index if result.improves_on(scores[best], window.config.eval_metrics) else best
    return means[best]


def parts_of(policy: MlpPolicy, members: Sequence[Member]) -> Parts:
    """The checkpoints that it is, or is the mean of. None, if PPO has not trained it."""
    for member in members:
        if member.best and member.best.key == policy.key:
            return {member.number: policy}
    return next((p for p in _side_by_side(members) if mean_of([*p.values()]).key == policy.key), {})


def validate(
    policy: MlpPolicy, scaling: Scaling, members: Sequence[Member], window: Window
) -> Agent:
    """The agent that trades this policy, with a verdict that pays for every candidate."""
    data, markets = window.validation.pairs[0], window.validation.markets(scaling)
    parts = parts_of(policy, members)
    tried = [checkpoint.exposure for member in members for checkpoint in member.tried]
    if window.config.combine == "mean":
        # No member's own score had a say in a mean, so only the other means were its rivals.
        means = [markets.simulate(mean.table).exposure for mean in _means(members)]
        tried = means if len(parts) > 1 else tried + means
    validation = judge(
        markets.simulate(policy.table),
        tried,
        markets,
        seed=window.seed("verdict"),
        candles_a_year=data.candles_a_year,
        trials=window.config.trials_at(window.validated_from),
    )
    results = [AgentResult(m.best.score.log_return, m.curve) for m in members if m.best]
    record = Record(
        pair=window.name,
        timeframe=data.spec.timeframe,
        trading_mode=data.spec.trading_mode,
        costs=window.whole.pairs[0].spec.costs,
        steps=sum(member.steps for member in members),
        seconds=max((a.ended - b.started for a in members for b in members), default=0.0),
        window=Span(window.start, window.validated_from, window.split.end),
        validation=validation,
        agents=results or [AgentResult(validation.log_return, [(0, validation.log_return)])],
        pairs={d.spec.pair: d.spec.costs for d in window.whole if window.name == WHITELIST},
    )
    kept = tuple(parts.values()) if len(parts) > 1 else _ranked(members, window)
    agent = Agent(data.names, data.width, scaling, policy, record, kept, _last_rows(window))
    return replace(agent, market_closes=all(pair.market_closes for pair in window.whole))


def _ranked(members: Sequence[Member], window: Window) -> tuple[MlpPolicy, ...]:
    """Each member's best checkpoint, the best of them first."""
    checkpoints, metric = [m.best for m in members if m.best], window.config.eval_metrics[0]
    return tuple(c.policy for c in sorted(checkpoints, key=lambda c: -c.score.merit(metric)))


def _side_by_side(members: Sequence[Member]) -> list[Parts]:
    """For each evaluation, every member's checkpoint. One that stopped early gives its last."""
    runs = {member.number: member.tried for member in members if member.tried}
    return [
        {number: tried[min(index, len(tried) - 1)].policy for number, tried in runs.items()}
        for index in range(max(map(len, runs.values()), default=0))
    ]


def _means(members: Sequence[Member]) -> list[MlpPolicy]:
    return [mean_of([*parts.values()]) for parts in _side_by_side(members)]


def _last_rows(window: Window) -> NDArray:
    if window.name != WHITELIST:
        return window.validation.pairs[0].features[-1].copy()
    last = max(data.dates[-1] for data in window.whole)
    return np.array([d.features[-1] + (0 if d.dates[-1] == last else np.nan) for d in window.whole])
