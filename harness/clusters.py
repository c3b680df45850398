"""A real Ray cluster of two nodes, on loopback."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

# Without the second, Ray would use this machine's network address.
LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ.update(LOCAL, RAY_worker_niceness="0")  # or other tests would starve its workers


@contextmanager
def two_nodes():
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        (Path(folder) / "ray").mkdir()
        os.environ["RAY_TMPDIR"] = folder
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2 * 10**8}
        cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            yield cluster
        finally:
            cluster.shutdown()
            del os.environ["RAY_TMPDIR"]
