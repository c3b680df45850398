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
    as_json = arguments.format == "json"
    print(json.dumps(figures(), indent=1, ensure_ascii=False) if as_json else text())


def print_csv(rows: Sequence[dict[str, Any]], header: Sequence[str] = ()) -> None:
    """`header` is for where there may be no rows."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header or rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value[:1] in "=+-@\t\r" else value
