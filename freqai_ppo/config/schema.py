"""The JSON schema for editors and the settings page. `make docs` writes both."""

import json
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from freqai_ppo.config.fields import Block, block_in, wants
from freqai_ppo.config.keys import NO_EFFECT, SCRAMBLING, Freqai, FreqaiBlock
from freqai_ppo.config.limits import MOST_ENTRY_BYTES, MOST_WINDOWS
from freqai_ppo.files import write_atomically
from freqai_ppo.text import size

_PAGE = """# Settings

<!-- Generated from freqai_ppo/config/keys.py by `make docs`. -->

All keys are inside the config's `freqai` block, and none of ours is required. A wrong value stops
the run before any training, with every mistake listed. So does a key in `rl_config` or
`model_training_parameters` that is about a letter away from one of ours. Other unknown keys,
such as another model's or your own, are ignored and listed in one line. `null` leaves a key at its
default, where freqtrade's schema allows it. For completion in an editor, point the config's
`$schema` at [config.schema.json](config.schema.json), as `init` does.

{tables}

## Limits

A value past the maximum in the tables above is refused at once. Sizes that are each allowed can
still take days together, and nothing estimates that time. [`doctor`](commands.md) checks the
memory.

| What | Limit |
|---|---|
| Windows of a pair in one backtest | {most_windows:,} at most |
| A pair's frame | 500 million values (candles times features) at most, which takes about 20 GB |
| A stored agent's networks | {most_bytes} at most |
| Usable candles in a window | at least 100 to train on, and 20 to validate on |

Until a newly listed pair has those candles it stays flat, unless
[its agent is shared](learning.md#one-agent-for-all-pairs).

## Stock keys without effect

Each draws one line in the log, if its value asks for something that does not happen.

| Key | Why |
|---|---|
{without_effect}

## Stock keys that are refused

Set to true, these would scramble time:

{refused}
"""


class Key(NamedTuple):
    """One setting, as the schema and the page list it."""

    block: str  # the path of its block if that is ours alone, else ""
    name: str  # its path from there
    field: FieldInfo

    @property
    def path(self) -> str:
        """Its dotted path from the `freqai` block."""
        return f"{self.block}.{self.name}" if self.block else self.name


def all_keys(block: type[Block] = Freqai, prefix: str = "") -> Iterator[Key]:
    """Yield every setting of a block and of the blocks in it, in their declared order."""
    for name, field in block.model_fields.items():
        inner = block_in(field)
        if inner:
            yield from all_keys(inner, f"{prefix}{name}.")
        elif issubclass(block, FreqaiBlock):
            yield Key("", prefix + name, field)
        else:
            yield Key(prefix.removesuffix("."), name, field)


def json_schema() -> str:
    """Return the text of `config.schema.json`."""
    root: dict[str, Any] = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A freqtrade config's freqai block, as freqai-ppo reads it",
        "type": "object",
    }

    def rule_at(path: str) -> dict[str, Any]:
        rule = root
        for name in f"freqai.{path}".split("."):
            rule = rule.setdefault("properties", {}).setdefault(name, {})
        return rule

    for key in all_keys():
        rule = TypeAdapter(key.field.rebuild_annotation()).json_schema()
        description = f"{key.field.description} Default: {_default(key.field)}."
        rule_at(key.path).update(rule, description=description)
        if key.block:
            rule_at(key.block).update(type="object", additionalProperties=False)
    for path, reason in NO_EFFECT.items():
        rule_at(path).update(description=f"No effect: {reason}.")
    for path in SCRAMBLING:
        rule_at(path).update(const=False, description="It would scramble time.")
    return json.dumps(root, indent=1) + "\n"


def settings_page() -> str:
    """Return the text of `settings.md`."""
    tables = [_table(block, keys) for block, keys in groupby(all_keys(), lambda key: key.block)]
    return _PAGE.format(
        tables="\n\n".join(tables),
        most_windows=MOST_WINDOWS,
        most_bytes=size(MOST_ENTRY_BYTES),
        without_effect="\n".join(f"| `{path}` | {why} |" for path, why in NO_EFFECT.items()),
        refused="\n".join(f"- `{path}`" for path in SCRAMBLING),
    )


def _table(block: str, keys: Iterator[Key]) -> str:
    """Return one block's heading and table."""
    title = f"`{block}`" if block else "FreqAI's keys that are honoured"
    lines = [f"## {title}", "", "| Key | Value | Default | Meaning |", "|---|---|---|---|"]
    for _, name, field in keys:
        cells = (f"`{name}`", wants(field.metadata), _default(field), str(field.description))
        lines.append(f"| {' | '.join(cells)} |".replace("<", "&lt;"))
    return "\n".join(lines)


def _default(field: FieldInfo) -> str:
    """Describe a key's default, and its defaults in other setups."""
    extra: Any = field.json_schema_extra
    defaults = [extra["unset"] if field.default is None else json.dumps(field.default)]
    for case, default in extra["cases"].items():
        defaults.append(f"{json.dumps(default)} with {case.replace('_', ' ')}")
    return "; ".join(defaults)


if __name__ == "__main__":
    write_atomically(Path(sys.argv[1]) / "config.schema.json", json_schema().encode())
    write_atomically(Path(sys.argv[1]) / "settings.md", settings_page().encode())
