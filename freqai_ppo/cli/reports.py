"""`freqai-ppo report`, `importance`, `compare` and `runs`."""

from argparse import Namespace
from typing import Any

from freqai_ppo.cli.output import print_csv, print_result
from freqai_ppo.cli.places import find_run, track_of, user_config, user_data
from freqai_ppo.config.keys import Importance
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.files import write_atomically
from freqai_ppo.importance.pooled import kinds_of
from freqai_ppo.report.comparison_text import comparison_json, comparison_text
from freqai_ppo.report.page import track_page
from freqai_ppo.report.ranking import (
    ENTRY_KEYS,
    POOLED,
    advice,
    importance_entries,
    opinion_lines,
    pooled_table,
)
from freqai_ppo.report.result import result_json
from freqai_ppo.report.runs_text import runs_json, runs_text
from freqai_ppo.report.summary import summary, title
from freqai_ppo.storage.folders import all_folders
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import block, wrapped

_TOP_COLUMNS = 25


def report(arguments: Namespace) -> None:
    track, folders = track_of(arguments, arguments.run)
    path = arguments.output or folders.models / ("report_bot.html" if track.mode else "report.html")
    write_atomically(path, track_page(track))
    print_result(
        arguments,
        lambda: f"{summary(track, Importance().top)}\nReport: {path.resolve()}",
        lambda: result_json(track),
    )


def compare(arguments: Namespace) -> None:
    tracks = [track_of(arguments, name)[0] for name in (arguments.a, arguments.b)]
    print_result(arguments, lambda: comparison_text(*tracks), lambda: comparison_json(*tracks))


def runs(arguments: Namespace) -> None:
    if arguments.run:
        identifiers = [find_run(arguments, arguments.run)[0]]
        where = identifiers[0].records
    else:
        where = user_data(arguments, user_config(arguments))
        identifiers = [migrated(folders) for folders in all_folders(where)]
    rows = [
        (folders.name, *run)
        for folders in identifiers
        for run in TrackStore(folders.records).listing()
    ]
    if not rows:
        raise UserError(f"{where} holds no finished backtest. Run one, or pass --userdir.")
    rows.sort(key=lambda run: run[1].made)
    print_result(arguments, lambda: runs_text(rows), lambda: runs_json(rows))


def importance(arguments: Namespace) -> None:
    track = track_of(arguments, arguments.run)[0]
    kinds = kinds_of(track)
    if arguments.by and arguments.by not in kinds:
        raise UserError(
            f"This run has no groups by {arguments.by}. It has: {', '.join(kinds)}. "
            "Correlations and patterns are asked for in rl_config.importance."
        )
    kinds = [arguments.by] if arguments.by else kinds
    if arguments.format == "csv":
        print_csv(_entries(track, kinds), ENTRY_KEYS)
    else:
        print_result(arguments, lambda: _tables(track, kinds), lambda: _figures(track, kinds))


def _entries(track: TrackRecord, kinds: list[str]) -> list[dict[str, Any]]:
    return [entry for kind in kinds for entry in importance_entries(track, kind)]


def _figures(track: TrackRecord, kinds: list[str]) -> dict[str, Any]:
    notes = {"advice": advice(track, 10**6), "checks": track.checks}
    return {"version": 1, "importance": _entries(track, kinds), **notes}


def _tables(track: TrackRecord, kinds: list[str]) -> str:
    parts = [f"Feature importance, {POOLED}\n{title(track)}"]
    for kind in kinds:
        top = _TOP_COLUMNS if kind == "column" and len(kinds) > 1 else None
        parts.append(block("", pooled_table(track, kind, top)))
    if lines := opinion_lines(track):
        parts.append(block("", lines))
    if track.checks:
        parts.append(block("\nFeature check", [p for line in track.checks for p in wrapped(line)]))
    if tips := advice(track, 10**6):
        parts += ["", *tips]
    return "\n".join(parts)
