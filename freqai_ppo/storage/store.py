"""Where agents and the records of their trainings lie."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Record
from freqai_ppo.errors import DAMAGE, logger
from freqai_ppo.files import file_name, stamp, write_atomically
from freqai_ppo.hashing import digest
from freqai_ppo.storage.agent_file import load_agent, with_agent
from freqai_ppo.storage.formats import read_record, readable, write_record

_MODEL = "best_model.zip"


class Store:
    """The agents and records of a backtest, or of a bot. Neither sees the other's."""

    def __init__(self, root: Path, *, bot: bool, records_root: Path | None = None) -> None:
        """Open the store in an identifier's two `Folders`, which by default are one."""
        self.root = root
        self.records_root = records_root or root
        self.bot = bot
        self._agents = self.records_root / "bot" if bot else root / "backtest"

    def agent_path(self, pair: str, end: datetime, fingerprint: str) -> Path:
        """Return where the agent of a pair's window lies. A shared one's pair is "whitelist"."""
        return self._agents / file_name(pair) / f"{stamp(end)}_{fingerprint}" / _MODEL

    def path_of(self, record: Record) -> Path:
        """Return where the agent with this record lies."""
        return self.agent_path(record.owner, record.window.end, record.fingerprint)

    def find(self, record: Record) -> Path:
        """Return the agent's file or, once that is deleted, the copy that its run has kept."""
        path = self.path_of(record)
        kept = self._kept_path(record)
        return kept if kept.exists() and not path.exists() else path

    def keep_last(self, records: Iterable[Record]) -> None:
        """Copy a run's last agents to its records, for a bot to go on with, and for `export`."""
        ordered = sorted(records, key=lambda record: record.window.end)
        for record in {record.owner: record for record in ordered}.values():
            path = self.path_of(record)
            kept = self._kept_path(record)
            if not path.exists():  # a frozen agent is not stored
                continue
            content = path.read_bytes()
            if not kept.exists() or kept.read_bytes() != content:
                write_atomically(kept, content)

    def agent(self, path: Path) -> Agent | None:
        """Load an agent, or return None if its file is missing or damaged.

        It gets its window's record, which is fuller than the one in its file.
        """
        try:
            agent = load_agent(path)
        except FileNotFoundError:
            return None
        except (OSError, *DAMAGE) as error:
            reason = error.__cause__ or error
            logger.warning("%s is damaged (%s), and will not be used.", path, reason)
            return None
        record = self.record(agent.record.pair, agent.record.window.end)
        if record and record.fingerprint == agent.record.fingerprint:
            return replace(agent, record=record)
        return agent

    def save(self, agent: Agent, sb3_zip: bytes) -> None:
        """Store an agent, together with the zip file that SB3 saved of its policy."""
        write_atomically(self.path_of(agent.record), with_agent(sb3_zip, agent))

    def copy(self, record: Record, source: "Store") -> None:
        """Copy the agent with this record from another store."""
        write_atomically(self.path_of(record), source.find(record).read_bytes())

    def newest_agent(self, pair: str) -> Agent | None:
        """Return a pair's latest agent that is not damaged."""
        return next(filter(None, map(self.agent, reversed(self._models(pair)))), None)

    def agents(self) -> list[Agent]:
        """Return every stored agent that is not damaged."""
        return list(filter(None, map(self.agent, sorted(self._agents.glob(f"*/*/{_MODEL}")))))

    def purge(self, pair: str, keep: int) -> None:
        """Delete all but a pair's last `keep` agents. With 0, delete none."""
        if keep:
            for path in self._models(pair)[:-keep]:
                shutil.rmtree(path.parent, ignore_errors=True)

    def sweep(self) -> None:
        """Remove what a kill left half written of this mode's agents and track record."""
        if self.bot:
            for path in self.records_root.glob("traded/bot*/**/.*.partial"):
                path.unlink(missing_ok=True)
        for path in self._agents.glob("*/*/.*.partial"):
            path.unlink(missing_ok=True)
            with suppress(OSError):  # it may hold an agent after all
                path.parent.rmdir()

    def record(self, pair: str, end: datetime) -> Record | None:
        """Return the record of the latest training of a pair's window, if there is one."""
        return self._read_record(self.record_path(pair, end))

    def records(self, pair: str | None = None) -> list[Record]:
        """Return the current record of each window, of one pair or of all, oldest first."""
        paths = self.root.glob(f"reports/{file_name(pair) if pair else '*'}/*.json")
        records = filter(None, map(self._read_record, paths))
        return sorted(records, key=lambda record: (record.window.end, record.pair))

    def save_record(self, record: Record) -> None:
        """Write a window's record. Another training's record of that window is kept aside."""
        path = self.record_path(record.pair, record.window.end)
        old = self._read_record(path)
        if path.exists() and not (old and old.fingerprint == record.fingerprint):
            content = path.read_bytes()
            name = f"{path.stem}_{old.fingerprint if old else digest(content.hex())}.json"
            write_atomically(path.parent / "superseded" / name, content)
        write_atomically(path, write_record(record).encode())

    def record_path(self, pair: str, end: datetime) -> Path:
        """Return where the record of a pair's window lies."""
        # A bot's window can end on the same candle as a backtest's.
        name = f"{stamp(end)}{'_bot' if self.bot else ''}.json"
        return self.root / "reports" / file_name(pair) / name

    def _kept_path(self, record: Record) -> Path:
        """Return where `keep_last` puts its copy of an agent."""
        inside = self.path_of(record).relative_to(self._agents)
        return self.records_root / self._agents.name / inside

    def _models(self, pair: str) -> list[Path]:
        """Return the files of a pair's agents, oldest first."""

        def age(path: Path) -> tuple[str, float]:
            window_end = path.parent.name.split("_")[0]
            return window_end, path.stat().st_mtime  # after an edit, two can share a window

        return sorted(self._agents.glob(f"{file_name(pair)}/*/{_MODEL}"), key=age)

    def _read_record(self, path: Path) -> Record | None:
        """Read a record, unless it is damaged or of the other mode."""
        is_a_bots = path.stem.endswith("_bot")
        return readable(path, read_record) if is_a_bots == self.bot else None


class ReadOnlyStore(Store):
    """A store that reuses the agents that it has, and keeps no new one."""

    def save(self, agent: Agent, sb3_zip: bytes) -> None:
        """Store nothing: what had to be trained is used once."""
