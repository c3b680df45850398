"""The kinds of values that settings take, and errors that name the key, the value and the fix."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    Strict,
    TypeAdapter,
    ValidationError,
)
from pydantic.fields import FieldInfo

from freqai_ppo.errors import UserError


@dataclass(frozen=True)
class Wants:
    """The words for a kind of value, which complete the sentence "It must be ..."."""

    text: str


def wants(metadata: Iterable[Any]) -> str:
    """Return the words for the kind of value that has these annotations."""
    texts = [entry.text for entry in metadata if isinstance(entry, Wants)]
    return texts[-1] if texts else "a block in braces"


def whole(least: int, most: int | None = None) -> Any:
    """Return the type of a whole number within these bounds."""
    if most is None:
        text = f"a whole number, {least} or more"
    else:
        text = f"a whole number from {least} to {_digits(most)}"
    return Annotated[int, Strict(), Field(ge=least, le=most), Wants(text)]


def number(text: str, **bounds: Any) -> Any:
    """Return the type of a finite number within pydantic's `bounds`, which `text` describes."""
    return Annotated[float, Strict(), Field(allow_inf_nan=False, **bounds), Wants(text)]


def between(least: float, most: float) -> Any:
    """Return the type of a number from `least` to `most`, both included."""
    return number(f"a number from {least} to {_digits(most)}", ge=least, le=most)


def positive_up_to(most: float) -> Any:
    """Return the type of a number above 0 and no larger than `most`."""
    return number(f"a number above 0, up to {_digits(most)}", gt=0, le=most)


def one_of(*choices: str) -> Any:
    """Return the type that takes only these words."""
    return Annotated[Literal[choices], Wants(" or ".join(map(json.dumps, choices)))]


def list_of(item: Any, *, may_be_empty: bool = False, most: int | None = None) -> Any:
    """Return the type of a list of `item`, which is read as a tuple."""
    least = 0 if may_be_empty else 1
    if most:
        entries = f"{least} to {_digits(most)} entries"
    else:
        entries = "entries" if may_be_empty else "one or more entries"
    text = f"a list of {entries}, each {wants(get_args(item))}"
    return Annotated[tuple[item, ...], Field(min_length=least, max_length=most), Wants(text)]


def optional(kind: Any) -> Any:
    """Return the type that takes `kind` or null."""
    return Annotated[kind | None, Wants(f"{wants(get_args(kind))}, or null")]


Flag = Annotated[bool, Strict(), Wants("true or false")]
Text = Annotated[str, Strict(), Field(min_length=1), Wants("text")]
Day = Annotated[
    Text,
    Field(pattern=r"^\d{4}-\d\d-\d\d$"),
    AfterValidator(lambda text: date.fromisoformat(text).isoformat()),
    Wants('a date such as "2024-06-30"'),
]
Positive: Any = number("a number above 0", gt=0)
NotNegative: Any = number("a number, 0 or more", ge=0)
Names: Any = list_of(Text, may_be_empty=True)


def setting(default: Any, meaning: str, unset: str = "none", **cases: Any) -> Any:
    """Declare a key, with its default and its line on the settings page.

    `unset` says what a default of None comes to. Each of the `cases` names a setup that has
    another default, as in `sizing=16`.
    """
    return Field(default, description=meaning, json_schema_extra={"unset": unset, "cases": cases})


class Block(BaseModel):
    """A block of the config that is ours alone, so that a near miss of a key is a mistake."""

    model_config = ConfigDict(extra="ignore", frozen=True, protected_namespaces=())

    def given(self) -> dict[str, Any]:
        """Return the keys that the user set, with their values."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def value(self, name: str, **setup: object) -> Any:
        """Return a key's value as the user set it, or else its default for this setup.

        `setup` says which of the cases that `setting` declared are true.
        """
        if name not in self.model_fields_set:
            extra: Any = type(self).model_fields[name].json_schema_extra
            for case, default in extra["cases"].items():
                if setup.get(case):
                    return default
        return getattr(self, name)


def block_in(field: FieldInfo) -> type[Block] | None:
    """Return the class of the block that a key holds, or None if it holds a plain value."""
    kind = field.annotation
    return kind if isinstance(kind, type) and issubclass(kind, Block) else None


def mistakes(error: ValidationError, model: type[Block], written: Any) -> Iterator[str]:
    """Yield a sentence for each error that `model` raised on what the user has written."""
    for detail in error.errors():
        block = model
        keys = []
        # The location can go on past the key, into a list or a union. The key is what is named.
        for key in map(str, detail["loc"]):
            keys.append(key)
            path = ".".join(keys)
            value = lookup(written, path)
            field = block.model_fields[key]
            inner = block_in(field)
            if not inner or not isinstance(value, dict):
                yield _wrong(path, value, wants(field.metadata))
                break
            block = inner


def check(name: str, value: Any, kind: Any) -> Any:
    """Return an argument of a function or a command as `kind`, or refuse it as a setting would."""
    if isinstance(value, np.generic):
        value = value.item()
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise UserError(_wrong(name, value, wants(get_args(kind)))) from None


def closest(word: str, known: Iterable[str], likeness: float = 0.7) -> str | None:
    """Return the known word that is most like this one, if difflib rates it `likeness` or more."""
    matches = difflib.get_close_matches(word.lower(), known, n=1, cutoff=likeness)
    return matches[0] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "Did you mean ...?" with the closest known word, or "" if none is close."""
    meant = closest(word, known)
    return f"Did you mean {meant}?" if meant else ""


def lookup(block: Any, path: str) -> Any:
    """Return the value at a dotted path in nested mappings, or None if there is none."""
    for key in path.split("."):
        block = block.get(key) if isinstance(block, Mapping) else None
    return block


def merged(base: dict[str, Any], *changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with each change laid over it, block by block. No argument is modified."""
    result = dict(base)
    for change in changes:
        for key, value in change.items():
            both_are_blocks = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both_are_blocks else value
    return result


def _digits(bound: float) -> str:
    """Write a bound, with commas from five digits on."""
    return f"{bound:,}" if bound >= 10_000 else str(bound)


def _wrong(path: str, value: Any, wanted: str) -> str:
    """Return the sentence that refuses a value."""
    return f"{path} is {json.dumps(value, default=str, ensure_ascii=False)}. It must be {wanted}."
