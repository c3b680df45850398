"""What Ray adds to each agent, and what a cluster can take over. Two nodes of one core each."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from benchmarks.commands import backtest, write_wallet
from benchmarks.common import DEFAULTS, FIRST_SEED, main, show, train
from freqai_ppo.workers.ray_pool import RayPool
from harness.arrays import data_from
from harness.clusters import two_nodes
from harness.faint import START
from harness.planted import planted_market


def overhead(local):
    market = planted_market(FIRST_SEED, candles=4320, columns=12)
    rows = data_from(market.features, market.opens)

    def core_seconds(pool):
        began = time.perf_counter()
        train(pool, rows, 4320)
        return 2 * (time.perf_counter() - began) / DEFAULTS.agents

    with two_nodes() as cluster, closing(RayPool(cluster.address, 1)) as remote:
        times = [[core_seconds(pool) for pool in (local, remote)] for _ in range(8)]
    here, there = np.median(times[1:], axis=0)  # the first starts the workers
    row = (f"{here:.3f}", f"{there:.3f}", f"{there - here:+.3f}")
    show("Core-seconds for one agent on 4,320 x 12", ("local pool", "Ray", "overhead"), [row])


def _seconds():
    """Of the processor: the commands that have ended, and all else on this machine."""
    commands = sum(psutil.Process().cpu_times()[2:4])
    machine = psutil.cpu_times()
    return np.array([commands, machine.user + machine.nice + machine.system - commands])


def projection(_):
    """An agent for each pair, for a year. The line through the two is drawn on to 100 pairs."""
    first, last = (START + np.timedelta64(days, "D") for days in (200, 560))
    dates = f"{first:%Y%m%d}-{last:%Y%m%d}"
    spent = {}
    rows = []
    with tempfile.TemporaryDirectory() as folder, two_nodes() as cluster:
        names = write_wallet(Path(folder), 10, 2)
        for pairs in (1, 2, 10):  # the first starts the cluster's workers
            changes = {"exchange": {"pair_whitelist": names[:pairs]}}
            changes["freqai"] = {"rl_config": {"ray_address": cluster.address}}
            before = _seconds()
            result = backtest(dates, changes, datadir=Path(folder))
            spent[pairs] = _seconds() - before
            here, there = spent[pairs]
            figures = (f"{seconds:.0f}" for seconds in (result.seconds, here, there))
            rows.append((pairs, len(result.track.windows), *figures))
    here, there = spent[2] + (spent[10] - spent[2]) * 98 / 8
    rows.append(
        ("100, on 64 cores", 1200, f"{here + there / 64:.0f}", f"{here:.0f}", f"{there:.0f}")
    )
    header = ("pairs", "windows", "command, s", "core-s beside freqtrade", "core-s on the cluster")
    show("HourlyStrategy at 1h", header, rows[1:])


if __name__ == "__main__":
    main(overhead, projection)
