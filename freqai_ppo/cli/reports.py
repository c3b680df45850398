"""`freqai-ppo report`, `importance` and `compare`."""

import csv
import json
import sys
from argparse import Namespace
from typing import Any

from freqai_ppo.cli.places import track_of
from freqai_ppo.config.keys import Importance
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.files import write_atomically
from freqai_ppo.importance.pooled import Pooled, idle, kinds_of, pooled
from freqai_ppo.report.page import track_page
from freqai_ppo.report.ranking import advice, pooled_table
from freqai_ppo.report.result import result_json
from freqai_ppo.report.summary import comparison_text, summary, title
from freqai_ppo.text import block, wrapped

_TOP_COLUMNS = 25
_VALUE = ("value", "value_low", "value_high", "significant", "gross", "fees")
_FIGURES = ("columns", "reliance", *_VALUE, "direction")


def report(arguments: Namespace) -> None:
    track, folder = track_of(arguments, arguments.run)
    path = arguments.output or folder / ("report_bot.html" if arguments.bot else "report.html")
    write_atomically(path, track_page(track))
    if arguments.format == "json":
        print(json.dumps(result_json(track), indent=1, ensure_ascii=False))
    else:
        print(summary(track, Importance().top), f"Report: {path.resolve()}", sep="\n")


def compare(arguments: Namespace) -> None:
    print(comparison_text(*(track_of(arguments, name)[0] for name in (arguments.a, arguments.b))))


def importance(arguments: Namespace) -> None:
    track = track_of(arguments, arguments.run)[0]
    kinds = kinds_of(track)
    if arguments.by and arguments.by not in kinds:
        raise UserError(
            f"This run has no groups by {arguments.by}. It has: {', '.join(kinds)}. "
            "Correlations and patterns are asked for in rl_config.importance."
        )
    kinds = [arguments.by] if arguments.by else kinds
    if arguments.format == "table":
        _print_tables(track, kinds)
        return
    rows = []
    for kind in kinds:
        unused = {result.entry.feature for result in idle(track, kind)}
        rows += [
            _row(kind, result, result.entry.feature in unused) for result in pooled(track, kind)
        ]
    if arguments.format == "json":
        notes = {"advice": advice(track, 10**6), "checks": track.checks}
        print(json.dumps({"version": 1, "importance": rows, **notes}, indent=1, ensure_ascii=False))
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(["kind", "feature", *_FIGURES, "used_in", "windows", "try_deleting"])
        writer.writerows(map(_cell, row.values()) for row in rows)


def _print_tables(track: TrackRecord, kinds: list[str]) -> None:
    print(f"Feature importance, pooled over the traded windows  {title(track)}")
    for kind in kinds:
        top = _TOP_COLUMNS if kind == "column" and len(kinds) > 1 else None
        print(block("", pooled_table(track, kind, top)))
    if track.checks:
        print(block("\nFeature check", [part for line in track.checks for part in wrapped(line)]))
    if tips := advice(track, 10**6):
        print("", *tips, sep="\n")


def _row(kind: str, result: Pooled, unused: bool) -> dict[str, Any]:
    figures = {name: getattr(result.entry, name) for name in _FIGURES}
    counts = {"used_in": result.used_in, "windows": result.windows, "try_deleting": unused}
    return {"kind": kind, "feature": result.entry.feature, **figures, **counts}


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value[:1] in "=+-@\t\r" else value
