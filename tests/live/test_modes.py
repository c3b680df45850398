"""A bot's dry-run and live results are never added up, and only one bot writes a record."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from freqai_ppo.cli import main
from freqai_ppo.errors import UserError
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.report.result import result_json
from freqai_ppo.report.summary import summary
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills
from freqai_ppo.storage.folders import Folders, locked_for_bot
from tests.live.test_status import fill_at
from tests.stand_in import A, Bot, hours_in

V1 = Path(__file__).parents[1] / "formats" / "v1"
HOLDER = """
import sys
from pathlib import Path
from freqai_ppo.storage.folders import locked_for_bot
from freqai_ppo.storage.folders import Folders

lock = locked_for_bot(Folders.of(Path(sys.argv[1]), "ppo"))
print("locked", flush=True)
sys.stdin.read()
"""


def hours_traded(track):
    return [hours_in(w.start) + row for w in track.windows for row in range(len(w.table))]


def test_each_mode_has_its_own_candles_wallet_and_total_and_the_gate_has_both(tmp_path, pool):
    both = tmp_path / "both"
    Bot(both, pool).run(range(30))
    live = Bot(both, pool, mode="live")
    live.wallet = lambda: Wallet("X", 500.0, 500.0, 1.0, 50.0, 5, [A])
    live.run(range(30, 70))
    Bot(tmp_path / "dry", pool).run(range(70))

    record = BotRecord(both)
    # At each hour the bot decides on the candle before it.
    assert hours_traded(record.track("dry_run")) == list(range(29))
    assert hours_traded(record.track("live")) == list(range(29, 69))
    figures = {mode: result_json(record.track(mode)) for mode in ("dry_run", "live")}
    assert [each["starting_balance"] for each in figures.values()] == [1000, 500]
    assert [each["trades"] for each in figures.values()] == [10, 14]  # it turns every third
    assert result_json(record.track()) == figures["live"]
    assert "of its live trading alone" in summary(record.track(), 3)
    unbroken = BotRecord(tmp_path / "dry").recorded().gate
    assert record.recorded().gate.scores == pytest.approx(unbroken.scores)


def test_report_and_status_are_of_one_mode(tmp_path, pool, capsys, monkeypatch):
    def printed(*arguments):
        assert main([*arguments, "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    folder = Folders.of(tmp_path / "user_data", "ppo").records
    for mode, hours in (("dry_run", range(15)), ("live", range(15, 21))):
        bot = Bot(folder, pool, mode=mode)
        bot.run(hours)
        bot.trader.narrator.filled(fill_at(hours[-1]), forced=False)
        bot.trader.narrator.stop()
    assert [fill.order for fill in load_fills(folder, "live")] == ["20entry"]
    assert [fill.order for fill in load_fills(folder, "dry_run")] == ["14entry"]
    latest = printed("report", "--bot")
    earlier = printed("report", "--mode", "dry_run")
    assert (latest["mode"], latest["trades"]) == ("live", 3)
    assert (earlier["mode"], earlier["trades"]) == ("dry_run", 5)
    assert printed("status")["mode"] == "live"


def test_a_version_1_record_stays_a_dry_runs_when_its_bot_goes_live(tmp_path, pool):
    shutil.copytree(V1 / "gated", tmp_path, dirs_exist_ok=True)
    before = hours_traded(BotRecord(tmp_path).track())
    Bot(tmp_path, pool, mode="live").run(range(before[-1] + 2, before[-1] + 8))
    record = BotRecord(tmp_path)
    assert hours_traded(record.track("dry_run"))[: len(before)] == before
    assert min(hours_traded(record.track("live"))) > before[-1]


def test_a_second_bot_is_refused_until_the_first_is_gone_even_by_a_kill(tmp_path):
    folders = Folders.of(tmp_path, "ppo")
    command = [sys.executable, "-c", HOLDER, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline().strip() == b"locked"
        with pytest.raises(UserError, match=r'Another bot is running with freqai.identifier "ppo"'):
            locked_for_bot(folders)
        assert locked_for_bot(Folders.of(tmp_path, "other")).is_locked
        first.kill()
    assert locked_for_bot(folders).is_locked
