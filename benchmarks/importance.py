"""Error rates and speed of feature importance, beside scikit-learn's on the same policy."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance

from benchmarks.common import DEFAULTS, FIRST_SEED, each, main, show, train
from benchmarks.nothing import nothing_to_time
from freqai_ppo import feature_importance
from freqai_ppo.data.window import Panel
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.engine import by_evidence
from freqai_ppo.importance.pooled import idle
from harness.arrays import PAIR, data_from, evaluator_of, hour, screened
from harness.planted import CLONE_CORRELATION, planted_market

SEEDS = range(FIRST_SEED, FIRST_SEED + 100)
UNSEEN = 10_000


class Policy(BaseEstimator):
    """The agent as scikit-learn wants it. Its score is the log return after fees."""

    def __init__(self, trained=None):
        self.trained = trained

    def fit(self, features, targets):
        return self

    def score(self, features, targets):
        return self.trained.simulate(
            replace(self.trained.window.validation.pairs[0], features=features)
        ).log_return


def _theirs(trained, repeats):
    features = trained.window.validation.features
    targets = np.zeros(len(features))
    return permutation_importance(
        Policy(trained), features, targets, n_repeats=repeats, random_state=0
    )


def _significant(trained):
    """The columns that each method calls significant. scikit-learn's guide uses mean - 2 sd > 0."""
    names = trained.agent.features
    theirs = _theirs(trained, 5)
    ours = {
        names.index(entry.feature) for entry in trained.validated().importance if entry.significant
    }
    return ours, set(np.flatnonzero(theirs.importances_mean > 2 * theirs.importances_std))


def _rates(title, findings):
    rows = [
        (name, *(f"{share:.0%}" for share in np.mean(by_seed, axis=0)))
        for name, by_seed in findings.items()
    ]
    show(f"{title}, {len(SEEDS)} seeds", ("share of runs", "ours", "scikit-learn"), rows)


def planted(pool):
    def run(seed):
        market = planted_market(seed)
        rows = data_from(market.features, market.opens)
        both = _significant(train(pool, rows, len(market.opens), replace(DEFAULTS, test_size=8000)))
        stronger = set(market.planted[:2])
        real = set(market.planted)
        return [stronger <= named for named in both], [bool(named - real) for named in both]

    hits, alarms = zip(*each(run, SEEDS), strict=True)
    findings = {"both stronger features significant": hits, "a noise feature significant": alarms}
    _rates("The 64-feature market, 8,000 validation rows", findings)


def noise(pool):
    def run(from_prices, seed):
        if from_prices:
            rows = nothing_to_time("random walk", seed, 4320)
        else:
            market = planted_market(seed, candles=4320, columns=16, correlation=0)
            rows = data_from(market.features, market.opens)
        return [bool(named) for named in _significant(train(pool, rows, 4320))]

    kinds = {"16 noise features": False, "14 features of the prices": True}
    findings = {
        f"any of {name} significant": each(partial(run, flag), SEEDS)
        for name, flag in kinds.items()
    }
    _rates("Random walks, 4,320 rows", findings)


def clones(pool):
    def run(seed):
        # 25 indicators of 12 clones each. The last one foretells returns.
        market = planted_market(seed, candles=4000, columns=327)
        rng = np.random.default_rng(seed)
        others = np.delete(market.features, market.planted, axis=1)
        sources = np.column_stack([others[:, :24], market.signal.path]).repeat(12, axis=1)
        features = (
            np.sqrt(CLONE_CORRELATION) * sources + np.sqrt(1 - CLONE_CORRELATION) * others[:, 24:]
        )
        suffix = f"{PAIR.replace(':', '')}_1h"
        names = [f"%-i{column // 12}_{1 + column % 12}_{suffix}" for column in range(300)]
        order = rng.permutation(300)
        rows = data_from(features[:, order], market.opens, [names[column] for column in order])
        trained = train(pool, rows, 4000)
        first = by_evidence(trained.validated().groups["indicator"])[0]
        summed = np.bincount(order // 12, _theirs(trained, 2).importances_mean)
        return first.feature == "i24" and first.reliance > 0, summed.argmax() == 24

    _rates("12 clones among 300 columns, 4,000 rows", {"their group ranks first": each(run, SEEDS)})


def _track(pool, rows, window, step, windows):
    traded = []
    for first in range(0, windows * step, step):
        stop = first + window
        trained = train(pool, rows, stop, first=first)
        agent = replace(trained.agent, record=trained.validated())
        span = hour(stop), hour(stop + step)
        onwards = rows.cut(first, len(rows.dates))
        traded += evaluator_of(agent).traded(agent, Panel(onwards), *span)
    return TrackRecord("", traded, "always", screen=screened([rows.cut(0, stop + step)]))


def advice(pool):
    def run(seed):
        market = planted_market(seed, candles=20_000 + UNSEEN)
        rows = data_from(market.features, market.opens)
        dropped = {
            f"%-{r.entry.feature}" for r in idle(_track(pool, rows, 14_000, 2000, 3), "indicator")
        }
        kept = [column for column, name in enumerate(rows.names) if name not in dropped]
        fewer = data_from(market.features[:, kept], market.opens)
        later = (
            train(pool, r, 20_000).simulate(r.cut(20_000, 20_000 + UNSEEN)) for r in (rows, fewer)
        )
        before, after = (market.expected_profit(ledger.exposure, 20_000) for ledger in later)
        lost = len(set(market.planted) - set(kept))
        return seed, f"{len(dropped) - lost} of 61", lost, f"{after / before - 1:+.1%}"

    header = ("seed", "noise dropped", "planted dropped", "change in later expected profit")
    show("Following the advice of a 3-window backtest", header, each(run, SEEDS[:5]))


def reasons(pool):
    def run(seed):
        market = planted_market(seed, candles=20_000 + UNSEEN)
        rows = data_from(market.features, market.opens)
        agent = train(pool, rows, 20_000).agent
        why = agent.explain(rows.cut(20_000, 20_000 + UNSEEN).frame())
        first = why["feature_1"][(why["action"] != why["held"]) & (why["action"] > 0)]
        weighted = agent.policy.weights[0][: len(rows.names)].any(axis=1)
        idle = why.filter(like="feature").isin(np.array(rows.names)[~weighted]).sum(axis=None)
        shares = (f"{(first == rows.names[column]).mean():.0%}" for column in market.planted)
        return seed, len(first), *shares, (~weighted).sum(), int(idle)

    header = ("seed", "entries", "strongest", "middle", "weakest", "without weight", "named")
    show("The first reason of each entry, on the 64-feature market", header, each(run, SEEDS[:5]))


def speed(pool):
    market = planted_market(FIRST_SEED, columns=500)
    trained = train(pool, data_from(market.features, market.opens), 20_000)
    policy = trained.agent.policy
    rng = np.random.default_rng(0)
    noisy = policy.weights[0] + 0.01 * rng.standard_normal(policy.weights[0].shape, np.float32)
    dense = replace(policy, weights=(noisy, *policy.weights[1:]))
    rows = []
    frame = trained.window.validation.pairs[0].frame()
    for name, each_network in (("as trained", policy), ("with weight on every column", dense)):
        subject = replace(trained, agent=replace(trained.agent, policy=each_network))
        began = time.perf_counter()
        feature_importance(subject.agent, frame, prices="open", repeats=10)
        ours = time.perf_counter() - began
        if not rows:  # its work does not depend on the weights
            _theirs(subject, 10)
            theirs = time.perf_counter() - began - ours
        rows.append((name, f"{ours:.2f}", f"{theirs:.1f}", f"{ours / theirs:.1%}"))
    show(
        "500 columns, 5,000 rows, 10 repeats",
        ("agent", "ours, s", "scikit-learn, s", "share"),
        rows,
    )


if __name__ == "__main__":
    main(planted, noise, clones, advice, reasons, speed)
