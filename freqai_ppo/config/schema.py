"""The JSON schema for editors and the settings page, made from the catalogue.

`python -m freqai_ppo.config.schema docs` writes both.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from freqai_ppo.config.catalogue import BLOCKS, HONOURED, NO_EFFECT, SCRAMBLING, Key
from freqai_ppo.files import write_atomically


def json_schema() -> str:
    root: dict[str, Any] = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A freqtrade config's freqai block, as freqai-ppo reads it",
        "type": "object",
    }

    def at(path: str) -> dict[str, Any]:
        node = root
        for name in f"freqai.{path}".split("."):
            node = node.setdefault("properties", {}).setdefault(name, {})
        return node

    keys = {f"{block}.{name}": key for block in BLOCKS for name, key in BLOCKS[block].items()}
    for path, key in (keys | HONOURED).items():
        at(path).update(key.rule.schema, description=f"{key.meaning} Default: {key.default}.")
    for block in BLOCKS:
        at(block).update(type="object", additionalProperties=False)
    for path, reason in NO_EFFECT.items():
        at(path).update(description=f"No effect: {reason}.")
    for path in SCRAMBLING:
        at(path).update(const=False, description="It would scramble time.")
    return json.dumps(root, indent=1) + "\n"


def settings_page() -> str:
    lines = [
        "# Settings",
        "",
        "<!-- Generated from freqai_ppo/catalogue.py by `make docs`. -->",
        "",
        "All keys are inside the config's `freqai` block, and none of ours is required. A wrong "
        "key or\nvalue stops the run before any training. For completion in an editor, point the "
        "config's `$schema`\nat [config.schema.json](config.schema.json); `freqai-ppo init` does "
        "so.",
    ]
    for block, keys in BLOCKS.items():
        lines += _table(f"`{block}`", keys)
    lines += _table("FreqAI's keys that are honoured", HONOURED)
    lines += ["", "## Stock keys without effect", "", "Each draws one line in the log.", ""]
    lines += ["| Key | Why |", "|---|---|"]
    lines += [f"| `{path}` | {reason} |" for path, reason in NO_EFFECT.items()]
    lines += ["", "## Stock keys that are refused", "", "Set to true, these would scramble time:"]
    return "\n".join([*lines, "", *(f"- `{path}`" for path in SCRAMBLING), ""])


def _table(title: str, keys: Mapping[str, Key]) -> list[str]:
    rows = [
        f"| `{name}` | {key.rule.wants} | {key.default} | {key.meaning} |".replace("<", "&lt;")
        for name, key in keys.items()
    ]
    return [
        "",
        f"## {title}",
        "",
        "| Key | Value | Default | Meaning |",
        "|---|---|---|---|",
        *rows,
    ]


if __name__ == "__main__":
    write_atomically(Path(sys.argv[1]) / "config.schema.json", json_schema().encode())
    write_atomically(Path(sys.argv[1]) / "settings.md", settings_page().encode())
