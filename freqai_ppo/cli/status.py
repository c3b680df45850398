"""`freqai-ppo status`."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from freqai_ppo.agent.record import Record
from freqai_ppo.cli.output import print_result
from freqai_ppo.cli.places import user_config, user_data
from freqai_ppo.config.fields import lookup
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.activity import Status
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.files import run_path
from freqai_ppo.report.status_text import Standing, state_of, status_json, status_text
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import STATUS, load_fills, load_status
from freqai_ppo.storage.fingerprint import changes, of_setup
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
    """The user's own and any rehearsal's, by folder."""
    name, where = arguments.run, arguments.run
    if name and (Path(name) / STATUS).is_file():
        folders = [Path(name)]
    else:
        config = user_config(arguments)
        where, name = user_data(arguments, config), name or lookup(config, "freqai.identifier")
        folders = [
            folder
            for home in (where, *(own for pattern in _REHEARSALS for own in where.glob(pattern)))
            for folder in (
                [run_path(home / "models", name)]
                if name and (arguments.run or home.parent.name != "demo")
                else home.glob("models/[!.]*")
            )
        ]
    if not (found := {own: status for own in folders if (status := load_status(own))}):
        raise UserError(
            f"No bot{f' named {name}' * bool(name)} has run in {where}. Start one with `freqtrade "
            "trade` or `freqai-ppo replay`, or pass its -c or --userdir."
        )
    return found


def _home(folder: Path) -> Path | None:
    """A rehearsal's: the user_data that it was started from."""
    own = folder.resolve().parent.parent
    return own.parent.parent if any(map(own.match, _REHEARSALS)) else None


def _standing(folder: Path, status: Status, now: float) -> Standing:
    record, track, backtest, home = BotRecord(folder), None, None, _home(folder)
    with suppress(UserError):  # it has not traded on paper yet
        track = record.track()
    if record.earlier:
        name = "the backtest that it continues"
        backtest = TrackRecord(name, record.earlier, status.trade_when)
    for root in (folder, *([home / "models" / folder.name] if home else ())):
        with suppress(UserError):
            backtest = backtest or replace(
                TrackStore(root).backtest(), trade_when=status.trade_when
            )
    differs = ""
    if track and backtest and not record.earlier:
        old, new = (max(t.windows, key=lambda w: w.start).record for t in (backtest, track))
        differs = _difference(old, new)
    about = load_fills(folder), record.settled(), track, backtest, differs
    return Standing(folder.name, status, *about, now, rehearsal=bool(home))


def _difference(backtest: Record, bot: Record) -> str:
    """Each pair's own agent has its own market and column names, so those are not compared."""
    parts = of_setup(bot.fingerprint_parts)
    if backtest.owner != bot.owner and not bot.pairs:
        own = ("the market", "the feature list", "the stop-loss or the leverage")
        parts |= {name: backtest.fingerprint_parts.get(name, "") for name in own}
    changed = changes(backtest.fingerprint_parts, parts)
    return changed and f"{changed} changed"
