"""`freqai-ppo report`, `importance` and `compare`."""

import csv
import json
import sys
from argparse import Namespace
from typing import Any

from freqai_ppo.cli.places import journal_of
from freqai_ppo.errors import UserError
from freqai_ppo.files import write_atomically
from freqai_ppo.importance.pooled import Pooled
from freqai_ppo.report.comparison import comparison_text
from freqai_ppo.report.page import journal_page
from freqai_ppo.report.ranking import advice, idle, kinds_of, pooled, pooled_table
from freqai_ppo.report.summary import summary, title
from freqai_ppo.report.text import block, wrapped
from freqai_ppo.report.traded import Journal
from freqai_ppo.settings import ImportanceSettings

_TOP_COLUMNS = 25
_FIGURES = (
    "columns",
    "reliance",
    "value",
    "value_low",
    "value_high",
    "significant",
    "gross",
    "fees",
    "direction",
)


def report(arguments: Namespace) -> None:
    journal, folder = journal_of(arguments, arguments.run)
    path = arguments.output or folder / ("report_bot.html" if arguments.bot else "report.html")
    write_atomically(path, journal_page(journal))
    print(summary(journal, ImportanceSettings.top), f"Report: {path.resolve()}", sep="\n")


def compare(arguments: Namespace) -> None:
    print(comparison_text(*(journal_of(arguments, name)[0] for name in (arguments.a, arguments.b))))


def importance(arguments: Namespace) -> None:
    journal = journal_of(arguments, arguments.run)[0]
    kinds = kinds_of(journal)
    if arguments.by and arguments.by not in kinds:
        raise UserError(
            f"This run has no groups by {arguments.by}. It has: {', '.join(kinds)}. "
            "Correlations and patterns are asked for in rl_config.importance."
        )
    kinds = [arguments.by] if arguments.by else kinds
    if arguments.format == "table":
        _print_tables(journal, kinds)
        return
    rows = []
    for kind in kinds:
        unused = {result.entry.feature for result in idle(journal, kind)}
        rows += [
            _row(kind, result, result.entry.feature in unused) for result in pooled(journal, kind)
        ]
    if arguments.format == "json":
        content = {
            "version": 1,
            "importance": rows,
            "advice": advice(journal, 10**6),
            "checks": journal.checks,
        }
        print(json.dumps(content, indent=1, ensure_ascii=False))
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(["kind", "feature", *_FIGURES, "used_in", "windows", "try_deleting"])
        writer.writerows(map(_cell, row.values()) for row in rows)


def _print_tables(journal: Journal, kinds: list[str]) -> None:
    print(f"Feature importance, pooled over the traded windows  {title(journal)}")
    for kind in kinds:
        top = _TOP_COLUMNS if kind == "column" and len(kinds) > 1 else None
        print(block("", pooled_table(journal, kind, top)))
    if journal.checks:
        print(block("\nFeature check", [part for line in journal.checks for part in wrapped(line)]))
    if tips := advice(journal, 10**6):
        print("", *tips, sep="\n")


def _row(kind: str, result: Pooled, unused: bool) -> dict[str, Any]:
    figures = {name: getattr(result.entry, name) for name in _FIGURES}
    counts = {"used_in": result.used_in, "windows": result.windows, "try_deleting": unused}
    return {"kind": kind, "feature": result.entry.feature, **figures, **counts}


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value[:1] in "=+-@\t\r" else value
