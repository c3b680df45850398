import glob
import os
import re
import threading
from datetime import UTC, datetime
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """A crash leaves the old file or the new one, never half of either."""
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


def sweep(path: Path) -> None:
    """Remove what kills have left of earlier tries to write this file."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink(missing_ok=True)


def file_name(pair: str) -> str:
    """As freqtrade names a pair's files, and never a path of its own."""
    return re.sub(r"[^\w-]", "_", pair)


def stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"


def relative(path: Path, folder: Path) -> str:
    """For a file in that folder to name it by, so that both can move together."""
    path, folder = path.resolve(), folder.resolve()
    near = path.is_relative_to(folder.parent) or path.is_relative_to(Path.cwd())
    return Path(
        os.path.relpath(path, folder) if near and path.drive == folder.drive else path
    ).as_posix()


def user_file(name: str, user_data: Path) -> Path:
    """From the working folder, or else from user_data."""
    inside = user_data / name
    return inside if inside.exists() and not Path(name).exists() else Path(name)
