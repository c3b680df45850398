"""How time and memory grow, and where a training's time goes."""

import cProfile
import os
import pstats
import time
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from benchmarks.commands import peak_memory
from benchmarks.common import DEFAULTS, FIRST_SEED, main, show, train
from benchmarks.faint import shared_config
from freqai_ppo.data.pair import pair_data
from freqai_ppo.training.job import Job
from freqai_ppo.training.member import train_member
from freqai_ppo.workers.pool import Pool
from harness.arrays import START, data_from, spec_for
from harness.faint import faint_market
from harness.planted import planted_market

_PARTS = {
    "the gradients: forward, losses and back": ("set_gradient",),
    "the rollout's forward pass": ("outputs_of",),
    "rewards, rows and advantages": ("_rewards", "draw", "take", "_advantages"),
    "Adam and the lasso": ("step", "after_step", "after_update"),
    "evaluation": ("evaluate",),
}


def _rows(candles, columns=64):
    market = planted_market(FIRST_SEED, candles=candles, columns=columns)
    return data_from(market.features, market.opens)


def _warm(size):
    pool = Pool(size)
    train(pool, _rows(500, 4), 500)
    return closing(pool)


def _measured(candles, columns, learning=DEFAULTS):
    """Seconds and bytes, from a frame like FreqAI's to an agent and its importance."""
    market = planted_market(FIRST_SEED, candles=candles, columns=columns)
    names = tuple(f"%-f{column}" for column in range(columns))
    frame = pd.DataFrame(market.features, columns=list(names), copy=False)
    frame[["date", "open"]] = pd.DataFrame(
        {"date": pd.date_range(START, periods=candles, freq="h"), "open": market.opens}
    )
    with _warm(2) as pool, peak_memory(os.getpid(), every=0.25) as peaks:
        time.sleep(0.5)
        before = peaks[-1]
        began = time.perf_counter()
        train(pool, pair_data(frame, spec_for(), names, 1), candles, learning).validated()
        return time.perf_counter() - began, peaks[-1] - before


def cores(_):
    rows = _rows(20_000)
    seconds = {}
    for size in (1, 2):
        with _warm(size) as pool:
            seconds[size] = np.median(
                [train(pool, rows, 20_000).agent.record.seconds for _ in range(3)]
            )
    row = (f"{seconds[1]:.2f}", f"{seconds[2]:.2f}", f"{seconds[1] / seconds[2]:.2f}")
    show("Training the 64-feature market", ("one core, s", "two, s", "times"), [row])


def growth(_):
    results = {shape: _measured(*shape) for shape in ((10_000, 64), (100_000, 64), (10_000, 640))}
    base = results[10_000, 64]
    rows = [
        (
            f"{shape[0]:,} x {shape[1]}",
            f"{s:.1f}",
            f"{s / base[0]:.1f}",
            f"{b / 1e6:.0f}",
            f"{b / base[1]:.1f}",
        )
        for shape, (s, b) in results.items()
    ]
    show("One window", ("frame", "seconds", "times", "added MB", "times"), rows)


def largest(_):
    seconds, added = _measured(200_000, 1000, replace(DEFAULTS, agents=2, train_cycles=3))
    row = (f"{seconds:.0f}", f"{added / 1e9:.2f}", f"{added / (4 * 200_000 * 1000):.1f}")
    show(
        "200,000 x 1,000, 2 agents, 3 passes",
        ("seconds", "added GB", "times its float32 size"),
        [row],
    )


def _faint_job():
    market = faint_market(FIRST_SEED)
    window = market.panel.window(market.split, shared_config())
    parts = window.training, window.validation
    return Job(*(part.markets(window.scaling) for part in parts), window.config)


def _operations(columns, net_arch):
    """Of one row: a pass for the rollout, and one forward and one back for the update.

    Above the first layer, the actor has three positions and the critic two.
    """
    first = 2 * 2 * columns * net_arch[0]
    later = 0
    for outputs, positions in ((3, 3), (1, 2)):
        later += positions * sum(2 * a * b for a, b in pairwise([*net_arch, outputs]))
    return 3 * first + 4 * later


def multiplying(*_):
    """Float32 operations a second, on large matrices."""
    matrix = np.ones((2048, 2048), np.float32)
    began = time.perf_counter()
    for _ in range(4):
        matrix @ matrix
    return 4 * 2 * 2048**3 / (time.perf_counter() - began)


def limit(pool):
    """In turns, since what a virtual core can do changes from second to second."""
    job = pool.share(_faint_job())
    rounds = []
    work = _operations(job.training.each[0].inputs.size, job.config.net_arch)
    for _ in range(21):
        peaks, members = (
            [future.result() for future in [pool.submit(task, job) for _ in range(pool.cores)]]
            for task in (multiplying, train_member)
        )
        rate = sum(member.steps / (member.ended - member.started) for member in members)
        rounds.append((rate, sum(peaks), rate * work / sum(peaks)))
    rate, peak, share = np.median(rounds[1:], axis=0)  # the first starts the workers
    low, high = np.quantile(np.array(rounds)[1:, 2], [0.25, 0.75])
    row = f"{rate:,.0f}", f"{work:,}", f"{peak / 1e9:.0f}", f"{share:.0%} ({low:.0%} to {high:.0%})"
    header = ("rows/s", "operations a row", "limit, GFLOP/s", "share (quartiles)")
    show("Whole members on the faint market, on every core", header, [row])


def profile(_):
    job = _faint_job()
    profiler = cProfile.Profile()
    train_member(job, lambda _: None)
    profiler.runcall(train_member, job, lambda _: None)
    spent = {}
    for (file, _, name), (*_, total, _) in pstats.Stats(profiler).stats.items():
        if "freqai_ppo" in file:
            spent[name] = max(spent.get(name, 0), total)
    shares = {
        part: sum(spent[name] for name in names) / spent["train_member"]
        for part, names in _PARTS.items()
    }
    shares["the rest"] = 1 - sum(shares.values())
    show(
        "One agent's time",
        ("part", "share"),
        [(part, f"{share:.0%}") for part, share in shares.items()],
    )


if __name__ == "__main__":
    main(limit, cores, growth, largest, profile)
