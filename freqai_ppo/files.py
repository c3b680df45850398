"""Writing files safely, and naming them."""

import glob
import json
import os
import re
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Write a file so that a crash leaves the old content or the new, never half of either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        partial.touch(mode)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def config_bytes(config: dict[str, Any]) -> bytes:
    """Return a config as its file holds it."""
    return (json.dumps(config, indent=4) + "\n").encode()


def write_config(path: Path, config: dict[str, Any]) -> None:
    """Write a config file, in place of any that is there."""
    write_atomically(path, config_bytes(config))


def sweep(path: Path) -> None:
    """Remove what kills have left of earlier tries to write this file."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink(missing_ok=True)


def file_name(pair: str) -> str:
    """Return a pair's name as freqtrade puts it into file names. It holds no path separator."""
    return re.sub(r"[^\w-]", "_", pair)


def stamp(moment: datetime) -> str:
    """Return a moment as it stands in file names, such as `20240310T000000Z`."""
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"


def relative(path: Path, folder: Path) -> str:
    """Return how a file in `folder` should name `path`.

    A path nearby is made relative, so that both can move together. Any other stays absolute.
    """
    path = path.resolve()
    folder = folder.resolve()
    is_near = path.is_relative_to(folder.parent) or path.is_relative_to(Path.cwd())
    if is_near and path.drive == folder.drive:
        path = Path(os.path.relpath(path, folder))
    return path.as_posix()


def user_file(name: str, user_data: Path) -> Path:
    """Return the file that a user names: in the working folder, or else in `user_data`."""
    inside = user_data / name
    return inside if inside.exists() and not Path(name).exists() else Path(name)
