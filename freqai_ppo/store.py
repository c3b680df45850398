"""Where agents and records lie under `models/<identifier>`."""

import logging
import re
from datetime import UTC, datetime
from pathlib import Path

from freqai_ppo.files import write_atomically
from freqai_ppo.report.record import Record
from freqai_ppo.training.agent import Agent
from freqai_ppo.training.agent_file import DAMAGE, load_agent
from freqai_ppo.training.fingerprint import digest

logger = logging.getLogger("freqai_ppo")


class Store:
    """One mode's files. A backtest and a bot never see each other's agents."""

    def __init__(self, root: Path, *, bot: bool) -> None:
        self.root = root
        self._bot = bot
        self._agents = root / ("bot" if bot else "backtest")

    def agent_path(self, pair: str, end: datetime, fingerprint: str) -> Path:
        return self._agents / file_name(pair) / f"{stamp(end)}_{fingerprint}" / "best_model.zip"

    def path_of(self, record: Record) -> Path:
        return self.agent_path(record.pair, record.window.end, record.fingerprint)

    def agent(self, path: Path) -> Agent | None:
        try:
            return load_agent(path)
        except FileNotFoundError:
            return None
        except DAMAGE as error:
            logger.warning("%s is damaged (%s), and will not be used.", path, error)
            return None

    def record(self, pair: str, end: datetime) -> Record | None:
        return self._read_record(self._record_path(pair, end))

    def records(self, pair: str | None = None) -> list[Record]:
        """The current record of each window, oldest first."""
        paths = self.root.glob(f"reports/{file_name(pair) if pair else '*'}/*.json")
        records = filter(None, map(self._read_record, paths))
        return sorted(records, key=lambda record: (record.window.end, record.pair))

    def save_record(self, record: Record) -> None:
        """Write a window's record. Another training's record of that window is kept aside."""
        path = self._record_path(record.pair, record.window.end)
        old = self._read_record(path)
        if path.exists() and not (old and old.fingerprint == record.fingerprint):
            content = path.read_bytes()
            name = f"{path.stem}_{old.fingerprint if old else digest(content.hex())}.json"
            write_atomically(path.parent / "superseded" / name, content)
        write_atomically(path, record.to_json().encode())

    def _record_path(self, pair: str, end: datetime) -> Path:
        # A bot's window can end on the same candle as a backtest's.
        name = f"{stamp(end)}{'_bot' if self._bot else ''}.json"
        return self.root / "reports" / file_name(pair) / name

    def _read_record(self, path: Path) -> Record | None:
        if path.stem.endswith("_bot") != self._bot:
            return None
        try:
            return Record.from_json(path.read_bytes())
        except (OSError, AttributeError, *DAMAGE):
            return None


def file_name(pair: str) -> str:
    """As freqtrade names a pair's files, and never a path of its own."""
    return re.sub(r"[^\w-]", "_", pair)


def stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"
