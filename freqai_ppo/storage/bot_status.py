"""A bot's latest decisions, and every order of its that was filled."""

from contextlib import suppress
from pathlib import Path

from freqai_ppo.agent.record import DRY_RUN, LIVE
from freqai_ppo.errors import DAMAGE
from freqai_ppo.evaluation.bot_activity import Fill, Status
from freqai_ppo.files import write_atomically
from freqai_ppo.storage import formats

STATUS = "status.json"
FILLS = "fills.jsonl"


def save_status(root: Path, status: Status) -> None:
    """Replace the status in a bot's records folder."""
    write_atomically(root / STATUS, formats.write_json("status", formats.stored(status)).encode())


def load_status(root: Path) -> Status | None:
    """Return the status in a bot's records folder, or None if it is missing or damaged."""

    def read(content: bytes) -> Status:
        return formats.made(Status, formats.read_json("status", content))

    return formats.readable(root / STATUS, read)


def add_fill(root: Path, fill: Fill) -> None:
    """Append a filled order to the journal in a bot's records folder."""
    with (root / FILLS).open("a", encoding="utf-8") as file:
        # The line break comes first, so that it is never joined to a line that a kill has cut.
        file.write(f"\n{formats.write_json('fill', formats.stored(fill))}")


def load_fills(root: Path, mode: str | None = None) -> list[Fill]:
    """Return the fills of one mode, or all, oldest first."""
    fills: dict[tuple[str, str], Fill] = {}
    for line in formats.readable(root / FILLS, bytes.splitlines) or []:
        with suppress(*DAMAGE):  # a kill can cut a line
            fill = formats.made(Fill, formats.read_json("fill", line))
            # freqtrade can report an order again after a restart.
            fills.setdefault((fill.pair, fill.order), fill)
    return [fill for fill in fills.values() if mode in (None, _mode_of(fill))]


def _mode_of(fill: Fill) -> str:
    """Return a fill's mode. Where none was stored, freqtrade's name for the order shows it."""
    return fill.mode or (DRY_RUN if fill.order.startswith("dry_run") else LIVE)
