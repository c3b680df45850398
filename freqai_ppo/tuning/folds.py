"""Walk-forward folds: train on a window, then trade the candles after it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import groupby

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.settings import TrainConfig
from freqai_ppo.data.window import MarketSpec, PairData, make_window
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import OutOfSample
from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.training.reward_spec import RewardSpec
from freqai_ppo.training.trainer import choose_best, start_run
from freqai_ppo.workers.pool import Pool

FINAL_SHARE = 0.25  # of the windows, which no trial sees
LEAST_TURNS = 4


@dataclass(frozen=True)
class Fold:
    rows: PairData  # the pair's
    spec: MarketSpec
    since: datetime
    start: datetime
    until: datetime


def split_folds(folds: Sequence[Fold]) -> tuple[list[Fold], list[Fold]]:
    """Those for the trials, cut so that they hold no candle of the final period, and the rest."""
    starts = sorted({fold.start for fold in folds})
    if len(starts) < LEAST_TURNS:
        raise UserError(
            f"The timerange has {len(starts)} windows with enough candles, and tuning needs "
            f"{LEAST_TURNS}. Lengthen it, or lower backtest_period_days."
        )
    final = starts[-max(round(FINAL_SHARE * len(starts)), 1)]
    searched = [
        replace(f, rows=f.rows.cut(0, f.rows.before(final))) for f in folds if f.start < final
    ]
    return searched, [fold for fold in folds if fold.start >= final]


def walk(
    folds: Sequence[Fold], pool: Pool, learning: TrainConfig, shaping: RewardSpec, slippage: float
) -> Iterator[list[OutOfSample]]:
    """For each time, what each pair's agent did. It learns with `slippage`, and pays its own."""
    last: dict[str, Agent] = {}
    for _, same in groupby(sorted(folds, key=lambda fold: fold.start), key=lambda fold: fold.start):
        runs = []
        for fold in same:
            spec = replace(fold.spec, costs=replace(fold.spec.costs, slippage=slippage))
            window = make_window(fold.rows, fold.since, fold.start, spec, learning)
            before = last.get(spec.pair) if learning.continual else None
            runs.append((fold, start_run(pool, window, learning, shaping, before)))
        for fold, run in runs:
            last[fold.spec.pair] = choose_best(run, run.outcomes())
        yield [_traded(last[fold.spec.pair], fold) for fold, _ in runs]


def _traded(agent: Agent, fold: Fold) -> OutOfSample:
    after = timedelta(seconds=UNREWARDED * fold.spec.candle_seconds)
    rows, costs = fold.rows.between(fold.start, fold.until + after), fold.spec.costs
    table = agent.policy.table(agent.inputs(rows.features))[: rows.before(fold.until)]
    # A journal books no slippage, and settings must not win by ignoring the user's.
    record = replace(agent.record, costs=replace(costs, fee=costs.per_order, slippage=0.0))
    return OutOfSample(record, rows.dates.asi8, rows.prices, table, fold.spec.levels, [], {})
