"""What Ray adds to each agent, on two nodes of one core each."""

import time
from contextlib import closing

import numpy as np

from benchmarks.common import DEFAULTS, FIRST_SEED, main, show, train
from freqai_ppo.workers.ray_pool import RayPool
from harness.arrays import data_from
from harness.clusters import two_nodes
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


if __name__ == "__main__":
    main(overhead)
