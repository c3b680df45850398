"""A bot's record and the stored runs outlive freqtrade's analyses, and a second bot."""

import json
import shutil

import pytest

from freqai_ppo.errors import UserError
from freqai_ppo.storage.folders import Folders, locked_for_bot
from harness.bots import CONTRARIAN, launch_bot, run_bot
from harness.driver import RESTING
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


@pytest.mark.parametrize(
    ("command", "is_moved"),
    [("lookahead-analysis", False), ("recursive-analysis", False), ("recursive-analysis", True)],
)
def test_after_an_analysis_the_record_the_gate_and_the_runs_are_as_before(
    first, again, command, is_moved
):
    if not is_moved:
        as_an_earlier_release_left_it(again)
    canary = again.models / "canary"
    canary.touch()
    again.configure(SHORT, **SETTINGS | {"trade_when": "always"})
    again.freqtrade(command, *again.dates(DATES), *ANALYSES[command])
    assert not canary.exists()
    expected = {path: text for path, text in contents(first.kept).items() if path.suffix != ".lock"}
    assert expected.items() <= contents(again.kept).items()
    assert standing(again) == first.before
    if command != "lookahead-analysis":  # the same files need only one bot to show that they serve
        return
    again.ours("export")
    again.configure(SHORT, **SETTINGS)
    log = run_bot(again, [12, 13])
    assert "going on with the agent of" in log
    assert "The gate is open" in log


@pytest.mark.parametrize(("identifier", "is_offline"), [("", False), ("../strategies", True)])
def test_a_bad_identifier_is_refused_before_an_analysis_deletes_it(again, identifier, is_offline):
    again.configure(SHORT, {"freqai": {"identifier": identifier}})
    before = contents(again.models)
    words = ["recursive-analysis", "-c", "config.json", *again.dates(DATES)]
    again.launch(*(["freqai_ppo", "offline"] if is_offline else ["freqtrade"]), *words)
    assert f'freqai.identifier is "{identifier}"' in again.wait(2)
    assert contents(again.models) == before
    assert (again.user_data / "strategies" / "Mine.py").exists()


def test_a_bot_holds_its_record_and_a_second_is_refused_and_changes_nothing(again):
    refusal = 'Another bot is running with freqai.identifier "ppo"'
    folders = Folders.of(again.user_data, "ppo")
    again.configure(SHORT, **SETTINGS)
    launch_bot(again, [12], end="rest", spares=True)
    wait_for(lambda: RESTING in again.output.read_text(), "the first bot")
    with pytest.raises(UserError, match=refusal):
        locked_for_bot(folders)
    again.launcher.kill()

    lock = locked_for_bot(folders)
    before = contents(again.kept / "traded")
    again.configure(SHORT, {"fee": 0.002}, **SETTINGS)
    assert refusal in run_bot(again, [12, 13], status=2)
    assert contents(again.kept / "traded") == before
    lock.release()
