"""A command's result as a table, JSON or CSV."""

import csv
import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any


def print_result(arguments: Namespace, text: str, figures: dict[str, Any]) -> None:
    print(json.dumps(figures, indent=1, ensure_ascii=False) if arguments.format == "json" else text)


def print_csv(rows: Sequence[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(rows[:1])
    writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value[:1] in "=+-@\t\r" else value
