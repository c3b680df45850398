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
    """Return the folds for the trials, and those of the final period.

    The first are cut, so that they hold no candle of the final period.
    """
    ends = sorted({split.end for _, split in folds})
    if len(ends) < LEAST_SPLITS:
        raise UserError(
            f"The timerange has {len(ends)} windows with enough candles, and tuning needs "
            f"{LEAST_SPLITS}. Lengthen it, or lower backtest_period_days."
        )
    final_windows = max(round(FINAL_SHARE * len(ends)), 1)
    final_start = ends[-final_windows]
    searched = [
        (panel.each(lambda data: data.cut(0, data.before(final_start))), split)
        for panel, split in folds
        if split.end < final_start
    ]
    final = [(panel, split) for panel, split in folds if split.end >= final_start]
    return searched, final


def by_date(
    loop: WalkForward, fit: Fit, folds: Sequence[Fold], slippage: float
) -> Iterator[list[OutOfSample]]:
    """Walk forward, and yield for each date what every pair's agent did after it.

    The agents learn with `slippage`, and their paper trades pay the user's own.
    """

    def at_training_costs(data: PairData) -> PairData:
        return data.at_costs(replace(data.spec.costs, slippage=slippage))

    folds = sorted(folds, key=lambda fold: fold[1].end)
    folds_by_date = Counter(split.end for _, split in folds)
    training_folds = ((panel.each(at_training_costs), split) for panel, split in folds)
    with closing(loop.walk(training_folds, fit)) as steps:
        trained = zip(folds, steps, strict=True)
        for number in folds_by_date.values():
            windows = []
            for (panel, split), (agent, _, _) in islice(trained, number):
                windows += paper_traded(agent, panel.each(_with_slippage_booked), split)
            yield windows


def _with_slippage_booked(data: PairData) -> PairData:
    """Return the pair with its slippage added to its fee.

    A summary books no slippage, and settings must not win by ignoring the user's.
    """
    return data.at_costs(replace(data.spec.costs, fee=data.spec.costs.per_order, slippage=0.0))
