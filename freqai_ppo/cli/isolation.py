"""Keeping a rehearsed bot from the user's database, records, candles, messages and keys."""

import os
import re
import shutil
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freqai_ppo.cli.places import config_paths, user_config, user_data
from freqai_ppo.config.fields import lookup
from freqai_ppo.files import user_file
from freqai_ppo.storage.folders import MODELS, RECORDS

# In a user_data: what freqtrade and we write
_NOT_COPIED = (
    *(MODELS, RECORDS, "replay", "demo", "backtest_results", "hyperopt_results", "logs", "plot"),
    *("config.json", "trades*.sqlite*"),
)
# A block of freqtrade's config that may hold a key
_PRIVATE_BLOCK = re.compile(rb'"(exchange|api_server|telegram|webhook|discord)"\s*:\s*\{')
# The name of freqtrade's file of candles or trades, such as BTC_USDT-1h.feather
_MARKET_DATA = re.compile(
    r"[\w-]+_\w+-(\d+[a-zA-Z]{1,2}(-\w+)?|trades)\.(feather|json|json\.gz|parquet)"
)


@dataclass(frozen=True)
class Isolation:
    """The user's setup, and the config and flags that move it to a folder of its own."""

    config: dict[str, Any]  # as it is written
    config_files: list[str]
    home: Path  # the user's user_data
    flags: list[str]  # the user's, for freqtrade

    @classmethod
    def of(cls, arguments: Namespace) -> "Isolation":
        """Read the setup that a command's arguments name."""
        config = user_config(arguments)
        home = user_data(arguments, config).resolve()
        return cls(config, config_paths(arguments), home, arguments.freqtrade)

    def folder(self, name: str, like: str) -> Path:
        """Return the user_data of the rehearsal with this name, under that exchange's limits."""
        return self.home / "replay" / (name if like == "binance" else f"{name}_{like}")

    def overlay(self, folder: Path) -> dict[str, Any]:
        """Return a config that includes the user's. Code and frozen agents still come from home."""
        config = self.config
        changes: dict[str, Any] = {
            "add_config_files": [str(Path(path).resolve()) for path in self.config_files],
            "user_data_dir": str(folder),
            "strategy_path": config.get("strategy_path", str(self.home / "strategies")),
            "freqaimodel_path": config.get("freqaimodel_path", str(self.home / "freqaimodels")),
            "db_url": _database(folder),
            "exchange": {"key": "", "secret": ""},
        }
        for messenger in ("telegram", "webhook", "discord"):
            if messenger in config:
                changes[messenger] = {"enabled": False}
        if "logfile" in config:
            changes["logfile"] = str(folder / "freqtrade.log")

        rl_config: dict[str, Any] = {}
        frozen = lookup(config, "freqai.rl_config.frozen")
        if frozen:
            rl_config["frozen"] = str(user_file(frozen, self.home))
        hooks = lookup(config, "freqai.rl_config.hooks")
        if hooks:
            parts = (hook.rpartition(":") for hook in hooks)
            rl_config["hooks"] = [f"{user_file(file, self.home)}:{name}" for file, _, name in parts]
        if rl_config:
            changes["freqai"] = {"rl_config": rl_config}
        return changes

    def copy_users_files(self, folder: Path) -> None:
        """Copy what a strategy may read through `user_data_dir`. It may write there too."""

        def left_out(parent: str, names: list[str]) -> list[str]:
            return [name for name in names if not self._is_copied(Path(parent, name))]

        if self.home.is_dir():
            shutil.copytree(self.home, folder, ignore=left_out, dirs_exist_ok=True)

    def common_flags(self, config_file: Path, folder: Path, datadir: Path) -> list[str]:
        """Return the flags for a config, a user_data and candles. The last of a kind counts."""
        places = ["--userdir", str(folder), "--datadir", str(datadir)]
        return ["--config", str(config_file), *self.flags, *places]

    def bot_flags(self, folder: Path) -> list[str]:
        """Return a bot's flags. --dry-run outranks every config and variable: no order is real."""
        flags = self.common_flags(folder / "config.json", folder, folder / "data" / "binance")
        return [*flags, "--db-url", _database(folder), "--dry-run"]

    def _is_copied(self, path: Path) -> bool:
        """Say whether a file or folder of user_data is the user's own, and holds no bot's keys."""
        is_output = path.parent == self.home and any(map(path.match, _NOT_COPIED))
        if is_output or path.name.startswith(".") or _MARKET_DATA.fullmatch(path.name):
            return False
        if not os.access(path, os.R_OK):
            return False
        if not path.is_file():
            return path.is_dir()
        return ".json" not in path.suffixes or not _PRIVATE_BLOCK.search(path.read_bytes())


def _database(folder: Path) -> str:
    return f"sqlite:///{folder / 'trades.sqlite'}"
