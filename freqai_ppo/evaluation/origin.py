"""What made a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Origin:
    """A run that an earlier release stored has only its number."""

    number: int = 0  # among its identifier's backtests
    strategy: str = ""
    model: str = ""
    source: str = ""  # a digest of the strategy's file
    note: str = ""  # freqtrade's --notes
    made: int = 0  # Unix time
    settings: Mapping[str, Any] = field(default_factory=dict)  # as written, by dotted key


def flattened(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in block.items():
        if isinstance(value, Mapping) and (value or key != "sizing"):  # an empty one turns it on
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
