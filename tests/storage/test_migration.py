"""What earlier releases stored under `models` moves to the records folder, whole."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from freqtrade.candle_columns import get_candle_columns

from freqai_ppo.cli import main
from freqai_ppo.report.result import result_json
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills
from freqai_ppo.storage.candle_log import CandleLog
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore

V1 = Path(__file__).parents[1] / "formats" / "v1"
STAYING = ("backtest/", "reports/", "run_params.json", "historic_predictions.pkl")


class Killed(BaseException):
    """It stands for SIGKILL: no handler of ours catches it."""


def old_layout(user_data):
    """Return the folders of an identifier that has a run, a study and a bot, all in `models`."""
    folders = Folders.of(user_data, "ppo")
    shutil.copytree(V1 / "gated", folders.models)
    for name in ("backtest", "reports", "candles"):
        shutil.copytree(V1 / name, folders.models / name)
    shutil.copytree(V1 / "backtest", folders.models / "bot")
    for path in (*V1.glob("historic_predictions.*"), V1 / "named/fills.jsonl"):
        shutil.copy(path, folders.models)
    shutil.copy(V1 / "named/status.json", folders.models)
    (folders.models / "run_params.json").write_text("{}")
    (folders.models / "tuning").mkdir()
    (folders.models / "tuning" / "study.log").write_text("a trial\n")
    return folders


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def assert_moved(folders, before):
    staying = {name: content for name, content in before.items() if name.startswith(STAYING)}
    moving = {name: before[name] for name in before if not name.startswith(STAYING[:-1])}
    assert contents(folders.models) == staying
    assert contents(folders.records) == moving


def test_records_move_byte_for_byte_and_give_their_figures_once_models_is_deleted(tmp_path):
    folders = old_layout(tmp_path)
    before = contents(folders.models)
    assert migrated(folders) == folders
    assert_moved(folders, before)

    shutil.rmtree(tmp_path / "models")
    bot = result_json(BotRecord(folders.records).track())
    run = result_json(TrackStore(folders.records).backtest())
    assert (bot["profit_abs"], bot["trades"]) == (pytest.approx(26.664794), 11)
    assert (run["profit_abs"], run["trades"]) == (pytest.approx(55.039195), 16)
    assert len(Store(folders.models, bot=True, records_root=folders.records).agents()) == 1


def test_a_kill_at_any_step_loses_nothing_and_the_next_command_finishes(tmp_path, monkeypatch):
    def migrate_until(folders, last_step):
        steps = count()

        def dying(action):
            def step(*arguments, **options):
                if next(steps) >= last_step:
                    raise Killed
                return action(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for owner, name in ((Path, "replace"), (Path, "unlink"), (os, "utime")):
                patch.setattr(owner, name, dying(getattr(owner, name)))
            migrated(folders)

    for last_step in count():
        folders = old_layout(tmp_path / str(last_step))
        before = contents(folders.models)
        try:
            migrate_until(folders, last_step)
        except Killed:
            assert contents(folders.records) | contents(folders.models) == before
            assert_moved(migrated(folders), before)
        else:
            break
    assert last_step > 2 * len(before)


def test_a_runs_last_agents_are_kept_with_it(tmp_path):
    folders = Folders.of(tmp_path, "ppo")
    for name in ("runs", "traded"):
        shutil.copytree(V1 / name, folders.models / name)
    record = TrackStore(folders.models).backtest().windows[0].record
    store = Store(folders.models, bot=False, records_root=folders.records)
    store.path_of(record).parent.mkdir(parents=True)
    shutil.copy(next(V1.glob("backtest/*/*/best_model.zip")), store.path_of(record))
    migrated(folders)
    assert store.find(record) == store.path_of(record)
    shutil.rmtree(folders.models)
    assert store.agent(store.find(record))


def test_what_an_earlier_release_writes_after_the_move_is_added_and_replaces_nothing(tmp_path):
    folders = migrated(old_layout(tmp_path))
    fill = json.loads((folders.records / "fills.jsonl").read_text())
    (folders.models / "fills.jsonl").write_text(json.dumps(fill | {"order": "later"}))
    for name in ("runs", "traded"):
        shutil.copytree(V1 / "named" / name, folders.models / name)
    migrated(folders)
    assert [each.order for each in load_fills(folders.records)] == [fill["order"], "later"]
    listing = TrackStore(folders.records).listing()
    assert [(origin.number, figures.trades) for origin, figures in listing] == [(1, 16), (2, 26)]


@pytest.mark.parametrize("kind", ["futures", "mark", "funding_rate"])
def test_candles_that_an_earlier_releases_bot_goes_on_logging_join_those_that_moved(tmp_path, kind):
    folders = Folders.of(tmp_path, "ppo")
    columns = len(get_candle_columns(kind))
    rows = np.arange(1.0, 3 * columns + 1).reshape(3, columns)
    for row in rows:
        log = CandleLog(folders.models / "candles", "A/X", 60, kind, columns)
        log.append(row[None])
        with log.path.open("ab") as file:
            file.write(b"cut")
        migrated(folders)
    moved = CandleLog(folders.records / "candles", "A/X", 60, kind, columns)
    np.testing.assert_array_equal(moved.rows(), rows)


@pytest.mark.parametrize("command", [["runs"], ["report"], ["report", "--bot"], ["status"]])
def test_any_command_that_reads_records_moves_them(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    folders = old_layout(tmp_path / "user_data")
    assert main(command) == 0
    assert not (folders.models / "traded").exists()
    assert TrackStore(folders.records).numbers() == [1]
