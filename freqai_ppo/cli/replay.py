"""`freqai-ppo replay`: the user's own bot, against their stored candles."""

import os
import signal
import subprocess
import sys
import threading
from argparse import Namespace
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from freqai_ppo.cli.example import write_config
from freqai_ppo.cli.places import config_paths, moment_of, overriding, user_config, user_data
from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.errors import UserError
from freqai_ppo.files import user_file
from freqai_ppo.replay.conduct import Conduct
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import LIMITS
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.text import command_line, moment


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
        command = ["trade", "--config", str(folder / "config.json"), *arguments.freqtrade]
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
    """`without` names variables of the environment."""
    env = {name: value for name, value in os.environ.items() if name not in without}
    with subprocess.Popen([sys.executable, "-Pm", module, *arguments], env=env) as process:
        before = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            process.wait()
        except KeyboardInterrupt:
            process.wait()  # it got the same Ctrl-C, and needs its exchange to stop cleanly
        finally:
            signal.signal(signal.SIGTERM, before)
    return process.returncode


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
