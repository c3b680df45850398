"""From a command's arguments to the user's config, folders and runs."""

import os
import re
from argparse import Namespace
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from freqai_ppo.config.fields import lookup
from freqai_ppo.errors import UserError
from freqai_ppo.storage.folders import MODELS, Folders, all_folders
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import printable

_VARIABLE_PREFIX = "FREQTRADE__"
_SUFFIXED = re.compile(r"(?s)(?P<identifier>.*)(?P<sign>[@~])(?P<number>\d{1,9})")


def config_paths(arguments: Namespace) -> list[str]:
    """Return the config files that `-c` names, or else the one that freqtrade would find."""
    # It imports freqtrade, which takes seconds. A run that is named by its folder does without.
    from freqai_ppo.freqai.tools.command_line import default_config_files

    return arguments.config or default_config_files(arguments.userdir)


def user_config(arguments: Namespace) -> dict[str, Any]:
    """Return the user's config as it is written, which is empty if there is none."""
    from freqai_ppo.freqai.tools.command_line import read_config

    return read_config(config_paths(arguments))


def user_data(arguments: Namespace, config: dict[str, Any]) -> Path:
    """Return the user_data folder: that of `--userdir`, the config's, or the usual one."""
    return arguments.userdir or Path(config.get("user_data_dir", "user_data"))


def freqtrade_variables() -> list[str]:
    """Name the environment's variables that set a key of freqtrade's config."""
    return sorted(name for name in os.environ if name.startswith(_VARIABLE_PREFIX))


def overriding(config: dict[str, Any]) -> list[str]:
    """Name the environment's variables that would undo a key of this config."""
    return [
        name
        for name in freqtrade_variables()
        if _sets(config, name.removeprefix(_VARIABLE_PREFIX).lower().split("__"))
    ]


def _sets(block: Any, keys: list[str]) -> bool:
    """Say whether a config has a value at this path of lower-case keys, above it or below it."""
    if not keys or not isinstance(block, dict):
        return True
    return any(key.lower() == keys[0] and _sets(block[key], keys[1:]) for key in block)


def find_run(arguments: Namespace, name: str | None) -> tuple[Folders, int]:
    """Return the folders of the named run, and how many backtests to go back from their last.

    An identifier may itself end like a run's name, as `ppo~1` and `ppo@3` do.
    """
    match = _SUFFIXED.fullmatch(name or "")
    if not match:
        return _folders_of(arguments, name), 0
    whole = _existing(arguments, match[0])
    if not whole:
        return _suffixed_run(arguments, match)
    other_name = _other_name(arguments, match)
    if other_name:
        raise UserError(
            printable(
                f"{name} is both an identifier and a run of {match['identifier']}. Write "
                f"{name}~0 for that identifier's last run, or {other_name} for the other."
            )
        )
    return whole, 0


def _suffixed_run(arguments: Namespace, match: re.Match[str]) -> tuple[Folders, int]:
    """Return the run that a name such as `ppo~1` or `ppo@3` stands for."""
    folders = _folders_of(arguments, match["identifier"])
    number = int(match["number"])
    if match["sign"] == "@":
        return folders, TrackStore(folders.records).steps_back(number)
    return folders, number


def _other_name(arguments: Namespace, match: re.Match[str]) -> str | None:
    """Return the run's name with the other sign, if there is such a run."""
    with suppress(UserError):
        folders, back = _suffixed_run(arguments, match)
        numbers = TrackStore(folders.records).numbers()
        if back < len(numbers):
            suffix = f"~{back}" if match["sign"] == "@" else f"@{numbers[-1 - back]}"
            return match["identifier"] + suffix
    return None


def _folders_of(arguments: Namespace, name: str | None) -> Folders:
    """Return the folders of this identifier or path, or else the config's, or the only ones."""
    named = _existing(arguments, name) if name else None
    if named:
        return named
    config = user_config(arguments)
    home = user_data(arguments, config)
    known = all_folders(home)
    name = name or lookup(config, "freqai.identifier")
    if not name and len(known) == 1:
        return migrated(known[0])
    if name and Folders.of(home, name).exist():
        return migrated(Folders.of(home, name))
    problem = f"holds no run named {name}" if name else "holds no run"
    names = ", ".join(folders.name for folders in known)
    fix = f"Name one of: {names}." if known else "Run a backtest, or pass --userdir."
    raise UserError(f"{home / MODELS} {problem}. {fix}")


def _existing(arguments: Namespace, name: str) -> Folders | None:
    """Return the folders that have just this path or identifier, if they have been used."""
    folders = Folders.at(Path(name))
    if not folders.exist():  # only now, since reading a config takes seconds
        folders = Folders.of(user_data(arguments, user_config(arguments)), name)
    return migrated(folders) if folders.exist() else None


def moment_of(flag: str, text: str) -> datetime:
    """Read the date that a flag was given. Without a time zone, it is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{flag} is {text}. Write it like 2024-06-30, or 2024-06-30T12:00."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
