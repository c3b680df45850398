"""Checking a block of the config against rules, with errors that name the key and the fix."""

import difflib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from freqai_ppo.errors import UserError


@dataclass(frozen=True)
class Rule:
    wants: str  # completes "It must be ..."
    accepts: Callable[[Any], bool]


def whole(least: int) -> Rule:
    return Rule(f"a whole number, {least} or more", lambda v: type(v) is int and v >= least)


def number(wants: str, within: Callable[[float], bool]) -> Rule:
    return Rule(wants, lambda v: type(v) in (int, float) and math.isfinite(v) and within(v))


def one_of(*choices: object) -> Rule:
    return Rule(
        " or ".join(map(json.dumps, choices)),
        lambda v: any(type(v) is type(choice) and v == choice for choice in choices),
    )


def list_of(item: Rule, *, empty: bool = False) -> Rule:
    return Rule(
        f"a list of {'' if empty else 'one or more '}entries, each {item.wants}",
        lambda v: isinstance(v, list) and (empty or bool(v)) and all(map(item.accepts, v)),
    )


def optional(rule: Rule) -> Rule:
    return Rule(f"{rule.wants}, or null", lambda v: v is None or rule.accepts(v))


ANYTHING = Rule("anything", lambda _: True)
BLOCK = Rule("a block in braces", lambda v: isinstance(v, dict))
FLAG = one_of(True, False)
TEXT = Rule("text", lambda v: isinstance(v, str) and bool(v))
POSITIVE = number("a number above 0", lambda v: v > 0)
NOT_NEGATIVE = number("a number, 0 or more", lambda v: v >= 0)
SHARE = number("a number from 0 to 1", lambda v: 0 <= v <= 1)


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
