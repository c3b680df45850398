"""An identifier's two folders: FreqAI's, and ours for what cannot be made again.

freqtrade's `lookahead-analysis` and `recursive-analysis` delete the first.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from freqai_ppo.errors import UserError

MODELS = "models"
RECORDS = "ppo-records"


@dataclass(frozen=True)
class Folders:
    """Where one identifier's files lie."""

    models: Path  # a backtest's agents, each training's record, and the pages
    records: Path  # runs, studies, and all that a bot stores

    @classmethod
    def of(cls, user_data: Path, identifier: object) -> "Folders":
        """Return an identifier's folders, or refuse one that names no folder inside `models`."""
        models = user_data / MODELS
        problem = f"freqai.identifier is {json.dumps(identifier, ensure_ascii=False)}"
        fix = 'Use a plain name, such as "ppo".'
        if not isinstance(identifier, str) or not identifier.strip():
            raise UserError(f"{problem}, which names no folder. {fix}")
        if "\0" in identifier or models.resolve() not in (models / identifier).resolve().parents:
            raise UserError(f"{problem}, which leads out of {models}. {fix}")
        name = (models / identifier).resolve().relative_to(models.resolve())
        return cls(models / name, user_data / RECORDS / name)

    @classmethod
    def at(cls, folder: Path) -> "Folders":
        """Return the two, given either. A folder that lies anywhere else serves as both."""
        whole = folder.absolute()
        if whole.parent.name not in (MODELS, RECORDS):
            return cls(folder, folder)
        user_data = whole.parent.parent
        return cls(user_data / MODELS / whole.name, user_data / RECORDS / whole.name)

    @property
    def name(self) -> str:
        """The last part of the identifier."""
        return self.records.absolute().name

    def exist(self) -> bool:
        """Say whether a backtest or a bot has used them."""
        marks = (
            self.models / "run_params.json",  # FreqAI writes it for every identifier
            *(folder / "runs" for folder in (self.models, self.records)),
            *(folder / "status.json" for folder in (self.models, self.records)),
        )
        return any(mark.exists() for mark in marks)


def all_folders(user_data: Path) -> list[Folders]:
    """Return the folders of every identifier that has been used, by name."""
    names = {path.name for top in (MODELS, RECORDS) for path in user_data.glob(f"{top}/[!.]*")}
    candidates = (Folders.at(user_data / MODELS / name) for name in sorted(names))
    return [folders for folders in candidates if folders.exist()]


def locked(path: Path, refusal: str) -> BaseFileLock:
    """Take a lock, or refuse. The system frees it when the process ends, also after a kill."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(refusal) from None
    return lock


def locked_for_bot(folders: Folders) -> BaseFileLock:
    """Take the record's lock."""
    return locked(
        folders.records / "bot.lock",
        f'Another bot is running with freqai.identifier "{folders.name}", and two would spoil '
        f"the track record in {folders.records}. Stop it, or give this one another identifier.",
    )
