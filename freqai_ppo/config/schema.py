"""The JSON schema for editors and the settings page. `make docs` writes both."""

import json
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from freqai_ppo.config import limits
from freqai_ppo.config.fields import Block, block_in, wants
from freqai_ppo.config.keys import NO_EFFECT, SCRAMBLING, Freqai, FreqaiBlock
from freqai_ppo.files import write_atomically
from freqai_ppo.text import duration, size

_INTRODUCTION = """# Settings

<!-- Generated from freqai_ppo/config/keys.py by `make docs`. -->

All keys are inside the config's `freqai` block, and none of ours is required. A wrong value stops
the run before any training, with every mistake listed. So does a key in `rl_config` or
`model_training_parameters` that is a letter or two away from one of ours. Other unknown keys,
such as another model's or your own, are ignored and listed in one line. `null` leaves a key at its
default, where freqtrade's schema allows it. For completion in an editor, point the config's
`$schema` at [config.schema.json](config.schema.json), as `init` does."""
_TOGETHER = f"""
Together, the sizes may ask for {duration(limits.MOST_SECONDS)} of one core for a window, \
{size(limits.MOST_WORKER_BYTES)} in a worker, and
{size(limits.MOST_AGENT_BYTES)} for a stored agent. A backtest may have \
{limits.MOST_WINDOWS:,} windows of a pair. A pair's frame may hold
500 million values (candles times features), which takes about 20 GB. A window needs 100 usable
training candles and 20 to validate on. Until a newly listed pair has them it stays flat, unless
[its agent is shared](whitelist.md)."""


def keys(block: type[Block] = Freqai, prefix: str = "") -> Iterator[tuple[str, str, FieldInfo]]:
    """For each key: the path of its block if that is ours alone, its name there, and its field."""
    for name, field in block.model_fields.items():
        if inner := block_in(field):
            yield from keys(inner, f"{prefix}{name}.")
        elif issubclass(block, FreqaiBlock):
            yield "", prefix + name, field
        else:
            yield prefix[:-1], name, field


def json_schema() -> str:
    root: dict[str, Any] = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A freqtrade config's freqai block, as freqai-ppo reads it",
        "type": "object",
    }

    def at(*path: str) -> dict[str, Any]:
        node = root
        for name in ".".join(["freqai", *filter(None, path)]).split("."):
            node = node.setdefault("properties", {}).setdefault(name, {})
        return node

    for block, name, field in keys():
        rule = TypeAdapter(field.rebuild_annotation()).json_schema()
        at(block, name).update(rule, description=f"{field.description} Default: {_default(field)}.")
        if block:
            at(block).update(type="object", additionalProperties=False)
    for path, limit in limits.LIMITS.items():
        rule = at(path)["items"] if limit.entries else at(path)
        rule["maximum"] = limit.most
    for path, reason in NO_EFFECT.items():
        at(path).update(description=f"No effect: {reason}.")
    for path in SCRAMBLING:
        at(path).update(const=False, description="It would scramble time.")
    return json.dumps(root, indent=1) + "\n"


def settings_page() -> str:
    lines, last = [_INTRODUCTION], None
    for block, name, field in keys():
        if block != last:
            title, last = f"`{block}`" if block else "FreqAI's keys that are honoured", block
            lines += [f"\n## {title}\n", "| Key | Value | Default | Meaning |", "|---|---|---|---|"]
        cells = (f"`{name}`", wants(field.metadata), _default(field), str(field.description))
        lines.append(f"| {' | '.join(cells)} |".replace("<", "&lt;"))
    lines += ["", "## Limits", "", "A larger size is refused at once, with what it would cost.", ""]
    lines += ["| Key | At most |", "|---|---|", *_limit_rows(), _TOGETHER]
    lines += ["", "## Stock keys without effect", "", "Each draws one line in the log.", ""]
    lines += ["| Key | Why |", "|---|---|"]
    lines += [f"| `{path}` | {reason} |" for path, reason in NO_EFFECT.items()]
    lines += ["", "## Stock keys that are refused", "", "Set to true, these would scramble time:"]
    return "\n".join([*lines, "", *(f"- `{path}`" for path in SCRAMBLING), ""])


def _limit_rows() -> Iterator[str]:
    for limit, paths in groupby(limits.LIMITS, limits.LIMITS.get):
        assert limit
        most = f"{limit.entries:,} entries of " if limit.entries else ""
        yield f"| {', '.join(f'`{path}`' for path in paths)} | {most}{limit.most:,} |"


def _default(field: FieldInfo) -> str:
    extra: Any = field.json_schema_extra
    cases = (f"{json.dumps(v)} with {case.replace('_', ' ')}" for case, v in extra["cases"].items())
    usual = extra["unset"] if field.default is None else json.dumps(field.default)
    return "; ".join([usual, *cases])


if __name__ == "__main__":
    write_atomically(Path(sys.argv[1]) / "config.schema.json", json_schema().encode())
    write_atomically(Path(sys.argv[1]) / "settings.md", settings_page().encode())
