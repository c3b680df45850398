import os
import signal
import socket
import time
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.errors import TrainingError
from freqai_ppo.market.reward_spec import RewardSpec
from freqai_ppo.training.trainer import TrainingState
from freqai_ppo.training.voting import with_voters
from freqai_ppo.walkforward.dictionary import dictionary_of
from freqai_ppo.workers import ray_pool as ray_pool_module
from freqai_ppo.workers.ray_pool import RayPool
from harness.arrays import config_of, data_from, trained, window_from
from harness.bots import run_bot, stored_predictions
from harness.clusters import two_nodes
from harness.faint import faint_market
from harness.planted import planted_market
from harness.user_dir import BTC, ETH
from tests import tasks
from tests.rules import fit_follower


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def ray_pool(cluster):
    with closing(RayPool(cluster.address, 1)) as pool:
        yield pool


@pytest.fixture
def nobody():
    """The address of a port of our own that takes no connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


def test_auto_finds_the_cluster_and_one_without_cpus_is_named(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)  # where "auto" looks first
    with closing(RayPool("auto", 1)) as pool:
        pool.drive(tasks.see_no_cpus)
        with pytest.raises(TrainingError, match="has had no CPU for 1 s"):
            pool.call(partial(time.sleep, 600))


def test_a_backtest_on_ray_has_the_local_pools_trades_and_importances(user, cluster):
    results = []
    for identifier, where in (("ppo", {}), ("ray", {"ray_address": cluster.address})):
        pairs = {"exchange": {"pair_whitelist": [BTC, ETH]}}  # on Ray, they are one queue
        user.backtest({"freqai": {"identifier": identifier}}, pairs, **where)
        user.models = user.models.with_name(identifier)
        pooled = user.ours("importance", identifier, "--format", "json")
        results.append((user.trades(), [r | {"seconds": 0} for r in user.records()], pooled))
    pd.testing.assert_frame_equal(results[0][0], results[1][0], check_exact=True)
    assert results[0][1:] == results[1][1:]


def test_a_worker_killed_during_training_changes_no_result(ray_pool, tmp_path):
    def dying_once(step):
        step.memory["count"] = step.memory.get("count", 0) + 1
        if step.memory["count"] == 250 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return step.log_return

    market = planted_market(0, candles=2000, columns=8)
    learning = config_of(agents=1, rollouts="batched")
    window = window_from(data_from(market.features, market.opens), 2000, learning)
    hit, spared = (trained(ray_pool, window, reward=RewardSpec(dying_once)) for _ in range(2))
    assert (tmp_path / "died").exists()
    assert (hit.record.validation, hit.record.agents) == (
        spared.record.validation,
        spared.record.agents,
    )


def test_a_shared_mean_that_is_refitted_is_the_same_on_ray_as_here(ray_pool, pool):
    market = faint_market(0, pairs=3, columns=5, sharpe=10, years=(0.3, 0.01))
    config = config_of(agents=2, combine="mean", refit=True, train_cycles=10)
    here, there = (trained(p, market.panel.window(market.split, config)) for p in (pool, ray_pool))
    assert here.record.refitted
    assert (here.policy.key, here.record.validation) == (there.policy.key, there.record.validation)


def test_rows_enter_the_object_store_once_for_all_the_windows_that_are_cut_from_them(ray_pool):
    rows = ray_pool.share(np.arange(100_000.0))
    for first in (0, 10_000):
        (future,) = ray_pool.submit_all(tasks.total, [rows[first : first + 50_000]])
        assert future.result() == 50_000 * first + 49_999 * 25_000
    assert ray_pool.drive(tasks.stored_bytes).count(800_000) == 1
    assert ray_pool.cores == 2


def test_lightgbm_votes_alike_after_ray_train_and_after_a_worker(ray_pool, pool):
    market = planted_market(0, candles=6000, columns=8)
    config = config_of(voters=("lightgbm",))
    window = window_from(data_from(market.features, market.opens), 6000, config)
    agent = fit_follower(dictionary_of(window, None, TrainingState()))
    here, there = (with_voters(agent, window, {}, [], each).trees for each in (pool, ray_pool))
    assert len(there.leaves) == len(here.leaves) > 10
    forecasts = [trees.forecast(window.validation.features.T) for trees in (here, there)]
    assert 0.9 < np.corrcoef(forecasts)[0, 1] < 1


def test_importance_takes_a_dataset_block_by_block(ray_pool):
    table = ray_pool.drive(tasks.importance_of_a_dataset)
    assert list(table.index[table["significant"]]) == ["signal"]
    assert table.loc["signal", "reliance"] == pytest.approx(0.5, abs=0.05)
    assert table.loc["noise", "reliance"] == 0


def test_a_dataset_of_shuffled_pairs_is_put_in_order_of_time(ray_pool):
    of_dataset, of_frame = ray_pool.drive(tasks.importance_of_shuffled_pairs)
    assert of_frame > 1
    assert of_dataset == pytest.approx(of_frame, rel=0.2)  # its shifts stay within each block


def test_a_node_with_another_version_is_named(cluster):
    with closing(RayPool(cluster.address, 1)) as pool:
        pool.drive(tasks.claim_another_release)
        with pytest.raises(TrainingError, match=r"this machine has 99\. Install the same version"):
            pool.call(os.getpid)


def test_a_head_on_loopback_that_ray_would_seek_at_the_machines_address_is_named(cluster):
    with socket.socket() as closed, closing(RayPool(cluster.address, 1)) as pool:
        closed.bind(("127.0.0.2", int(cluster.address.rpartition(":")[2])))
        pool.submit(tasks.have_the_address, "127.0.0.2").result()
        with pytest.raises(TrainingError, match=r"answers only on loopback.* 127\.0\.0\.2"):
            pool.call(os.getpid)


def test_a_join_that_hangs_is_given_up_and_a_later_one_succeeds(cluster, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent, closing(RayPool("auto", 1)) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(ray_pool_module, "TO_JOIN", 1)
            patch.setenv("RAY_ADDRESS", f"127.0.0.1:{silent.getsockname()[1]}")
            with pytest.raises(TrainingError, match="could not be joined within 1 s"):
                pool.call(os.getpid)
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        assert pool.call(os.getpid) != os.getpid()


def test_a_cluster_that_does_not_answer_stops_a_backtest_but_not_a_bot(user, nobody):
    assert f"The Ray cluster at {nobody} does not answer" in user.backtest(
        ray_address=nobody, status=2
    )
    hourly = {"freqai": {"live_retrain_hours": 1}}
    user.configure(hourly, agents=1)
    run_bot(user, [0])
    user.configure(hourly, agents=1, ray_address=nobody)
    assert "The last agent goes on trading" in run_bot(user, [1, 2, 3])
    assert stored_predictions(user)["do_predict"].tolist() == [0, 1, 1, 1]
