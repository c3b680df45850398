"""Getting ahead of freqtrade's analyses, which delete `models/<identifier>`.

They do so before they make a strategy or a model, but after they import the strategies' files.
No config is at hand by then, so it is read from the command line.
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from freqai_ppo.freqai.config import stopping_freqtrade
from freqai_ppo.freqai.tools.command_line import config_files, parsed, read_config
from freqai_ppo.storage.folders import MODELS, Folders, all_folders
from freqai_ppo.storage.migration import migrated

ANALYSES = ("lookahead-analysis", "recursive-analysis")
_DELETING = (*ANALYSES, "webserver")  # FreqUI can start either analysis


def before_deletion() -> None:
    """Secure the records, if this process is a freqtrade command that may delete them."""
    if len(sys.argv) < 2 or sys.argv[1] not in _DELETING:
        return
    flags = parsed(sys.argv[2:], sys.argv[1])
    with stopping_freqtrade():
        config = read_config(config_files(flags))
        user_data = flags.get("user_data_dir") or config.get("user_data_dir", "user_data")
        secure_records(Path(user_data), config)


def secure_records(user_data: Path, config: Mapping[str, Any]) -> None:
    """Refuse an identifier whose deletion would reach further, and move records out of its way."""
    freqai = config.get("freqai")
    if not isinstance(freqai, dict) or "identifier" not in freqai:
        for folders in all_folders(user_data):  # a config from standard input may name any
            migrated(folders)
        return
    doomed = Folders.of(user_data, freqai["identifier"])
    migrated(doomed)
    # Deleting "ppo" also deletes an identifier such as "ppo/a".
    for mark in list(doomed.models.glob("*/**/run_params.json")):
        identifier = mark.parent.relative_to(user_data / MODELS).as_posix()
        migrated(Folders.of(user_data, identifier))
