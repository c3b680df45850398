"""`init`, and the Docker recipe that builds on it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from freqtrade.configuration.config_validation import validate_config_schema
from freqtrade.configuration.load_config import load_from_files

from freqai_ppo.cli import main
from freqai_ppo.config.fields import merged
from freqai_ppo.files import write_config
from freqai_ppo.freqai.tools.command_line import parsed, read_config
from harness.user_dir import QUICK

ROOT = Path(__file__).parents[2]
SECRETS = ("password", "jwt_secret_key", "ws_token")


def copy_docker_context(folder):
    """Copy what `.dockerignore` lets through, which is what the Dockerfile installs from."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    first_rule, *exceptions = [line for line in lines if not line.startswith("#")]
    assert first_rule == "*"
    for exception in exceptions:
        name = re.fullmatch(r"!([\w./]+)", exception)[1]
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, folder / name)
    return folder


def server_of(user_data):
    return json.loads((user_data / "ppo-private.json").read_text())["api_server"]


def files_with_a_secret(user_data):
    """The names of the files, and of the members of archives, that hold a secret of `init`'s."""
    contents = {path.name: path.read_bytes() for path in user_data.rglob("*") if path.is_file()}
    for path in user_data.rglob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            contents |= {f"{path.name}/{name}": archive.read(name) for name in archive.namelist()}
    assert any(name.endswith("_config.json") for name in contents)  # a backtest's copy
    secrets = [server_of(user_data)[key].encode() for key in SECRETS]
    return [name for name, content in contents.items() if any(s in content for s in secrets)]


def configure_quickly(user):
    hourly = {"train_period_days": 40, "feature_parameters": {"include_timeframes": ["1h"]}}
    quick = {"add_config_files": ["user_data/config.json"], "timeframe": "1h", "freqai": hourly}
    write_config(user.folder / "config.json", merged(user.exchange.config, QUICK, quick))


@pytest.fixture
def printed_by_init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert not main(["init"])
    return capsys.readouterr().out


def test_init_from_the_images_wheel_gives_a_folder_that_backtests_and_keeps_its_secrets(
    user, tmp_path
):
    context = copy_docker_context(tmp_path / "context")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    built = subprocess.run(build, cwd=context, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "freqai_ppo/report/page.html.jinja" in wheel.namelist()
    script = (
        "import sys, freqai_ppo.cli as c; assert '/site/' in c.__file__; sys.exit(c.main(['init']))"
    )
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )

    configure_quickly(user)
    log = user.freqtrade("backtesting", *user.dates("20240310-20240320"))
    assert str(user.user_data / "freqaimodels" / "PPOMultiproc.py") in log
    assert " - WARNING - " not in log
    assert len(user.trades()) > 3
    assert files_with_a_secret(user.user_data) == ["ppo-private.json"]


@pytest.mark.parametrize("flags", [(), ("--strategy-list", "Mine")], ids=["one", "list"])
def test_a_config_that_includes_the_secrets_as_an_earlier_inits_did_leaks_none(ours, user, flags):
    ours(user, "init")
    earlier = {"add_config_files": ["user_data/ppo-private.json"]}
    user.backtest(earlier, timerange="20240310-20240320", flags=flags, agents=1, train_cycles=1)
    assert files_with_a_secret(user.user_data) == ["ppo-private.json"]


def test_init_overwrites_nothing_and_makes_secrets_of_its_own(ours, user):
    (user.user_data / "config.json").write_text("mine")
    (user.user_data / "strategies" / "PPOSlowStrategy.py").write_text("edited")
    assert "-c user_data/config-ppo.json" in ours(user, "init")
    before = {path: path.read_bytes() for path in user.user_data.rglob("*.*")}
    assert ours(user, "init").count("kept  ") == 5
    assert {path: path.read_bytes() for path in user.user_data.rglob("*.*")} == before
    assert {b"mine", b"edited"} < set(before.values())

    ours(user, "init", "--userdir", "other")
    files = [user.folder / name / "ppo-private.json" for name in ("user_data", "other")]
    servers = [json.loads(file.read_text())["api_server"] for file in files]
    assert all(
        servers[0][key] != servers[1][key] for key in ("password", "jwt_secret_key", "ws_token")
    )
    assert files[0].stat().st_mode & 0o077 == 0


def test_of_the_commands_that_init_prints_only_the_bots_reads_the_secrets(printed_by_init):
    servers = {}
    for line in re.findall(r"(?m)^  freqtrade (.*)", printed_by_init):
        command, *flags = shlex.split(line)
        servers[command] = read_config(parsed(flags, command)["config"]).get("api_server")
    private = server_of(Path("user_data"))
    assert servers == {"download-data": None, "backtesting": None, "trade": private}


def test_a_config_that_an_earlier_init_wrote_gets_no_twin(printed_by_init):
    earlier = {"$schema": "ppo.schema.json", "add_config_files": ["ppo-private.json"]}
    write_config(Path("user_data/config.json"), earlier)
    assert not main(["init"])
    assert not Path("user_data/config-ppo.json").exists()


def test_compose_gives_the_api_to_the_bot_and_nothing_of_it_to_another_command(printed_by_init):
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["freqtrade"]
    for volume in service["volumes"]:
        source, target = volume.split(":")[:2]
        if source.endswith(".json"):
            shutil.copy(ROOT / source, Path(target).relative_to("/freqtrade"))
    command, *flags = shlex.split(service["command"])
    config = validate_config_schema(load_from_files(parsed(flags, command)["config"]))
    assert config["api_server"] == server_of(Path("user_data")) | {"listen_ip_address": "0.0.0.0"}
    # A variable reaches `docker compose run` too, and freqtrade refuses half an `api_server`.
    assert "API_SERVER" not in str(service.get("environment"))
