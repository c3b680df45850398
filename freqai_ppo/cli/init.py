"""`freqai-ppo init`: the example's files in a user_data, overwriting nothing."""

import json
import secrets
from argparse import Namespace
from pathlib import Path

from freqai_ppo.cli.example import EXAMPLE, example_config
from freqai_ppo.config.schema import json_schema
from freqai_ppo.files import write_atomically
from freqai_ppo.text import command_line

# Only the bot's command names it. freqtrade copies a backtest's config into its result, with all
# that the config includes, and hides neither `jwt_secret_key` nor `ws_token` there.
PRIVATE = "ppo-private.json"
SCHEMA = "ppo.schema.json"


def init(arguments: Namespace) -> None:
    folder: Path = arguments.userdir
    for name in ("strategies/PPOSlowStrategy.py", "freqaimodels/PPOMultiproc.py"):
        _add(folder / name, (EXAMPLE / name).read_bytes())
    _add(folder / SCHEMA, json_schema().encode())
    _add(folder / PRIVATE, _json({"api_server": _api_server()}), mode=0o600)

    config = {"$schema": SCHEMA, **example_config()}
    del config["strategy_path"], config["freqaimodel_path"]
    path = folder / "config.json"
    if path.exists() and SCHEMA.encode() not in path.read_bytes():  # it is not one of ours
        path = folder / "config-ppo.json"
    _add(path, _json(config))
    (folder / "logs").mkdir(exist_ok=True)

    elsewhere = [] if folder == Path("user_data") else ["--userdir", str(folder)]
    where = command_line(["-c", str(path), *elsewhere])
    private = command_line(["-c", str(folder / PRIVATE)])
    print(
        f"\nFreqUI's user name and password are in {folder / PRIVATE}.\n"
        "Give that file only to the bot. Next:\n"
        f"  freqtrade download-data {where} -t 4h --timerange 20190901-\n"
        f"  freqtrade backtesting {where} --timerange 20230101-20250101\n"
        f"  freqtrade trade {where} {private} --dry-run"
    )


def _add(path: Path, content: bytes, mode: int = 0o666) -> None:
    if path.exists() or path.is_symlink():
        print(f"kept     {path}")
    else:
        write_atomically(path, content, mode=mode)
        print(f"created  {path}")


def _api_server() -> dict[str, object]:
    return {
        "enabled": True,
        "listen_ip_address": "127.0.0.1",
        "listen_port": 8080,
        "username": "freqtrader",
        "password": secrets.token_urlsafe(18),
        "jwt_secret_key": secrets.token_hex(32),
        "ws_token": secrets.token_urlsafe(24),
    }


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=4) + "\n").encode()
