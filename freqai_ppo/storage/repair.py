"""Mending files that a crash has cut.

FreqAI and Optuna write theirs in place, and cannot start on one that is not whole.
"""

import json
import pickle
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

from freqai_ppo.errors import logger
from freqai_ppo.files import write_atomically

PREDICTIONS = "historic_predictions.pkl"
BACKUP = "historic_predictions.backup.pkl"
METADATA = "global_metadata.json"


def repair(folder: Path) -> None:
    """Set aside FreqAI's damaged files in a folder, and restore predictions from their backup."""
    for name in ("pair_dictionary.json", METADATA, "metric_tracker.json"):
        if _is_damaged(folder / name, json.loads):
            _set_aside(folder / name, "No agent depends on it")
    if _is_damaged(folder / PREDICTIONS, pickle.loads):
        backup = folder / BACKUP
        if backup.exists() and not _is_damaged(backup, pickle.loads):
            _set_aside(folder / PREDICTIONS, "Its backup takes its place", backup.read_bytes())
        else:
            _set_aside(folder / PREDICTIONS, "Stored predictions begin afresh")


def keep_whole_lines(path: Path) -> None:
    """Cut a journal in JSON lines before its first damaged line, since later ones build on it."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    whole = list(takewhile(lambda line: line.endswith(b"\n") and _holds(line, json.loads), lines))
    if len(whole) < len(lines):
        _set_aside(path, f"Its first {len(whole)} of {len(lines)} lines go on", b"".join(whole))


def _is_damaged(path: Path, load: Callable[[bytes], Any]) -> bool:
    """Say whether a file exists, and does not hold a dictionary."""
    return path.exists() and not _holds(path.read_bytes(), load)


def _holds(content: bytes, load: Callable[[bytes], Any]) -> bool:
    """Say whether `load` makes a dictionary of this content."""
    try:
        return isinstance(load(content), dict)
    except Exception:  # a cut pickle can raise nearly anything
        return False


def _set_aside(path: Path, consequence: str, instead: bytes | None = None) -> None:
    """Keep a damaged file under another name, put `instead` in its place, and log both."""
    earlier = len(list(path.parent.glob(f"{path.name}.dam*")))
    kept = path.with_name(f"{path.name}.damaged{earlier or ''}")
    if instead is None:
        path.replace(kept)
    else:
        write_atomically(kept, path.read_bytes())
        write_atomically(path, instead)
    logger.warning("%s is damaged, and is now %s. %s.", path, kept.name, consequence)
