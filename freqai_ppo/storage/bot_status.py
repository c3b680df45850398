"""A bot's latest decisions, and every order of its that was filled."""

from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from freqai_ppo.agent.reasons import Reason
from freqai_ppo.agent.record import DRY_RUN, LIVE
from freqai_ppo.errors import DAMAGE
from freqai_ppo.evaluation.activity import Decision, Fill, Status
from freqai_ppo.files import write_atomically
from freqai_ppo.storage import formats

T = TypeVar("T")
STATUS, FILLS = "status.json", "fills.jsonl"


def save_status(root: Path, status: Status) -> None:
    write_atomically(root / STATUS, formats.write_json("status", formats.stored(status)).encode())


def load_status(root: Path) -> Status | None:
    def read(content: bytes) -> Status:
        data = formats.read_json("status", content)
        decisions = [_with_reasons(Decision, each) for each in data["decisions"]]
        return formats.made(Status, data | {"decisions": decisions})

    return formats.readable(root / STATUS, read)


def add_fill(root: Path, fill: Fill) -> None:
    with (root / FILLS).open("a", encoding="utf-8") as file:
        # Never joined to a line that was cut
        file.write(f"\n{formats.write_json('fill', formats.stored(fill))}")


def load_fills(root: Path, mode: str | None = None) -> list[Fill]:
    """Return the fills of one mode, or all, oldest first."""
    fills: dict[tuple[str, str], Fill] = {}
    for line in formats.readable(root / FILLS, bytes.splitlines) or []:
        with suppress(*DAMAGE):  # a kill can cut a line
            fill = _with_reasons(Fill, formats.read_json("fill", line))
            # freqtrade can report an order again after a restart.
            fills.setdefault((fill.pair, fill.order), fill)
    return [fill for fill in fills.values() if mode in (None, _mode_of(fill))]


def _mode_of(fill: Fill) -> str:
    """Return its mode. Where none was stored, freqtrade's name for the order shows it."""
    return fill.mode or (DRY_RUN if fill.order.startswith("dry_run") else LIVE)


def _with_reasons(kind: type[T], data: dict[str, Any]) -> T:
    return formats.made(kind, data | {"reasons": [Reason(*each[:4]) for each in data["reasons"]]})
