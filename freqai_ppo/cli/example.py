"""The example's config, strategy and model file, and `freqai-ppo init`, which copies them."""

import json
import secrets
from argparse import Namespace
from pathlib import Path
from typing import Any

from freqai_ppo.config.schema import json_schema
from freqai_ppo.files import config_bytes, write_atomically
from freqai_ppo.text import command_line

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries copies of the checkout's files.
EXAMPLE = _PACKAGE / "example" if (_PACKAGE / "example").is_dir() else _PACKAGE.parent
# Only the bot's command names it. freqtrade copies a backtest's config into its result, with all
# that the config includes, and hides neither `jwt_secret_key` nor `ws_token` there.
PRIVATE = "ppo-private.json"
SCHEMA = "ppo.schema.json"


def example_config() -> dict[str, Any]:
    """Return the example's config, with paths that hold in any working folder."""
    config = json.loads((EXAMPLE / "config.json").read_text("utf-8"))
    for key in ("strategy_path", "freqaimodel_path"):
        config[key] = str(EXAMPLE / config[key])
    return config


def init(arguments: Namespace) -> None:
    """Add the example's files to a user_data, overwrite none, and print the next commands."""
    folder: Path = arguments.userdir
    for name in ("strategies/PPOSlowStrategy.py", "freqaimodels/PPOMultiproc.py"):
        _add_file(folder / name, (EXAMPLE / name).read_bytes())
    _add_file(folder / SCHEMA, json_schema().encode())
    _add_file(folder / PRIVATE, config_bytes({"api_server": _api_server()}), mode=0o600)

    config = {"$schema": SCHEMA, **example_config()}
    del config["strategy_path"], config["freqaimodel_path"]
    path = folder / "config.json"
    if path.exists() and SCHEMA.encode() not in path.read_bytes():  # it is not one of ours
        path = folder / "config-ppo.json"
    _add_file(path, config_bytes(config))
    (folder / "logs").mkdir(exist_ok=True)

    userdir = [] if folder == Path("user_data") else ["--userdir", str(folder)]
    flags = command_line(["-c", str(path), *userdir])
    private = command_line(["-c", str(folder / PRIVATE)])
    print(
        f"\nFreqUI's user name and password are in {folder / PRIVATE}.\n"
        "Give that file only to the bot. Next:\n"
        f"  freqtrade download-data {flags} -t 4h --timerange 20190901-\n"
        f"  freqtrade backtesting {flags} --timerange 20230101-20250101\n"
        f"  freqtrade trade {flags} {private} --dry-run"
    )


def _add_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write a file unless its name is taken, and say which."""
    if path.exists() or path.is_symlink():
        print(f"kept     {path}")
    else:
        write_atomically(path, content, mode=mode)
        print(f"created  {path}")


def _api_server() -> dict[str, object]:
    """Return FreqUI's settings, with fresh secrets."""
    return {
        "enabled": True,
        "listen_ip_address": "127.0.0.1",
        "listen_port": 8080,
        "username": "freqtrader",
        "password": secrets.token_urlsafe(18),
        "jwt_secret_key": secrets.token_hex(32),
        "ws_token": secrets.token_urlsafe(24),
    }
