"""The kinds of values that settings take, and errors that name the key, the value and the fix."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, get_args

import numpy as np
import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, Strict, ValidationError
from pydantic.fields import FieldInfo

from freqai_ppo.errors import UserError


@dataclass(frozen=True)
class Wants:
    text: str  # completes "It must be ..."


def wants(metadata: Iterable[Any]) -> str:
    texts = [entry.text for entry in metadata if isinstance(entry, Wants)]
    return texts[-1] if texts else "a block in braces"


def whole(least: int, most: int | None = None) -> Any:
    text = f"a whole number from {least} to {most}" if most else f"a whole number, {least} or more"
    return Annotated[int, Strict(), Field(ge=least, le=most), Wants(text)]


def number(text: str, **limits: Any) -> Any:
    # A fingerprint tells 1 from 1.0, so the value stays as it was written.
    as_written = pydantic.WrapValidator(lambda value, validate: (validate(value), value)[1])
    return Annotated[float, Strict(), Field(allow_inf_nan=False, **limits), as_written, Wants(text)]


def between(least: float, most: float) -> Any:
    return number(f"a number from {least} to {most}", ge=least, le=most)


def one_of(*choices: str) -> Any:
    return Annotated[Literal[choices], Wants(" or ".join(map(json.dumps, choices)))]


def list_of(item: Any, least: int = 1) -> Any:
    text = f"a list of {'one or more ' * least}entries, each {wants(get_args(item))}"
    return Annotated[tuple[item, ...], Field(min_length=least), Wants(text)]


def optional(kind: Any) -> Any:
    return Annotated[kind | None, Wants(f"{wants(get_args(kind))}, or null")]


Flag = Annotated[bool, Strict(), Wants("true or false")]
Text = Annotated[str, Strict(), Field(min_length=1), Wants("text")]
Day = Annotated[
    Text,
    Field(pattern=r"^\d{4}-\d\d-\d\d$"),
    AfterValidator(lambda text: date.fromisoformat(text).isoformat()),
    Wants('a date such as "2024-06-30"'),
]
Count: Any = whole(1)
Positive: Any = number("a number above 0", gt=0)
NotNegative: Any = number("a number, 0 or more", ge=0)
Names: Any = list_of(Text, least=0)


def setting(default: Any, meaning: str, unset: str = "none", **cases: Any) -> Any:
    """`unset` says what a default of None comes to. `cases` hold the defaults of other setups."""
    return Field(default, description=meaning, json_schema_extra={"unset": unset, "cases": cases})


class Block(BaseModel):
    """A block of the config that is ours alone, so that a near miss of a key is a mistake."""

    model_config = ConfigDict(extra="ignore", frozen=True, protected_namespaces=())

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}

    def value(self, name: str, **setup: object) -> Any:
        """As the user gave it, or the default for this setup."""
        extra: Any = type(self).model_fields[name].json_schema_extra
        found = [default for case, default in extra["cases"].items() if setup.get(case)]
        return found[0] if found and name not in self.model_fields_set else getattr(self, name)


def block_in(field: FieldInfo) -> type[Block] | None:
    kind = field.annotation
    return kind if isinstance(kind, type) and issubclass(kind, Block) else None


def mistakes(error: ValidationError, model: type[Block], written: Any) -> Iterator[str]:
    """A sentence for each of the errors that this model found in what was written."""
    for found in error.errors():
        block, path = model, ""
        for key in map(str, found["loc"]):
            path, known = f"{path}.{key}".lstrip("."), block.model_fields
            if not (inner := block_in(known[key])) or not isinstance(lookup(written, path), dict):
                yield _wrong(path, lookup(written, path), wants(known[key].metadata))
                break
            block = inner


def check(name: str, value: Any, kind: Any) -> Any:
    """For an argument of a function or a command."""
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return pydantic.TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise UserError(_wrong(name, value, wants(get_args(kind)))) from None


def closest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7)), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    return f"Did you mean {close}?" if (close := closest(word, known)) else ""


def lookup(block: Any, path: str) -> Any:
    for key in path.split("."):
        block = block.get(key) if isinstance(block, Mapping) else None
    return block


def merged(base: dict[str, Any], *changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in (item for change in changes for item in change.items()):
        nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if nested else value
    return result


def _wrong(path: str, value: Any, wanted: str) -> str:
    return f"{path} is {json.dumps(value, default=str, ensure_ascii=False)}. It must be {wanted}."
