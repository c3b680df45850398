"""A bot's record and the stored runs outlive freqtrade's analyses, and a second bot."""

import json
import shutil
from contextlib import closing

import pytest

from harness.bots import CONTRARIAN, launch_bot, run_bot
from harness.driver import RESTING
from harness.launcher import Launcher
from harness.user_dir import UserDir
from tests.processes import wait_for

SETTINGS = {"trade_when": "record", "agents": 1}
SHORT = {"freqaimodel": "Own", "freqai": {"train_period_days": 20, "backtest_period_days": 10}}
ANALYSES = {
    "lookahead-analysis": ("--minimum-trade-amount", 1, "--targeted-trade-amount", 1),
    "recursive-analysis": ("--startup-candle", 60),
}
DATES = "20240301-20240308"


@pytest.fixture(scope="module")
def first(tmp_path_factory, new_user):
    """A bot has continued a backtest, whose record opened its gate, and has traded."""
    user = new_user(tmp_path_factory.mktemp("first"))
    user.write_model(CONTRARIAN)
    user.backtest(SHORT, timerange="20240201-20240308", **SETTINGS)
    run_bot(user, range(1, 12))
    user.before = standing(user)
    assert user.before["bot"]["gate"]["open"]
    assert user.before["bot"]["trades"]
    return user


def standing(user):
    commands = {"bot": ("report", "--bot"), "run": ("report",), "runs": ("runs",)}
    printed = {name: user.ours(*words, "--format", "json") for name, words in commands.items()}
    return {name: json.loads(text) for name, text in printed.items()}


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def as_an_earlier_release_left_it(user):
    shutil.copytree(user.kept, user.models, dirs_exist_ok=True)
    shutil.rmtree(user.kept.parent)


@pytest.mark.parametrize("is_moved", [True, False], ids=["moved", "not yet moved"])
@pytest.mark.parametrize("command", ANALYSES)
def test_after_an_analysis_the_record_the_gate_and_the_runs_are_as_before(
    first, again, command, is_moved
):
    if not is_moved:
        as_an_earlier_release_left_it(again)
    (canary := again.models / "canary").touch()
    again.configure(SHORT, **SETTINGS | {"trade_when": "always"})
    again.freqtrade(command, *again.dates(DATES), *ANALYSES[command])
    assert not canary.exists()
    expected = {path: text for path, text in contents(first.kept).items() if path.suffix != ".lock"}
    assert expected.items() <= contents(again.kept).items()
    assert standing(again) == first.before
    if is_moved:
        return
    again.ours("export")
    again.configure(SHORT, **SETTINGS)
    log = run_bot(again, [12, 13])
    assert "going on with the agent of" in log
    assert "The gate is open" in log


@pytest.mark.parametrize("identifier", ["", "../strategies"])
@pytest.mark.parametrize("is_offline", [False, True], ids=["freqtrade", "offline"])
def test_a_bad_identifier_is_refused_before_an_analysis_deletes_it(again, identifier, is_offline):
    again.configure(SHORT, {"freqai": {"identifier": identifier}})
    before = contents(again.models)
    words = ["recursive-analysis", "-c", "config.json", *again.dates(DATES)]
    again.launch(*(["freqai_ppo", "offline"] if is_offline else ["freqtrade"]), *words)
    assert f'freqai.identifier is "{identifier}"' in again.wait(2)
    assert contents(again.models) == before
    assert (again.user_data / "strategies" / "Mine.py").exists()


def test_a_second_bot_is_refused_and_changes_nothing(again):
    again.configure(SHORT, **SETTINGS)
    launch_bot(again, [12], end="rest")
    wait_for(lambda: RESTING in again.output.read_text(), "the first bot")
    before = contents(again.kept / "traded")
    with closing(Launcher()) as launcher:
        second = UserDir(again.folder / "second", again.exchange, again.datadir, launcher)
        second.configure(SHORT, {"user_data_dir": str(again.user_data), "fee": 0.002}, **SETTINGS)
        log = run_bot(second, [12, 13], status=2)
    again.launcher.kill()
    assert 'Another bot is running with freqai.identifier "ppo"' in log
    assert contents(again.kept / "traded") == before
