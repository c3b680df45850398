"""The command that asks a bot: `status`."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from freqai_ppo.agent.record import Record, bot_mode
from freqai_ppo.cli.output import print_result
from freqai_ppo.cli.places import user_config, user_data
from freqai_ppo.config.fields import lookup
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.bot_activity import Status
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.report.bot_text import Standing, state_of, status_json, status_text
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills, load_status
from freqai_ppo.storage.fingerprint import setup_changes
from freqai_ppo.storage.folders import Folders, all_folders
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import printable

_REHEARSALS = ("replay/*", "demo/bot-*")  # folders in user_data that are each a user_data


def status(arguments: Namespace) -> None:
    """Print how a bot is doing, and the command for each other bot that is found.

    Of several, it shows a running one, the user's own before a rehearsal, and else the latest.
    """
    now = time.time()
    bots = _find_bots(arguments)

    def rank(folder: Path) -> tuple[bool, bool, int]:
        is_running = state_of(bots[folder], now) == "running"
        return is_running, is_running and not _rehearsed_from(folder), bots[folder].written

    folder, *others = sorted(bots, key=rank, reverse=True)
    standing = _standing(folder, bots[folder], now)
    print_result(arguments, lambda: status_text(standing), lambda: status_json(standing))
    for other in others:
        state = state_of(bots[other], now)
        print(f"Also, {state}: freqai-ppo status {printable(str(other))}", file=sys.stderr)


def _find_bots(arguments: Namespace) -> dict[Path, Status]:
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
            # The demo has an identifier of its own, which the user's config does not name.
            is_named = name and (arguments.run or home.parent.name != "demo")
            candidates += [Folders.of(home, name)] if is_named else all_folders(home)

    bots = {}
    for folders in map(migrated, candidates):
        last_status = load_status(folders.records)
        if last_status:
            bots[folders.records] = last_status
    if not bots:
        which = f"No bot named {name}" if name else "No bot"
        raise UserError(
            f"{which} has run in {where}. Start one with `freqtrade trade` or "
            "`freqai-ppo replay`, or pass its -c or --userdir."
        )
    return bots


def _rehearsed_from(folder: Path) -> Path | None:
    """Return the user_data that a rehearsal was started from, or None for a real bot's records."""
    home = folder.resolve().parent.parent
    is_rehearsal = any(home.match(pattern) for pattern in _REHEARSALS)
    return home.parent.parent if is_rehearsal else None


def _standing(folder: Path, status: Status, now: float) -> Standing:
    """Collect a bot's fills and track record, and the backtest that they are compared with."""
    record = BotRecord(folder)
    mode = bot_mode(status.mode)
    try:
        track = record.track(mode)
    except UserError:  # it has not traded on paper yet
        track = None

    backtest: TrackRecord | None
    other_setup = ""
    if record.earlier:
        backtest = TrackRecord(
            "the backtest that it continues",
            record.earlier,
            status.trade_when,
            known_wallets=record.wallets[-1:],
            shortfall=record.earlier_shortfall,
        )
    else:
        backtest = _last_backtest(folder, status.trade_when)
        if backtest and track:
            changes = setup_changes(_latest_record(backtest), _latest_record(track))
            other_setup = f"{changes} changed" if changes else ""
    return Standing(
        name=folder.name,
        status=status,
        fills=load_fills(folder, mode),
        settled=record.recorded(),
        track=track,
        backtest=backtest,
        other_setup=other_setup,
        now=now,
        rehearsal=_rehearsed_from(folder) is not None,
    )


def _last_backtest(folder: Path, trade_when: str) -> TrackRecord | None:
    """Return the identifier's last backtest, under the bot's `trade_when`, if there is one."""
    folders = [folder]
    home = _rehearsed_from(folder)
    if home:  # a rehearsal's backtest lies with the user's own records
        folders.append(migrated(Folders.of(home, folder.name)).records)
    for records in folders:
        with suppress(UserError):
            track = TrackStore(records).backtest()
            if track.trade_when == trade_when:
                return track
            return replace(track, trade_when=trade_when, booked=None)
    return None


def _latest_record(track: TrackRecord) -> Record:
    """Return the training record of the agent that traded last."""
    return max(track.windows, key=lambda window: window.start).record
