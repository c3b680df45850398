"""Walk-forward folds: train on a window, then trade the candles after it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.walkforward.loop import Fit, WalkForward
from freqai_ppo.walkforward.paper import paper_traded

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
                window
                for (panel, split), (agent, _) in islice(done, size)
                for window in paper_traded(agent, panel.each(_with_slippage_booked), split)
            ]


def _with_slippage_booked(data: PairData) -> PairData:
    """A summary books none, and settings must not win by ignoring the user's."""
    return data.at_costs(replace(data.spec.costs, fee=data.spec.costs.per_order, slippage=0.0))
