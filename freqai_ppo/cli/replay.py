"""`freqai-ppo replay`: the user's own bot, against their stored candles."""

import os
import signal
import subprocess
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from freqai_ppo.cli.example import write_config
from freqai_ppo.cli.places import config_paths, moment_of, overriding, user_config, user_data
from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.errors import UserError
from freqai_ppo.files import user_file
from freqai_ppo.replay.faults import Conduct
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import LIMITS
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.text import command_line, moment

_SIGNAL_SPREAD = 1.0  # seconds within which a signal to a whole group has reached all of it


def replay(arguments: Namespace) -> int:
    if not 0 <= arguments.delay <= 60 or arguments.busy_every < 0 or arguments.busy_every == 1:
        raise UserError("--delay must be 0 to 60 seconds, and --busy-every 0, or 2 or more.")
    feed = CandleFeed(arguments.datadir)
    first, last = feed.span
    start = last - (last - first) / 10
    if arguments.start:
        start = moment_of("--start", arguments.start).timestamp()
    if not first < start < last:
        raise UserError(f"--start must lie within the candles: {_date(first)} to {_date(last)}.")
    feed.shift = feed.shift_for(start)
    config, paths = user_config(arguments), config_paths(arguments)
    # Shifted candles, models and trades must never mix with real ones. The same shift resumes.
    own = user_data(arguments, config).resolve()
    like = "" if arguments.like == "binance" else f"_{arguments.like}"
    folder = own / "replay" / f"{arguments.datadir.resolve().name}_{feed.shift}{like}"

    conduct = Conduct(LIMITS[arguments.like], arguments.delay, busy_every=arguments.busy_every)
    with ReplayExchange(feed, arguments.port, conduct) as exchange:
        included = {"add_config_files": [str(Path(path).resolve()) for path in paths]}
        isolated = merged(included, exchange.config, _isolation(config, own, folder))
        write_config(folder / "config.json", isolated)
        # The flag outranks every config file and variable, so no order can be a real one.
        command = ["trade", "--config", str(folder / "config.json"), "--dry-run"]
        command += arguments.freqtrade
        print(
            f"Serving {arguments.datadir} at {exchange.url}. It is now "
            f"{_date(feed.clock() - feed.shift)} there, and the candles end at {_date(last)}.",
            flush=True,
        )
        clashing = overriding(isolated)
        if paths and not arguments.serve:
            return run_module("freqtrade", command, without=clashing)
        if clashing:
            print(f"First unset {', '.join(clashing)}, or the bot would leave its rehearsal.")
        yours = [] if paths else ["--config", "YOUR_CONFIG"]
        line = command_line(["freqtrade", "trade", *yours, *command[1:]])
        print(f"Start the bot with: {line}", flush=True)
        threading.Event().wait()
    return 0


def run_module(module: str, arguments: Sequence[str], without: Sequence[str]) -> int:
    """Run a Python module as a child, `without` these variables, and return its status."""
    env = {name: value for name, value in os.environ.items() if name not in without}
    command = [sys.executable, "-Pm", module, *arguments]
    with subprocess.Popen(command, env=env) as process, _passing_on_sigterm(process):
        try:
            process.wait()
        except KeyboardInterrupt:
            process.wait()  # it got the same Ctrl-C, and needs its exchange to stop cleanly
    return process.returncode


@contextmanager
def _passing_on_sigterm(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Pass a SIGTERM on to the child, unless it got the same one: a second cuts a bot's stop short.

    `timeout` and service managers signal every process, and `kill` only this one. A signal does
    not say which, so an idle second child shows it: it ends only if all were signalled.
    """
    idle = [sys.executable, "-ISc", "import sys; sys.stdin.read()"]
    with subprocess.Popen(idle, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as witness:

        def pass_on(*_: object) -> None:
            signal.signal(signal.SIGTERM, lambda *_: None)
            try:
                witness.wait(_SIGNAL_SPREAD)
            except subprocess.TimeoutExpired:
                child.terminate()

        before = signal.signal(signal.SIGTERM, pass_on)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)


def _isolation(config: dict[str, Any], own: Path, folder: Path) -> dict[str, Any]:
    changes: dict[str, Any] = {
        "user_data_dir": str(folder),
        "strategy_path": config.get("strategy_path", str(own / "strategies")),
        "freqaimodel_path": config.get("freqaimodel_path", str(own / "freqaimodels")),
        "db_url": f"sqlite:///{folder / 'trades.sqlite'}",
        "exchange": {"key": "", "secret": ""},
    }
    changes |= {
        name: {"enabled": False} for name in ("telegram", "webhook", "discord") if name in config
    }

    rl_config: dict[str, Any] = {}
    if frozen := lookup(config, "freqai.rl_config.frozen"):
        rl_config["frozen"] = str(user_file(frozen, own))
    if hooks := lookup(config, "freqai.rl_config.hooks"):
        places = (hook.rpartition(":") for hook in hooks)
        rl_config["hooks"] = [f"{user_file(place, own)}:{name}" for place, _, name in places]
    return changes | ({"freqai": {"rl_config": rl_config}} if rl_config else {})


def _date(seconds: float) -> str:
    return moment(datetime.fromtimestamp(seconds, UTC))
