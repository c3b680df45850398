"""A command's result as a table, JSON or CSV."""

import csv
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any


def print_result(
    arguments: Namespace, text: Callable[[], str], figures: Callable[[], dict[str, Any]]
) -> None:
    """Print `figures` as JSON if `--format` asks for that, and else `text`. Only one is made."""
    if arguments.format == "json":
        print(json.dumps(figures(), indent=1, ensure_ascii=False))
    else:
        print(text())


def print_csv(rows: Sequence[dict[str, Any]], header: Sequence[str] = ()) -> None:
    """Print rows as CSV, under their keys. Pass a `header` where there may be no rows."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header or rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: Any) -> Any:
    """Quote text that begins like a formula, which a spreadsheet would run."""
    return f"'{value}" if isinstance(value, str) and value[:1] in "=+-@\t\r" else value
