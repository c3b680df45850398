"""Choosing the policy that is to trade, and judging it on the validation rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.policy import MlpPolicy, mean_of
from freqai_ppo.agent.record import MemberResult, Record, Span, Validation
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.data.window import Window
from freqai_ppo.evaluation.verdict import judge, score
from freqai_ppo.training.job import Member

# By a member's number, its part of a policy
Parts = dict[int, MlpPolicy]


def combine(members: Sequence[Member], window: Window) -> MlpPolicy:
    """Return the best member's best checkpoint, or the mean of all at its best evaluation."""
    if window.config.combine == "best":
        return _ranked(members, window)[0]
    markets = window.validation.markets(window.scaling)
    means = _means(members)
    scores = [score(markets.simulate(mean.table)) for mean in means]
    best = 0
    for index, result in enumerate(scores):
        if result.improves_on(scores[best], window.config.eval_metrics):
            best = index
    return means[best]


def validate(
    policy: MlpPolicy, scaling: Scaling, members: Sequence[Member], window: Window
) -> Agent:
    """Return the agent that trades this policy, with its verdict and its record.

    The verdict's p-value is corrected for every candidate that the policy was chosen from.
    """
    data = window.validation.pairs[0]
    markets = window.validation.markets(scaling)
    parts = parts_of(policy, members)
    is_mean = len(parts) > 1
    tried = [checkpoint.exposure for member in members for checkpoint in member.tried]
    if window.config.combine == "mean":
        # No member's own score had a say in a mean, so only the other means were its rivals.
        means = [markets.simulate(mean.table).exposure for mean in _means(members)]
        tried = means if is_mean else tried + means
    validation = judge(
        markets.simulate(policy.table),
        tried,
        markets,
        seed=window.seed("verdict"),
        candles_a_year=data.candles_a_year,
        trials=window.config.trials_at(window.validated_from),
    )
    record = _record(validation, members, window)
    kept = tuple(parts.values()) if is_mean else _ranked(members, window)
    agent = Agent(data.names, data.width, scaling, policy, record, kept, _last_rows(window))
    return replace(agent, market_closes=all(pair.market_closes for pair in window.whole))


def parts_of(policy: MlpPolicy, members: Sequence[Member]) -> Parts:
    """Return the checkpoints that a policy is, or is the mean of. Empty if PPO did not train it."""
    for member in members:
        if member.best and member.best.key == policy.key:
            return {member.number: policy}
    for parts in _side_by_side(members):
        if mean_of(list(parts.values())).key == policy.key:
            return parts
    return {}


def _record(validation: Validation, members: Sequence[Member], window: Window) -> Record:
    """Return the record of a window's training."""
    spec = window.validation.pairs[0].spec
    results = [
        MemberResult(member.best.score.log_return, member.curve)
        for member in members
        if member.best
    ]
    seconds = 0.0
    if members:
        seconds = max(m.ended for m in members) - min(m.started for m in members)
    costs_by_pair = {}
    if window.name == WHITELIST:
        costs_by_pair = {data.spec.pair: data.spec.costs for data in window.whole}
    return Record(
        pair=window.name,
        timeframe=spec.timeframe,
        trading_mode=spec.trading_mode,
        costs=window.whole.pairs[0].spec.costs,
        steps=sum(member.steps for member in members),
        seconds=seconds,
        window=Span(window.start, window.validated_from, window.split.end),
        validation=validation,
        agents=results or [MemberResult(validation.log_return, [(0, validation.log_return)])],
        pairs=costs_by_pair,
    )


def _ranked(members: Sequence[Member], window: Window) -> tuple[MlpPolicy, ...]:
    """Return each member's best policy, the best of them first."""
    metric = window.config.eval_metrics[0]
    checkpoints = [member.best for member in members if member.best]
    checkpoints.sort(key=lambda checkpoint: -checkpoint.score.merit(metric))
    return tuple(checkpoint.policy for checkpoint in checkpoints)


def _side_by_side(members: Sequence[Member]) -> list[Parts]:
    """Return every member's policy at each evaluation. One that stopped early gives its last."""
    by_member = {member.number: member.tried for member in members if member.tried}
    evaluations = max(map(len, by_member.values()), default=0)
    return [
        {number: tried[min(index, len(tried) - 1)].policy for number, tried in by_member.items()}
        for index in range(evaluations)
    ]


def _means(members: Sequence[Member]) -> list[MlpPolicy]:
    """Return the mean of the members at each evaluation."""
    return [mean_of(list(parts.values())) for parts in _side_by_side(members)]


def _last_rows(window: Window) -> NDArray:
    """Return the features of the window's last candle: (columns,).

    A shared agent gets (pairs, columns), with NaN for a pair whose candles end earlier.
    """
    if window.name != WHITELIST:
        return window.validation.pairs[0].features[-1].copy()
    last_date = max(data.dates[-1] for data in window.whole)
    rows = np.array([data.features[-1] for data in window.whole])
    rows[[data.dates[-1] != last_date for data in window.whole]] = np.nan
    return rows
