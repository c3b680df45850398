"""FreqAI writes its files in place, and cannot start on one that a crash has cut."""

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from freqai_ppo.errors import logger
from freqai_ppo.files import write_atomically

PREDICTIONS = "historic_predictions.pkl"
BACKUP = "historic_predictions.backup.pkl"


def repair(folder: Path) -> None:
    for name in ("pair_dictionary.json", "global_metadata.json", "metric_tracker.json"):
        if _is_damaged(folder / name, json.loads):
            _set_aside(folder / name, "No agent depends on it")
    if _is_damaged(folder / PREDICTIONS, pickle.loads):
        backup = folder / BACKUP
        if backup.exists() and not _is_damaged(backup, pickle.loads):
            _set_aside(folder / PREDICTIONS, "Its backup takes its place")
            write_atomically(folder / PREDICTIONS, backup.read_bytes())
        else:
            _set_aside(folder / PREDICTIONS, "Stored predictions begin afresh")


def _is_damaged(path: Path, load: Callable[[bytes], Any]) -> bool:
    if not path.exists():
        return False
    content = path.read_bytes()
    try:
        return not isinstance(load(content), dict)
    except Exception:  # a cut pickle can raise nearly anything
        return True


def _set_aside(path: Path, consequence: str) -> None:
    earlier = len(list(path.parent.glob(f"{path.name}.dam*")))
    kept = path.with_name(f"{path.name}.damaged{earlier or ''}")
    path.replace(kept)
    logger.warning("%s is damaged, and is now %s. %s.", path, kept.name, consequence)
