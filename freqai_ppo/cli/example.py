"""The example's config, strategy and model file."""

import json
from pathlib import Path
from typing import Any

from freqai_ppo.files import write_atomically

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries copies of the checkout's files.
EXAMPLE = _PACKAGE / "example" if (_PACKAGE / "example").is_dir() else _PACKAGE.parent


def example_config() -> dict[str, Any]:
    """The example's config, with paths that hold in any working folder."""
    config = json.loads((EXAMPLE / "config.json").read_text("utf-8"))
    return config | {
        key: str(EXAMPLE / config[key]) for key in ("strategy_path", "freqaimodel_path")
    }


def write_config(path: Path, config: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(config, indent=4) + "\n").encode())
