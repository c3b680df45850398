"""A run is stored when freqtrade has finished its backtest, also under FreqUI's server."""

import json
import socket
import time
import zipfile

import httpx
import pytest

from freqai_ppo.storage.track_store import TrackStore
from harness.user_dir import STRATEGY
from tests.processes import wait_for

SUMMARY = "Summary  1 pair"
BROKEN_EXIT = """
    def populate_exit_trend(self, dataframe, metadata):
        raise RuntimeError("a mistake after the training")
"""
# It counts what a backtest leaves behind in the server's process.
WITNESS = """
    def bot_start(self, **kwargs):
        import atexit, gc
        print("Left behind", atexit._ncallbacks(), gc.get_freeze_count(), flush=True)
"""


def test_a_backtest_that_freqtrade_then_fails_leaves_no_result(user):
    user.write_strategy(source=STRATEGY + BROKEN_EXIT)
    log = user.backtest(status=1, agents=1)
    assert len(user.model_files()) == 2
    assert SUMMARY not in log
    assert not (user.models / "report.html").exists()
    assert "holds no finished backtest" in user.ours("runs", status=2)

    user.write_strategy()
    log = user.backtest(agents=1)
    assert "0 trained, 2 reused" in log
    assert SUMMARY in log
    assert json.loads(user.ours("report", "--format", "json"))["trials"] == 1


@pytest.fixture
def server(user):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    api = {
        "enabled": True,
        "listen_ip_address": "127.0.0.1",
        "listen_port": port,
        "username": "user",
        "password": "password",
        "jwt_secret_key": "made up for this test, and long enough",
        "ws_token": "made up as well",
    }
    user.write_strategy(source=STRATEGY + WITNESS)
    user.configure({"api_server": api}, agents=1)
    user.launch("freqtrade", "webserver", "-c", "config.json", "-d", user.datadir)
    wait_for(lambda: "Uvicorn running" in user.output.read_text(), "the server")
    address = f"http://127.0.0.1:{port}/api/v1"
    with httpx.Client(base_url=address, auth=("user", "password"), trust_env=False) as client:
        yield client
    user.launcher.kill()


def has_ended(server):
    time.sleep(0.2)  # each request takes time from the backtest
    return not server.get("/backtest", timeout=120).json()["running"]


def test_each_backtest_from_the_server_is_stored_with_its_trades_and_leaves_nothing(user, server):
    tracks = TrackStore(user.kept)
    for number, timerange in enumerate(
        ("20240310-20240320", "20240310-20240315", "20240310-20240313"), 1
    ):
        request = {"strategy": "Mine", "timerange": timerange, "enable_protections": False}
        server.post("/backtest", json=request, timeout=120).raise_for_status()
        wait_for(lambda: has_ended(server), "a backtest")
        assert tracks.numbers()[-1] == number
        assert len(tracks.backtest().booked) == len(user.trades())
    *_, second, third = (line for line in user.output.read_text().splitlines() if "Left" in line)
    assert second == third

    results = sorted(user.user_data.glob("backtest_results/*.zip"))
    assert results
    for path in results:
        with zipfile.ZipFile(path) as result:
            copied = json.loads(result.read(f"{path.stem}_config.json"))["api_server"]
        assert copied["jwt_secret_key"] == copied["ws_token"] == "REDACTED"


def test_a_freqtrade_whose_list_of_pairs_is_not_found_stops_the_backtest(user):
    newer = "from freqai_ppo.freqai import internals\n"
    newer += "internals._callers_variable = lambda *_: {}[0]\n"
    user.write_strategy(source=newer + STRATEGY)
    log = user.backtest(timerange="20240310-20240312", agents=1, train_cycles=1, status=2)
    assert "so it is not stored" in log
    assert not list(user.kept.glob("runs/*"))
