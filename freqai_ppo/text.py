"""Pieces of the log's tables."""

import math
import os
import re
import shlex
import subprocess
import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime

from rich.cells import cell_len

Rows = list[tuple[str, ...]]  # of a table, its heading first


def percent(log_return: float) -> str:
    return f"{round(100 * log_return, 1) + 0.0:+.1f}%"


def money(amount: float, balance: float) -> str:
    """To the digits that matter in a wallet of this size."""
    digits = max(2, 4 - math.floor(math.log10(balance or 1)))
    return f"{round(amount, digits) + 0.0:+,.{digits}f}"


def markdown_escaped(text: str) -> str:
    """For Telegram."""
    return re.sub(r"([_*`\[])", r"\\\1", text)


def command_line(words: Sequence[str], system: str = os.name) -> str:
    """To paste into this system's shell. cmd.exe would keep single quotes."""
    return subprocess.list2cmdline(words) if system == "nt" else shlex.join(words)


def share_bar(share: float) -> str:
    return f"{share:4.0%} {'#' * min(round(20 * share), 10)}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + rest


def interval(value: float, low: float, high: float) -> str:
    return f"{percent(value)} ({percent(low)[:-1]} to {percent(high)[:-1]})"


def wrapped(sentence: str) -> list[str]:
    return textwrap.wrap(sentence, 96, subsequent_indent="  ", break_on_hyphens=False)


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def day(time: int) -> str:
    """Of a Unix time."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


def when(time: int) -> str:
    """Likewise."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"


def duration(seconds: float) -> str:
    units = (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("min", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{seconds / length:,.0f} {name}"


def size(in_bytes: float) -> str:
    return f"{in_bytes / 1e6:,.0f} MB" if in_bytes < 1e9 else f"{in_bytes / 1e9:,.1f} GB"


def printable(name: str) -> str:
    """A user's name for something, unable to break a line or steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Lines of aligned cells. `align` has a `<` or a `>` for each column."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        spaces = " " * (width - cell_len(cell))
        return cell + spaces if side == "<" else spaces + cell

    return ["  ".join(map(pad, row, widths, align)).rstrip() for row in rows]


def block(title: str, lines: Sequence[str]) -> str:
    """One log record. freqtrade puts its prefix before the first line only."""
    return "\n".join([title, *(f"  {line}".rstrip() for line in lines)])
