"""Where traded windows lie under `models/<identifier>`, and which of them made each backtest."""

import json
import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from freqai_ppo.agent.record import check_version
from freqai_ppo.errors import DAMAGE, UserError
from freqai_ppo.evaluation.track_record import OutOfSample, TrackRecord
from freqai_ppo.files import write_atomically
from freqai_ppo.storage.store import file_name, stamp

logger = logging.getLogger("freqai_ppo")

VERSION = 1


class TrackStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def traded_path(self, pair: str, start: datetime, key: str, *, bot: bool) -> Path:
        folder = self.root / "traded" / ("bot" if bot else "backtest") / file_name(pair)
        return folder / f"{stamp(start)}_{key}.npz"

    def traded(self, path: Path) -> OutOfSample | None:
        try:
            return OutOfSample.from_bytes(path.read_bytes())
        except (OSError, *DAMAGE):
            return None

    def save_backtest(
        self, windows: dict[Path, OutOfSample], trade_when: str, checks: Sequence[str], tuning: int
    ) -> TrackRecord:
        """Add a run, unless it repeats the last."""
        run: dict[str, Any] = {
            "version": VERSION,
            "trade_when": trade_when,
            "checks": list(checks),
            "first": min(int(window.times[0]) for window in windows.values()),
            "last": max(int(window.times[-1]) for window in windows.values()),
            "agents": sorted({window.record.fingerprint for window in windows.values()}),
            "windows": [path.relative_to(self.root).as_posix() for path in windows],
        }
        paths = self._runs()
        earlier = [self._read(path) for path in paths]
        others = {(r["trade_when"], *r["agents"]) for r in earlier if r and _is_rival(r, run)}
        run["trials"] = len(others) + tuning
        if not earlier or earlier[-1] != run:
            number = int(paths[-1].stem) + 1 if paths else 1
            write_atomically(self.root / "runs" / f"{number:04}.json", json.dumps(run).encode())
        return TrackRecord(
            self.root.name, list(windows.values()), trade_when, checks, run["trials"]
        )

    def backtest(self, back: int = 0) -> TrackRecord:
        """The last backtest, or one this many before it."""
        paths, name = self._runs(), self.root.name + (f"~{back}" if back else "")
        if back >= len(paths):
            raise UserError(
                f"{name} does not exist: {self.root} holds {len(paths)} finished backtests. Run "
                "`freqtrade backtesting`, or pass --bot for a bot's trading."
            )
        if not (run := self._read(paths[-1 - back])):
            raise UserError(f"{paths[-1 - back]} is damaged. Run the backtest again.")
        windows = self._windows([self.root / path for path in run["windows"]])
        return TrackRecord(name, windows, run["trade_when"], run["checks"], run["trials"])

    def bot(self) -> TrackRecord:
        paths = sorted(self.root.glob("traded/bot/*/*.npz"))
        if not paths:
            raise UserError(
                f"{self.root} holds no window that a bot has traded. One is stored at each retrain."
            )
        return TrackRecord(f"{self.root.name} (bot)", self._windows(paths), "always")

    def bot_until(self, pair: str) -> datetime | None:
        """When the last window that a bot has stored for this pair ended."""
        paths = sorted(self.root.glob(f"traded/bot/{file_name(pair)}/*.npz"), reverse=True)
        last = next(filter(None, map(self.traded, paths)), None)
        return last.until if last else None

    def _windows(self, paths: Sequence[Path]) -> list[OutOfSample]:
        found = {path: self.traded(path) for path in paths}
        for path in (path for path, window in found.items() if not window):
            logger.warning("%s is missing or damaged, and is left out.", path)
        if not any(found.values()):
            raise UserError(f"No traded window under {self.root} can be read.")
        return [window for window in found.values() if window]

    def _runs(self) -> list[Path]:
        paths = (path for path in self.root.glob("runs/*.json") if path.stem.isdecimal())
        return sorted(paths, key=lambda path: int(path.stem))

    def _read(self, path: Path) -> dict[str, Any] | None:
        try:
            run = json.loads(path.read_bytes())
            check_version("run", run["version"], VERSION)
        except DAMAGE:
            return None
        return run


def _is_rival(other: dict[str, Any], run: dict[str, Any]) -> bool:
    """Another try on the same dates. A shorter or longer range of the same agents is none."""
    theirs, ours = set(other["agents"]), set(run["agents"])
    same = other["trade_when"] == run["trade_when"] and (theirs <= ours or ours <= theirs)
    return not same and other["first"] < run["last"] and run["first"] < other["last"]
