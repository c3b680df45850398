"""The commands that read stored results: `runs`, `report`, `importance`, `compare` and `export`."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from freqai_ppo.agent.record import Record
from freqai_ppo.cli.output import print_csv, print_result
from freqai_ppo.cli.places import find_run, moment_of, user_config, user_data
from freqai_ppo.config.keys import WHITELIST, ImportanceSettings
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.bot_activity import with_reasons
from freqai_ppo.evaluation.comparison import Contender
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
from freqai_ppo.report.window_table import verdict_sentence
from freqai_ppo.storage import agent_file
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills
from freqai_ppo.storage.folders import Folders, all_folders
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import block, listed, moment, printable, wrapped

_RESULT_FILE = re.compile(r"(?s)(?P<file>.*\.(zip|json))(:(?P<strategy>\w+))?")
_TOP_COLUMNS = 25  # of single columns, where other groupings are printed too
_ALL_NAMES = 10**6  # advice names every feature, however many


def runs(arguments: Namespace) -> None:
    """List the stored backtests of one identifier, or of all, the oldest first."""
    if arguments.run:
        folders, _ = find_run(arguments, arguments.run)
        identifiers = [folders]
        where = folders.records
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


def report(arguments: Namespace) -> None:
    """Write a backtest's or a bot's HTML report, and print its summary."""
    track, folders = _chosen_track(arguments)
    path = arguments.output or folders.models / ("report_bot.html" if track.mode else "report.html")
    write_atomically(path, track_page(track))
    print_result(
        arguments,
        lambda: f"{summary(track, ImportanceSettings().top)}\nReport: {path.resolve()}",
        lambda: result_json(track),
    )


def _chosen_track(arguments: Namespace) -> tuple[TrackRecord, Folders]:
    """Return the named backtest's track record or, with `--bot`, the bot's in one mode."""
    folders, back = find_run(arguments, arguments.run)
    if arguments.bot or arguments.mode:
        track = BotRecord(folders.records).track(arguments.mode)
        return with_reasons(track, load_fills(folders.records, track.mode)), folders
    return TrackStore(folders.records).backtest(back), folders


def compare(arguments: Namespace) -> None:
    """Print whether backtest B did better than A, and what differs between them."""
    sides = [_contender(arguments, name) for name in (arguments.a, arguments.b)]
    print_result(arguments, lambda: comparison_text(*sides), lambda: comparison_json(*sides))


def _contender(arguments: Namespace, name: str) -> Contender:
    """Return a run of ours, or a file of freqtrade's with an optional `:strategy` after it."""
    match = _RESULT_FILE.fullmatch(name)
    if match and (Path(match["file"]).is_file() or "backtest-result" in name):
        # It imports freqtrade, which takes seconds.
        from freqai_ppo.freqai.tools.backtest_result import stored_result

        return stored_result(Path(match["file"]), match["strategy"] or "")
    folders, back = find_run(arguments, name)
    return Contender.of(TrackStore(folders.records).backtest(back))


def importance(arguments: Namespace) -> None:
    """Print the features' importance, pooled over a backtest's or a bot's windows."""
    track, _ = _chosen_track(arguments)
    kinds = kinds_of(track)
    if arguments.by:
        if arguments.by not in kinds:
            raise UserError(
                f"This run has no groups by {arguments.by}. It has: {', '.join(kinds)}. "
                "Correlations and patterns are asked for in rl_config.importance."
            )
        kinds = [arguments.by]
    if arguments.format == "csv":
        print_csv(_importance_rows(track, kinds), ENTRY_KEYS)
    else:
        print_result(
            arguments,
            lambda: _importance_text(track, kinds),
            lambda: _importance_json(track, kinds),
        )


def _importance_rows(track: TrackRecord, kinds: list[str]) -> list[dict[str, Any]]:
    return [entry for kind in kinds for entry in importance_entries(track, kind)]


def _importance_json(track: TrackRecord, kinds: list[str]) -> dict[str, Any]:
    return {
        "version": 1,
        "importance": _importance_rows(track, kinds),
        "advice": advice(track, _ALL_NAMES),
        "checks": track.checks,
    }


def _importance_text(track: TrackRecord, kinds: list[str]) -> str:
    """Return a table for each kind of group, then the screen's opinion, the checks and advice."""
    parts = [f"Feature importance, {POOLED}\n{title(track)}"]
    for kind in kinds:
        top = _TOP_COLUMNS if kind == "column" and len(kinds) > 1 else None
        parts.append(block("", pooled_table(track, kind, top)))
    opinions = opinion_lines(track)
    if opinions:
        parts.append(block("", opinions))
    if track.checks:
        lines = [line for check in track.checks for line in wrapped(check)]
        parts.append(block("\nFeature check", lines))
    tips = advice(track, _ALL_NAMES)
    if tips:
        parts += ["", *tips]
    return "\n".join(parts)


def export(arguments: Namespace) -> None:
    """Pack a backtest's or a bot's latest agents into one file, and print their verdicts."""
    folders, back = find_run(arguments, arguments.run)
    path = arguments.output or Path(f"{folders.records.name}.agent.zip")
    if path.exists() and not arguments.force:
        raise UserError(
            f"{path} exists, and a bot may be trading it. Name another, or pass --force."
        )
    store = Store(folders.models, bot=arguments.bot, records_root=folders.records)
    if arguments.bot:
        records = [agent.record for agent in store.agents()]
    else:
        records = [window.record for window in TrackStore(folders.records).backtest(back).windows]
    if arguments.at:
        date = moment_of("--at", arguments.at)
        records = [record for record in records if record.window.end <= date]
    if not records:
        which = "agent from that date" if arguments.at else "agent"
        raise UserError(f"{folders.records} holds no {which}.")

    agents = []
    for record in _latest_records(records, arguments.pairs):
        agent = store.agent(store.find(record))
        if not agent:
            raise UserError(
                f"{store.path_of(record)} is missing or damaged. Run the backtest again "
                "without rl_config.frozen; a bot keeps only its last agents."
            )
        agents.append(agent)
    write_atomically(path, agent_file.export(agents))
    for agent in agents:
        record = agent.record
        trained = f"trained up to {moment(record.window.end)}"
        print(f"{printable(record.title)}: {trained}. {verdict_sentence(record.validation)}")
    print(f'Wrote {path}. To trade it, add to rl_config: "frozen": "{path.as_posix()}"')


def _latest_records(records: list[Record], pairs: list[str] | None) -> list[Record]:
    """Return the latest record of each of these pairs, or of all, or of the agent they share."""
    records = sorted(records, key=lambda record: record.window.end)
    # A bot's folder may hold both shared agents and single pairs', and an export is of the later.
    is_shared = bool(records[-1].pairs)
    latest = {record.owner: record for record in records if bool(record.pairs) == is_shared}
    if not pairs:
        return list(latest.values())
    if WHITELIST in latest:
        raise UserError("This run has one agent for all pairs. Leave out --pairs.")
    missing = [pair for pair in pairs if pair not in latest]
    if missing:
        raise UserError(
            f"There is no agent for {listed(missing)}, only for {listed(list(latest))}."
        )
    return [latest[pair] for pair in pairs]
