"""How often the verdict says `edge` where there is none, and where there is one."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common import DEFAULTS, FIRST_SEED, each, main, show, train
from benchmarks.nothing import KINDS, nothing_to_time
from harness.arrays import data_from
from harness.planted import planted_market

WINDOW = 4320  # hours: 180 days
STEP = 720  # 30 days
TRAININGS = 50  # of each kind of market
CHAIN = 5  # continual trainings, after one from scratch


def _afresh(pool, kind, seed):
    rows = nothing_to_time(kind, seed, WINDOW + STEP)
    trained = train(pool, rows, WINDOW)
    return [(trained.agent.record.validation, trained.simulate(rows.cut(WINDOW, WINDOW + STEP)))]


def _continual(pool, kind, seed):
    rows = nothing_to_time(kind, seed, WINDOW + (CHAIN + 1) * STEP)
    learning = replace(DEFAULTS, continual=True)
    results = []
    agent = None
    for first in range(0, (CHAIN + 1) * STEP, STEP):
        stop = first + WINDOW
        trained = train(pool, rows, stop, learning, first=first, before=agent)
        agent = trained.agent
        results.append((agent.record.validation, trained.simulate(rows.cut(stop, stop + STEP))))
    return results[1:]


def _row(name, results):
    verdicts = [validation.verdict for validation, _ in results]
    traded = [ledger for validation, ledger in results if validation.verdict != "no_edge"]
    fees = sum(ledger.gross.sum() - ledger.log_return for ledger in traded)
    counts = (verdicts.count(verdict) for verdict in ("edge", "promising"))
    shares = (f"{number} ({number / len(results):.1%})" for number in counts)
    return name, len(results), *shares, f"{fees / len(results) * 365 * 24 / STEP:.2%}"


def _table(title, run, markets):
    seeds = range(FIRST_SEED, FIRST_SEED + markets)
    by_kind = {
        kind: [r for part in each(partial(run, kind), seeds) for r in part] for kind in KINDS
    }
    by_kind["all"] = [result for results in by_kind.values() for result in results]
    header = ("market", "trainings", "edge", "promising", "fees a year, of the stake")
    show(title, header, [_row(*item) for item in by_kind.items()])


def afresh(pool):
    _table("Nothing to time, default settings", partial(_afresh, pool), TRAININGS)


def continual(pool):
    _table("Nothing to time, continual learning", partial(_continual, pool), TRAININGS // CHAIN)


def power(pool):
    def verdict(correlation, seed):
        market = planted_market(seed, correlation=correlation)
        trained = train(pool, data_from(market.features, market.opens), len(market.opens))
        return trained.agent.record.validation.verdict

    rows = []
    for correlation, markets in ((0.2, 40), (0.1, 20), (0.05, 20)):
        verdicts = np.array(each(partial(verdict, correlation), FIRST_SEED + np.arange(markets)))
        rows.append((correlation, markets, *((verdicts == v).sum() for v in ("edge", "promising"))))
    show("The 64-feature market", ("correlation", "trainings", "edge", "promising"), rows)


if __name__ == "__main__":
    main(afresh, continual, power)
