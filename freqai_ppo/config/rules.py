"""Checking a block of the config against rules, with errors that name the key and the fix."""

import difflib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from freqai_ppo.errors import UserError


@dataclass(frozen=True)
class Rule:
    wants: str  # completes "It must be ..."
    accepts: Callable[[Any], bool]
    schema: dict[str, Any] = field(default_factory=dict)  # the same, as JSON Schema


def whole(least: int, most: int | None = None) -> Rule:
    return Rule(
        f"a whole number from {least} to {most}" if most else f"a whole number, {least} or more",
        lambda v: type(v) is int and least <= v <= (most or math.inf),
        {"type": "integer", "minimum": least} | ({"maximum": most} if most else {}),
    )


def number(wants: str, within: Callable[[float], bool], **limits: float) -> Rule:
    return Rule(
        wants,
        lambda v: type(v) in (int, float) and math.isfinite(v) and within(v),
        {"type": "number", **limits},
    )


def between(least: float, most: float) -> Rule:
    wants = f"a number from {least} to {most}"
    return number(wants, lambda v: least <= v <= most, minimum=least, maximum=most)


def one_of(*choices: object) -> Rule:
    return Rule(
        " or ".join(map(json.dumps, choices)),
        lambda v: any(type(v) is type(choice) and v == choice for choice in choices),
        {"enum": list(choices)},
    )


def list_of(item: Rule, *, empty: bool = False) -> Rule:
    return Rule(
        f"a list of {'' if empty else 'one or more '}entries, each {item.wants}",
        lambda v: isinstance(v, list) and (empty or bool(v)) and all(map(item.accepts, v)),
        {"type": "array", "items": item.schema, "minItems": int(not empty)},
    )


def named(item: Rule) -> Rule:
    return Rule(
        f"a block of names, each with {item.wants}",
        lambda v: isinstance(v, dict) and all(map(item.accepts, v.values())),
        {"type": "object", "additionalProperties": item.schema},
    )


def optional(rule: Rule) -> Rule:
    return Rule(
        f"{rule.wants}, or null",
        lambda v: v is None or rule.accepts(v),
        {"anyOf": [rule.schema, {"type": "null"}]},
    )


def _is_date(value: Any) -> bool:
    try:
        return date.fromisoformat(value).isoformat() == value
    except (TypeError, ValueError):
        return False


ANYTHING = Rule("anything", lambda _: True)
BLOCK = Rule("a block in braces", lambda v: isinstance(v, dict), {"type": "object"})
FLAG = one_of(True, False)
TEXT = Rule("text", lambda v: isinstance(v, str) and bool(v), {"type": "string", "minLength": 1})
DATE = Rule('a date such as "2024-06-30"', _is_date, {"type": "string", "format": "date"})
POSITIVE = number("a number above 0", lambda v: v > 0, exclusiveMinimum=0)
NOT_NEGATIVE = number("a number, 0 or more", lambda v: v >= 0, minimum=0)
SHARE = between(0, 1)


def check(path: str, value: Any, rule: Rule) -> Any:
    if not rule.accepts(value):
        shown = json.dumps(value, default=str, ensure_ascii=False)
        raise UserError(f"{path} is {shown}. It must be {rule.wants}.")
    return value


def check_block(path: str, block: Any, rules: Mapping[str, Rule]) -> dict[str, Any]:
    for key, value in check(path, block, BLOCK).items():
        if key not in rules:
            fix = suggestion(key, rules) or f"Remove it, or use one of: {', '.join(rules)}."
            raise UserError(f"{path}.{key} is not a setting. {fix}")
        check(f"{path}.{key}", value, rules[key])
    return dict(block)


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7)
    return f"Did you mean {close[0]}?" if close else ""
