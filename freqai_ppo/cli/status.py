"""`freqai-ppo status`."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from freqai_ppo.agent.record import bot_mode
from freqai_ppo.cli.output import print_result
from freqai_ppo.cli.places import user_config, user_data
from freqai_ppo.config.fields import lookup
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.activity import Status
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.report.status_text import Standing, state_of, status_json, status_text
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills, load_status
from freqai_ppo.storage.fingerprint import setup_changes
from freqai_ppo.storage.folders import Folders, all_folders
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import printable

_REHEARSALS = ("replay/*", "demo/bot-*")  # folders in user_data that are each a user_data


def status(arguments: Namespace) -> None:
    now, bots = time.time(), _bots(arguments)

    def rank(folder: Path) -> tuple[bool, bool, int]:
        running = state_of(bots[folder], now) == "running"
        return running, running and not _home(folder), bots[folder].written

    folder, *others = sorted(bots, key=rank, reverse=True)
    standing = _standing(folder, bots[folder], now)
    print_result(arguments, lambda: status_text(standing), lambda: status_json(standing))
    for other in others:
        state = state_of(bots[other], now)
        print(f"Also, {state}: freqai-ppo status {printable(str(other))}", file=sys.stderr)


def _bots(arguments: Namespace) -> dict[Path, Status]:
    """Return the status of the user's bot and of any rehearsal, by the folder of its records."""
    name = arguments.run
    if name and Folders.at(Path(name)).exist():
        where = Path(name)
        candidates = [Folders.at(where)]
    else:
        config = user_config(arguments)
        where = user_data(arguments, config)
        name = name or lookup(config, "freqai.identifier")
        rehearsals = (home for pattern in _REHEARSALS for home in where.glob(pattern))
        candidates = []
        for home in (where, *rehearsals):
            is_named = name and (arguments.run or home.parent.name != "demo")
            candidates += [Folders.of(home, name)] if is_named else all_folders(home)
    statuses = {
        folders.records: load_status(folders.records) for folders in map(migrated, candidates)
    }
    bots = {folder: status for folder, status in statuses.items() if status}
    if not bots:
        which = f"No bot named {name}" if name else "No bot"
        raise UserError(
            f"{which} has run in {where}. Start one with `freqtrade trade` or "
            "`freqai-ppo replay`, or pass its -c or --userdir."
        )
    return bots


def _home(folder: Path) -> Path | None:
    """A rehearsal's: the user_data that it was started from."""
    own = folder.resolve().parent.parent
    return own.parent.parent if any(map(own.match, _REHEARSALS)) else None


def _standing(folder: Path, status: Status, now: float) -> Standing:
    record, track, backtest, home = BotRecord(folder), None, None, _home(folder)
    mode = bot_mode(status.mode)
    with suppress(UserError):  # it has not traded on paper yet
        track = record.track(mode)
    if record.earlier:
        name = "the backtest that it continues"
        backtest = TrackRecord(name, record.earlier, status.trade_when)
    for root in (folder, *([migrated(Folders.of(home, folder.name)).records] if home else ())):
        with suppress(UserError):
            backtest = backtest or replace(
                TrackStore(root).backtest(), trade_when=status.trade_when
            )
    differs = ""
    if track and backtest and not record.earlier:
        old, new = (max(t.windows, key=lambda w: w.start).record for t in (backtest, track))
        changed = setup_changes(old, new)
        differs = f"{changed} changed" if changed else ""
    about = load_fills(folder, mode), record.settled(), track, backtest, differs
    return Standing(folder.name, status, *about, now, rehearsal=bool(home))
