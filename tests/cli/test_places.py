"""Which run a name means, and configs that name none."""

import json
import shutil
from pathlib import Path

import pytest

from freqai_ppo.cli import main
from freqai_ppo.cli.example import example_config

V1 = Path(__file__).parents[1] / "formats" / "v1"
TRADES = {"gated": 16, "named": 26}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("user_data").mkdir(exist_ok=True)


def store_runs(**fixtures):
    for identifier, fixture in fixtures.items():
        shutil.copytree(V1 / fixture, Path("user_data", "ppo-records", identifier))


def reported(capsys, *arguments):
    assert main(["report", *arguments, "--format", "json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    return figures["run"], figures["trades"]


def test_an_identifier_that_ends_like_a_runs_name_keeps_its_own_runs(capsys):
    store_runs(**{"two": "gated", "two~1": "named"})
    Path("mine.json").write_text('{"freqai": {"identifier": "two~1"}}')
    for name in (["-c", "mine.json"], ["two~1"], ["two~1@1"]):
        assert reported(capsys, *name) == ("two~1@1", TRADES["named"])
    assert reported(capsys, "two@1") == ("two@1", TRADES["gated"])


def test_a_name_that_means_two_runs_is_refused_with_a_name_for_each(capsys):
    store_runs(**{"two": "gated", "two@1": "named"})
    assert main(["report", "two@1"]) == 2
    assert "Write two@1~0 for that identifier's last run, or two~0" in capsys.readouterr().err
    assert reported(capsys, "two@1~0") == ("two@1@1", TRADES["named"])
    assert reported(capsys, "two~0") == ("two@1", TRADES["gated"])


def changed(block, key, value):
    config = example_config()
    config[block][key] = value
    return json.dumps(config)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (changed("exchange", "name", None), "exchange.name must be text"),
        (changed("exchange", "name", "binance\0"), "exchange.name holds a NUL character"),
        (f"```json\n{json.dumps(example_config())}\n```", "a Markdown fence"),
        (changed("freqai", "identifier", ""), 'freqai.identifier is "", which names no folder'),
    ],
    ids=["null", "nul", "fence", "empty identifier"],
)
def test_doctor_names_the_cause_of_a_config_that_cannot_be_used(ours, user, text, cause):
    (user.folder / "config.json").write_text(text)
    said = ours(user, "doctor", "-c", "config.json", *user.dates(), status=2)
    assert cause in " ".join(said.split())


def test_with_no_config_named_the_one_in_user_data_comes_before_the_working_folders(capsys):
    store_runs(near="gated", far="named")
    Path("config.json").write_text('{"freqai": {"identifier": "far"}}')
    assert reported(capsys)[0] == "far@1"
    Path("user_data/config.json").write_text('{"freqai": {"identifier": "near"}}')
    assert reported(capsys)[0] == "near@1"
