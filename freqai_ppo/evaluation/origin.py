"""What made a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Origin:
    """The strategy, model and settings that made a run. An old stored run has only its number."""

    number: int = 0  # among its identifier's backtests
    strategy: str = ""
    model: str = ""
    source: str = ""  # a digest of the strategy's file
    note: str = ""  # freqtrade's --notes
    made: int = 0  # Unix time
    settings: Mapping[str, Any] = field(default_factory=dict)  # as written, by dotted key


def flattened(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested settings with its dotted key, such as "rl_config.agents"."""
    for key, value in block.items():
        # An empty `sizing` turns sizing on, so it is a value.
        if isinstance(value, Mapping) and (value or key != "sizing"):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
