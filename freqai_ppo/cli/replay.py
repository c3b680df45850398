"""The command that rehearses a bot: `replay`. With a timerange, `rehearsal.py` carries it out."""

import threading
from argparse import Namespace
from datetime import UTC, datetime

from freqai_ppo.cli.child import run_module
from freqai_ppo.cli.isolation import Isolation
from freqai_ppo.cli.places import moment_of, overriding
from freqai_ppo.config.fields import merged
from freqai_ppo.errors import UserError
from freqai_ppo.files import write_config
from freqai_ppo.replay.faults import Serving
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import LIMITS
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.text import command_line, moment


def replay(arguments: Namespace) -> int:
    """Run the user's bot in dry-run on stored candles, and return the exit status."""
    if not 0 <= arguments.delay <= 60 or arguments.busy_every < 0 or arguments.busy_every == 1:
        raise UserError("--delay must be 0 to 60 seconds, and --busy-every 0, or 2 or more.")
    if arguments.timerange is None:
        if arguments.format != "table":
            raise UserError("--format is that of the comparison, which needs a --timerange.")
        return _in_real_time(arguments)
    if arguments.start or arguments.serve:
        raise UserError("--start and --serve are for real time. Leave them out, or --timerange.")
    from freqai_ppo.cli.rehearsal import rehearse  # it imports torch, which takes seconds

    return rehearse(arguments)


def _in_real_time(arguments: Namespace) -> int:
    """Serve stored candles as the present, and run the bot against them until it is stopped."""
    feed = CandleFeed(arguments.datadir)
    first, last = feed.span
    feed.shift = feed.shift_for(_replay_start(arguments.start, first, last))
    isolation = Isolation.of(arguments)
    # Shifted candles, models and trades must never mix with real ones. The same shift resumes.
    folder = isolation.folder(f"{arguments.datadir.resolve().name}_{feed.shift}", arguments.like)

    serving = Serving(LIMITS[arguments.like], arguments.delay, arguments.busy_every)
    with ReplayExchange(feed, arguments.port, serving) as exchange:
        isolation.copy_users_files(folder)
        overlay = merged(isolation.overlay(folder), exchange.config)
        write_config(folder / "config.json", overlay)
        flags = isolation.bot_flags(folder)
        print(
            f"Serving {arguments.datadir} at {exchange.url}. It is now "
            f"{_date(feed.clock() - feed.shift)} there, and the candles end at {_date(last)}.",
            flush=True,
        )
        clashing = overriding(overlay)
        if isolation.config_files and not arguments.serve:
            return run_module("freqtrade", ["trade", *flags], without=clashing)

        if clashing:
            print(f"First unset {', '.join(clashing)}, or the bot would leave its rehearsal.")
        if not isolation.config_files:
            flags = ["--config", "YOUR_CONFIG", *flags]
        print(f"Start the bot with: {command_line(['freqtrade', 'trade', *flags])}", flush=True)
        threading.Event().wait()  # until Ctrl-C
    return 0


def _replay_start(flag: str | None, first: float, last: float) -> float:
    """Return the stored Unix time that becomes now, within the candles' first and last."""
    start = moment_of("--start", flag).timestamp() if flag else last - (last - first) / 10
    if not first < start < last:
        raise UserError(f"--start must lie within the candles: {_date(first)} to {_date(last)}.")
    return start


def _date(seconds: float) -> str:
    return moment(datetime.fromtimestamp(seconds, UTC))
