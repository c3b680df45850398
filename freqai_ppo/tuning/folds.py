"""Walk-forward folds: train on a window, then trade the candles after it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold, Split
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import OutOfSample, out_of_sample
from freqai_ppo.walkforward.loop import Fit, WalkForward

FINAL_SHARE = 0.25  # of the windows, which no trial sees
LEAST_SPLITS = 4


def split_folds(folds: Sequence[Fold]) -> tuple[list[Fold], list[Fold]]:
    """Those for the trials, cut so that they hold no candle of the final period, and the rest."""
    ends = sorted({split.end for _, split in folds})
    if len(ends) < LEAST_SPLITS:
        raise UserError(
            f"The timerange has {len(ends)} windows with enough candles, and tuning needs "
            f"{LEAST_SPLITS}. Lengthen it, or lower backtest_period_days."
        )
    final = ends[-max(round(FINAL_SHARE * len(ends)), 1)]
    searched = [
        (panel.each(lambda data: data.cut(0, data.before(final))), split)
        for panel, split in folds
        if split.end < final
    ]
    return searched, [fold for fold in folds if fold[1].end >= final]


def by_date(
    loop: WalkForward, fit: Fit, folds: Sequence[Fold], slippage: float
) -> Iterator[list[OutOfSample]]:
    """For each date, what each pair's agent did. It learns with `slippage`, and pays its own."""
    folds = sorted(folds, key=lambda fold: fold[1].end)
    learnt = (
        (panel.each(lambda d: d.at_costs(replace(d.spec.costs, slippage=slippage))), split)
        for panel, split in folds
    )
    with closing(loop.walk(learnt, fit)) as agents:
        done = zip(folds, agents, strict=True)
        for size in Counter(split.end for _, split in folds).values():
            yield [
                _traded(agent, data, split)
                for (panel, split), (agent, _) in islice(done, size)
                for data in panel.trading_in(split)
            ]


def _traded(agent: Agent, data: PairData, split: Split) -> OutOfSample:
    table = agent.policy.table(agent.inputs(data.between(split.end, split.until).features))
    # A track record books no slippage, and settings must not win by ignoring the user's.
    data = data.at_costs(replace(data.spec.costs, fee=data.spec.costs.per_order, slippage=0.0))
    return out_of_sample(agent.record, data, split.end, table, data.spec.levels)
