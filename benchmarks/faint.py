"""Edges as faint as real ones: what one shared agent earns of them, and what it says of none."""

import time
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from benchmarks.common import FIRST_SEED, each, main, show
from freqai_ppo.config.settings import read_settings
from freqai_ppo.data.window import Split
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import pooled
from harness.arrays import evaluator_of, trained
from harness.faint import faint_market, trending_market, with_rule

SEEDS = range(FIRST_SEED, FIRST_SEED + 5)
MARKETS = {
    "faint, 4h": faint_market,
    "faint, 1h": partial(faint_market, timeframe="1h"),
    "trending": trending_market,
    "100 columns": partial(faint_market, columns=100),
    "a half-life of 15 days": partial(faint_market, half_life=15),
    "a Sharpe ratio of 1": partial(faint_market, sharpe=1),
    "one pair alone": partial(faint_market, pairs=1),
    "half of the pairs opposed": partial(faint_market, opposed=True),
}
NOTHING = 200  # trainings


def shared_config(**rl_config):
    rl_config = {"train_on": "whitelist", "history_days": "all"} | rl_config
    return read_settings({"rl_config": rl_config}).training


def _shares(pool, make, config, seed):
    """Of the agent, and of the policy that it was before its refit; and whether it has an edge."""
    market = make(seed)
    agent = trained(pool, market.panel.window(market.split, config))
    shares = (market.share(policy, agent.scaling) for policy in (agent.policy, agent.judged))
    return *shares, agent.record.validation.verdict == "edge"


def _table(pool, title, config):
    rows = []
    for name, make in MARKETS.items():
        began = time.perf_counter()
        shares, before, edges = np.transpose(each(partial(_shares, pool, make, config), SEEDS))
        spread = f"{shares.mean():.1%} ({shares.min():.0%} to {shares.max():.0%})"
        seconds = (time.perf_counter() - began) / len(SEEDS)
        rows.append((name, spread, f"{before.mean():.1%}", int(edges.sum()), f"{seconds:.0f}"))
    show(title, ("market", "share", "without the refit", "called edge", "seconds"), rows)


def learning(pool):
    _table(pool, f"Mean and range of {len(SEEDS)} markets", shared_config())


def mean(pool):
    _table(pool, 'With combine "mean"', shared_config(combine="mean"))


def _voted(pool, kind, voters, seed):
    """The vote's profit over that of the rule if it is true, or else of agents with no rule."""
    plain = faint_market(seed)
    market = with_rule(plain, kind, seed)
    agent = trained(pool, market.panel.window(market.split, shared_config(voters=voters)))
    if kind == "true":
        alone = market.share_by(lambda features: agent.solos(features)["%-rule"].signals[:, :3])
    else:
        alone = plain.share_by(
            trained(pool, plain.panel.window(plain.split, shared_config())).table
        )
    return market.share_by(agent.table) / alone, agent.record.voters[1].weight


def voters(pool):
    rows = []
    for kind, names in product(("true", "idle", "reversed"), (["%-rule"], ["%-rule", "lightgbm"])):
        shares, weights = np.transpose(each(partial(_voted, pool, kind, names), SEEDS))
        spread = f"{shares.mean():.0%} ({shares.min():.0%} to {shares.max():.0%})"
        rows.append((kind, ", ".join(names), spread, f"{weights.mean():.0%}"))
    show(f"Mean and range of {len(SEEDS)} markets", ("rule", "voters", "share", "its weight"), rows)


def importance(pool):
    def leaders(seed):
        market = faint_market(seed)
        windows = []
        dates = market.panel.pairs[0].dates[market.known :: 365 * 6].to_pydatetime()
        for start in dates:
            split = Split(market.split.start, start, start + (dates[1] - dates[0]))
            agent = trained(pool, market.panel.window(split, shared_config()))
            windows += evaluator_of(agent).traded(agent, market.panel, split.end, split.until)
        return [result.entry for result in pooled(TrackRecord("", windows, "always"), "indicator")]

    runs = each(leaders, range(FIRST_SEED, FIRST_SEED + 10))
    led = sum({entry.feature for entry in run[:2]} == {"strong", "middle"} for run in runs)
    noise = sum(any(e.significant and e.feature.startswith("noise") for e in run) for run in runs)
    header = ("runs", "the two stronger features lead", "a noise feature is said to help")
    show("Pooled over two traded years", header, [(len(runs), led, noise)])


def nothing(pool):
    def verdict(combine, seed):
        market = faint_market(seed, sharpe=0, years=(1, 0.01))
        config = replace(shared_config(combine=combine), refit=False)  # it comes after the verdict
        return trained(pool, market.panel.window(market.split, config)).record.validation

    rows = []
    for combine, trainings in (("best", NOTHING), ("mean", NOTHING // 2)):
        results = each(partial(verdict, combine), range(FIRST_SEED, FIRST_SEED + trainings))
        verdicts = [result.verdict for result in results]
        counts = (verdicts.count(verdict) for verdict in ("edge", "promising"))
        rows.append((combine, trainings, *counts, sum(bool(r.stayed) for r in results)))
    header = ("combine", "trainings", "edge", "promising", "learned nothing")
    show("A year of twelve correlated pairs with nothing to find", header, rows)


if __name__ == "__main__":
    main(learning, mean, voters, importance, nothing)
