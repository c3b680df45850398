"""From a command's arguments to the user's config, folders and runs."""

import os
import re
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.activity import with_reasons
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.files import run_path
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills
from freqai_ppo.storage.track_store import TrackStore

VARIABLES = "FREQTRADE__"
_MARK = "run_params.json"  # FreqAI writes it for every identifier


def config_paths(arguments: Namespace) -> list[str]:
    """As freqtrade looks for one."""
    usual = ((arguments.userdir or Path("user_data")) / "config.json", Path("config.json"))
    return arguments.config or [str(path) for path in usual if path.is_file()][:1]


def user_config(arguments: Namespace) -> dict[str, Any]:
    paths = config_paths(arguments)
    if not (paths or variables()):
        return {}  # without the slow import
    from freqai_ppo.freqai.offline import read_config

    return read_config(paths)


def variables() -> list[str]:
    return sorted(name for name in os.environ if name.startswith(VARIABLES))


def overriding(config: dict[str, Any]) -> list[str]:
    """The environment's variables that would undo a key of this config."""

    def is_set(block: Any, keys: list[str]) -> bool:
        if not (keys and isinstance(block, dict)):
            return True
        return any(key.lower() == keys[0] and is_set(block[key], keys[1:]) for key in block)

    return [name for name in variables() if is_set(config, name.lower().split("__")[1:])]


def user_data(arguments: Namespace, config: dict[str, Any]) -> Path:
    return arguments.userdir or Path(config.get("user_data_dir", "user_data"))


def run_folder(arguments: Namespace, name: str | None) -> tuple[Path, int]:
    """An identifier's folder, and how many backtests to go back."""
    if (match := re.fullmatch(r"(?s)(.*)@(\d{1,9})", name or "")) and not _exists(
        arguments, match[0]
    ):
        folder = run_folder(arguments, match[1])[0]
        return folder, TrackStore(folder).steps_back(int(match[2]))
    match = re.fullmatch(r"(?s)(.*?)(?:~(\d+))?", name or "")
    assert match
    name, back = match[1], int(match[2] or 0)
    if name and _is_run(Path(name)):
        return Path(name), back
    config = user_config(arguments)
    models = user_data(arguments, config) / "models"
    known = [folder.name for folder in run_folders(models)]
    only = known[0] if len(known) == 1 else ""
    name = name or config.get("freqai", {}).get("identifier") or only
    if not name or not run_path(models, name).is_dir():
        others = (
            f"Name one of: {', '.join(known)}." if known else "Run a backtest, or pass --userdir."
        )
        raise UserError(f"{models} holds no run{f' named {name}' * bool(name)}. {others}")
    return run_path(models, name), back


def run_folders(models: Path) -> list[Path]:
    return sorted(filter(_is_run, models.glob("[!.]*")))


def _is_run(folder: Path) -> bool:
    return (folder / _MARK).is_file() or any(folder.glob("runs/[0-9]*.json"))


def _exists(arguments: Namespace, name: str) -> bool:
    """An identifier may itself end like a run's number."""
    models = user_data(arguments, user_config(arguments)) / "models"
    return _is_run(Path(name)) or _is_run(models / name)


def track_of(arguments: Namespace, name: str | None) -> tuple[TrackRecord, Path]:
    folder, back = run_folder(arguments, name)
    if getattr(arguments, "bot", False):
        return with_reasons(BotRecord(folder).track(), load_fills(folder)), folder
    return TrackStore(folder).backtest(back), folder


def moment_of(flag: str, text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{flag} is {text}. Write it like 2024-06-30, or 2024-06-30T12:00."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
