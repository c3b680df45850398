"""Numbers, dates, names and tables as the log and the commands print them."""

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
WINDOWS = os.name == "nt"
_UNITS = {"years": 365 * 86400, "days": 86400, "hours": 3600, "min": 60}  # in seconds


def percent(share: float) -> str:
    """Return a hundred times the number, with its sign and one decimal, such as `+3.8%`."""
    return f"{round(100 * share, 1) + 0.0:+.1f}%"  # the sum turns -0.0 into 0.0


def interval(value: float, low: float, high: float) -> str:
    """Return a value with its bounds, such as `+3.8% (-1.0 to +8.2)`."""
    bounds = [percent(bound).removesuffix("%") for bound in (low, high)]
    return f"{percent(value)} ({' to '.join(bounds)})"


def money(amount: float, balance: float) -> str:
    """Return an amount with its sign, to the digits that matter in a wallet of this balance."""
    digits = max(2, 4 - math.floor(math.log10(balance or 1)))
    return f"{round(amount, digits) + 0.0:+,.{digits}f}"


def share_bar(share: float) -> str:
    """Return a share as a percentage and a bar, with a mark for each 5% up to half."""
    return f"{share:4.0%} {'#' * min(round(20 * share), 10)}"


def size(in_bytes: float) -> str:
    """Return a number of bytes in MB or GB."""
    return f"{in_bytes / 1e6:,.0f} MB" if in_bytes < 1e9 else f"{in_bytes / 1e9:,.1f} GB"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 pair` or `2 pairs`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def moment(when: datetime) -> str:
    """Return a date, with its time of day unless that is midnight."""
    return f"{when:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def day(time: int) -> str:
    """Return the date of a Unix time, in UTC."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


def when(time: int) -> str:
    """Return the date, hour and minute of a Unix time, in UTC."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"


def duration(seconds: float) -> str:
    """Return a length of time in the largest unit of which it has two or more."""
    for name, length in _UNITS.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {name}"
    return f"{seconds:,.0f} s"


def printable(name: str) -> str:
    """Escape whatever in a user's name for something could break a line or steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def listed(names: Sequence[str], most: int = 5) -> str:
    """Return the first few names, and how many more there are."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + rest


def joined(names: Sequence[str], word: str = "and") -> str:
    """Return names as a sentence lists them, such as `a, b and c`."""
    *others, last = names
    return f"{', '.join(others)} {word} {last}" if others else last


def markdown_escaped(text: str) -> str:
    """Escape the characters that Telegram would take for markup."""
    return re.sub(r"([_*`\[])", r"\\\1", text)


def command_line(words: Sequence[str]) -> str:
    """Return a command to paste into this system's shell. cmd.exe would keep single quotes."""
    return subprocess.list2cmdline(words) if WINDOWS else shlex.join(words)


def wrapped(sentence: str) -> list[str]:
    """Break a sentence into lines that fit the log, and indent all but the first."""
    return textwrap.wrap(sentence, 96, subsequent_indent="  ", break_on_hyphens=False)


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Return a table as lines of aligned cells. `align` has a `<` or a `>` for each column."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        spaces = " " * (width - cell_len(cell))
        return cell + spaces if side == "<" else spaces + cell

    return ["  ".join(map(pad, row, widths, align)).rstrip() for row in rows]


def without_repeats(rows: Rows, heading: str) -> Rows:
    """Return a table without this column, if all its cells repeat those to their left."""
    column = rows[0].index(heading)
    if any(row[column] != row[column - 1] for row in rows[1:]):
        return rows
    return [row[:column] + row[column + 1 :] for row in rows]


def block(title: str, lines: Sequence[str]) -> str:
    """Return a title and its indented lines as one log record, so that they share one prefix."""
    return "\n".join([title, *(f"  {line}".rstrip() for line in lines)])
