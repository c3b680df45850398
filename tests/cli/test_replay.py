"""`freqai-ppo replay`: its folder, its pair lists, and how it stops."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from freqai_ppo.files import write_config
from harness.bots import STOPPED
from harness.launcher import environment
from harness.user_dir import BTC, ETH, SOL, generate
from tests.processes import wait_for

# It takes a while to stop, as a bot does. Its status is the number of signals that it got.
COUNTING = """
import signal, sys, time

signals = []
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda *_: (signals.append(1), print("stopping", flush=True)))
print("ready", flush=True)
while not signals:
    time.sleep(0.01)
time.sleep(2)
sys.exit(len(signals))
"""
PARENT = """
import signal, sys
from freqai_ppo.cli.child import run_module

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(run_module("counting", [], without=()))
"""


def to_the_parent(parent):
    parent.terminate()


def to_the_group(parent):
    os.killpg(parent.pid, signal.SIGTERM)


def to_both_as_timeout_does(parent):
    to_the_parent(parent)
    time.sleep(0.2)  # as on a busy machine. Two signals at the same instant would count as one.
    to_the_group(parent)


def to_the_group_with_the_parent_last(parent):
    parent.send_signal(signal.SIGSTOP)
    to_the_group(parent)
    assert parent.stdout.readline() == "stopping\n"
    parent.send_signal(signal.SIGCONT)


def ctrl_c(parent):
    os.killpg(parent.pid, signal.SIGINT)


def signals_counted(folder, send):
    env = environment()
    env["PYTHONPATH"] += f"{os.pathsep}{folder}"
    command = [sys.executable, "-c", PARENT]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as parent:
        assert parent.stdout.readline() == "ready\n"
        send(parent)
        return parent.wait(60)


def test_the_child_gets_one_signal_however_it_is_sent(tmp_path):
    (tmp_path / "counting.py").write_text(COUNTING)
    ways = (to_the_parent, to_both_as_timeout_does, to_the_group_with_the_parent_last, ctrl_c)
    with ThreadPoolExecutor(len(ways)) as threads:  # each mostly waits
        counts = {send.__name__: threads.submit(signals_counted, tmp_path, send) for send in ways}
    assert {way: count.result() for way, count in counts.items()} == dict.fromkeys(counts, 1)


def test_a_rehearsal_keeps_to_its_folder_ranks_pairs_by_volume_and_stops_on_a_signal(
    user, closed_url
):
    user.datadir = generate(user.folder / "candles", (BTC, ETH, SOL))
    path = user.datadir / "futures" / "BTC_USDT_USDT-1h-futures.feather"
    pd.read_feather(path).eval("volume = volume / 1000").to_feather(path)
    busiest = {"method": "VolumePairList", "number_assets": 2, "sort_key": "quoteVolume"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # FreqUI's thread outlives a stop that a second signal has cut short.
    api = {"enabled": True, "listen_ip_address": "127.0.0.1", "listen_port": port}
    api |= {"username": "me", "password": "secret", "jwt_secret_key": "0" * 40}
    strategies = str(user.user_data / "strategies")
    changes = {"pairlists": [busiest], "api_server": api, "strategy_path": strategies}
    user.configure(changes, agents=1, train_cycles=1)
    config = json.loads((user.folder / "config.json").read_text())
    # The command must bring its own exchange.
    urls = config["exchange"]["ccxt_config"]["urls"]
    urls["api"] = dict.fromkeys(urls["api"], closed_url)
    write_config(user.folder / "config.json", config)
    env = environment() | {"FREQTRADE__DB_URL": "sqlite:///user_data/real.sqlite"}
    # freqtrade takes an abbreviated flag as a later config file.
    (user.folder / "live.json").write_text('{"dry_run": false}')
    command = [sys.executable, "-m", "freqai_ppo", "replay", user.datadir, "--start", "2024-03-20"]
    command += ["--conf", "live.json"]
    with user.output.open("w") as output:
        options = {"stdout": output, "stderr": output, "cwd": user.folder, "env": env}
        replay = subprocess.Popen(command, start_new_session=True, **options)
    try:
        wait_for(lambda: "Feature importance" in user.output.read_text(), "the first training")
        to_both_as_timeout_does(replay)
        assert replay.wait(120) == STOPPED
    finally:
        if replay.poll() is None:
            os.killpg(replay.pid, signal.SIGKILL)
    log = user.output.read_text()
    assert {pair for pair in (BTC, ETH, SOL) if f"{pair} is idle: no model" in log} == {ETH, SOL}
    assert "Stopping API Server" in log
    assert "Runmode set to dry_run" in log
    assert "Traceback" not in log
    assert re.search("It is now 2024-03-(19|20)", log)
    assert {path.name for path in user.user_data.iterdir()} == {"strategies", "replay"}
    assert list(user.user_data.glob("replay/*/ppo-records/ppo/bot/*/*/best_model.zip"))
