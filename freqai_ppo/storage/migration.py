"""Moving what earlier releases stored under `models` to the records folder.

Every file is copied before any is deleted. So a kill at any point loses nothing, and the next
command finishes the move.
"""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from freqai_ppo.errors import logger
from freqai_ppo.files import write_atomically
from freqai_ppo.storage.bot_status import FILLS, STATUS
from freqai_ppo.storage.candle_log import joined_logs
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.prediction_log import RECENT
from freqai_ppo.storage.repair import BACKUP, PREDICTIONS
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore

_FOLDERS = ("bot", "candles", "runs", "traded", "tuning")
_FILES = (STATUS, FILLS, RECENT)
_OF_A_BOT = ("bot", "traded/bot", STATUS)


def migrated(folders: Folders) -> Folders:
    """Move an identifier's records out of `models`, if any are there. Return where they lie."""
    if folders.models == folders.records or not _left_behind(folders.models):
        return folders
    if not os.access(folders.models, os.W_OK):  # such as a backup, which is read as it is
        return Folders(folders.models, folders.models)
    folders.records.mkdir(parents=True, exist_ok=True)
    with FileLock(folders.records / ".migration.lock"):
        _move(folders)
    return folders


def _move(folders: Folders) -> None:
    """Copy the files to the records folder, keep each run's last agents, and only then delete."""
    files = _left_behind(folders.models)  # another process may just have moved them
    if not files:
        return
    copied = list(files)
    if any((folders.models / name).exists() for name in _OF_A_BOT):
        # Other models write these too. They stay, since FreqAI reads them there.
        predictions = (folders.models / name for name in (PREDICTIONS, BACKUP))
        copied += filter(Path.is_file, predictions)
    for source in copied:
        _copy(source, folders.records / source.relative_to(folders.models))
    store = Store(folders.models, bot=False, records_root=folders.records)
    for track in TrackStore(folders.records).backtests():
        store.keep_last([window.record for window in track.windows])
    for source in files:
        source.unlink(missing_ok=True)
    _remove_empty_folders(folders.models)
    logger.warning(
        "Runs, studies and the bot's files have moved from %s\nto %s, where freqtrade deletes "
        "nothing.",
        folders.models,
        folders.records,
    )


def _left_behind(models: Path) -> list[Path]:
    """Return the files in FreqAI's folder that belong in the records folder."""
    paths = [models / name for name in _FILES]
    for name in _FOLDERS:
        if not (models / name / "run_params.json").exists():  # an identifier such as "ppo/bot"
            paths += sorted((models / name).rglob("*"))
    return [path for path in paths if path.is_file()]


def _copy(source: Path, target: Path) -> None:
    """Copy a file with its time, and keep whatever already lies in its place.

    That happens after a kill, or where a bot of an earlier release ran on after the move.
    """
    content = source.read_bytes()
    written = source.stat().st_mtime
    if target.exists():
        present = target.read_bytes()
        if content in present:
            return
        if target.suffix == ".jsonl":  # its readers take a repeated line once
            content = present + b"\n" + content
        elif target.suffix == ".f64":
            content = joined_logs(target.name, present, content)
        elif target.parent.name == "runs" and target.stem.isdecimal():
            target = _place_of_run(target.parent, content)
        elif written >= target.stat().st_mtime:
            write_atomically(_spare_name(target), present)
        else:
            target = _spare_name(target)
    write_atomically(target, content)
    os.utime(target, (written, written))


def _place_of_run(folder: Path, content: bytes) -> Path:
    """Return the file that holds this run already, or else the next number's."""
    runs = [path for path in folder.glob("*.json") if path.stem.isdecimal()]
    following = folder / f"{max(int(path.stem) for path in runs) + 1:04}.json"
    return next((path for path in runs if path.read_bytes() == content), following)


def _spare_name(path: Path) -> Path:
    """Return an unused name for the older of two files that have this one."""
    names = (path.with_name(f"{path.name}.older{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _remove_empty_folders(models: Path) -> None:
    """Remove the folders that the move has emptied."""
    for name in _FOLDERS:
        for folder, _, _ in os.walk(models / name, topdown=False):
            with suppress(OSError):  # it is not empty
                Path(folder).rmdir()
