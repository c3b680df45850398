"""Work for the pool's tests. Workers must be able to import it."""

import os
import time


def chatter(number, report):
    print("noise on standard output")
    report(number)
    return os.getpid()


def divide(by, report):
    return 1 / by


def hang(_, report):
    report(os.getpid())
    time.sleep(600)


def claim_another_release():
    from freqai_ppo.workers import ray_driver

    ray_driver.release = lambda: "99"


def see_no_cpus():
    import ray

    from freqai_ppo.workers import ray_driver

    ray.cluster_resources = dict
    ray_driver.JOINING = 1
    ray_driver.PATIENCE = 1


def have_the_address(machine, _):
    import ray

    ray._private.services.get_node_ip_address = lambda *_: machine
    ray.util.get_node_ip_address = lambda *_: machine


def importance_of_a_dataset():
    import numpy as np
    import pandas as pd
    import ray

    from freqai_ppo import feature_importance
    from harness.planted import planted_market

    def block(batch):
        market = planted_market(int(batch["id"][0]), candles=2000, columns=4)
        noise = np.delete(market.features, market.planted, axis=1)[:, 0]
        return pd.DataFrame({"signal": market.signal.path, "noise": noise, "open": market.opens})

    def policy(frame):
        assert len(frame) == 2000, "it must never be given more than one block"
        return np.where(frame["signal"] > 0, 1, 2)

    dataset = ray.data.range(3, override_num_blocks=3).map_batches(block, batch_size=None)
    return feature_importance(policy, dataset.materialize(), prices="open")


def importance_of_shuffled_pairs():
    """Returns the signal's value: on a shuffled dataset of two pairs, and on the plain frame."""
    import numpy as np
    import pandas as pd
    import ray

    from freqai_ppo import feature_importance
    from harness.planted import planted_market

    dates = pd.date_range("2024-01-01", periods=4000, freq="h")
    markets = {
        pair: planted_market(seed, candles=4000, columns=4) for seed, pair in enumerate("AB")
    }
    frame = pd.concat(
        pd.DataFrame({"date": dates, "pair": pair, "signal": m.signal.path, "open": m.opens})
        for pair, m in markets.items()
    )

    def policy(rows):
        return np.where(rows["signal"] > 0, 1, 2)

    shuffled = frame.sample(frac=1, random_state=0, ignore_index=True)
    dataset = ray.data.from_pandas([shuffled[:4000], shuffled[4000:]])
    tables = (
        feature_importance(policy, rows, prices="open", repeats=20) for rows in (dataset, frame)
    )
    return [table.loc["signal", "value"] for table in tables]


def total_by_file(values, _):
    import tempfile

    with tempfile.TemporaryDirectory(dir=os.environ["TMPDIR"]):
        return values.sum()


def reads_nothing(*_):
    return os.path.samestat(os.fstat(0), os.stat(os.devnull))  # noqa: PTH116


def total(values, _):
    return values.sum()


def stored_bytes():
    import ray

    from freqai_ppo.workers import ray_driver

    return [ray.get(rows).nbytes for rows in ray_driver._driver()._stored.values()]
