"""Where traded windows lie under `models/<identifier>`, and which of them made each backtest."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.track_record import OpenStretch, OutOfSample, TrackRecord
from freqai_ppo.files import file_name, stamp, write_atomically
from freqai_ppo.storage import formats


class TrackStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def traded_path(self, pair: str, start: datetime, key: str, *, bot: bool) -> Path:
        folder = self.root / "traded" / ("bot" if bot else "backtest") / file_name(pair)
        return folder / f"{stamp(start)}_{key}.npz"

    def traded(self, path: Path) -> OutOfSample | None:
        return formats.readable(path, formats.read_traded)

    def save_traded(self, path: Path, traded: OutOfSample) -> None:
        write_atomically(path, formats.write_traded(traded))

    def open_stretches(self, pair: str) -> list[OpenStretch]:
        return formats.readable(self._open_path(pair), formats.read_open) or []

    def save_open(self, pair: str, stretches: Sequence[OpenStretch]) -> None:
        write_atomically(self._open_path(pair), formats.write_open(stretches))

    def save_backtest(
        self, windows: dict[Path, OutOfSample], trade_when: str, checks: Sequence[str], tuning: int
    ) -> TrackRecord:
        """Add a run, unless it repeats the last."""
        run: dict[str, Any] = {
            "version": formats.VERSIONS["run"],
            "trade_when": trade_when,
            "checks": list(checks),
            "first": min(int(window.times[0]) for window in windows.values()),
            "last": max(int(window.times[-1]) for window in windows.values()),
            "agents": sorted({window.record.fingerprint for window in windows.values()}),
            "windows": [path.relative_to(self.root).as_posix() for path in windows],
        }
        paths = self._runs()
        earlier = [self._read(path) for path in paths]
        others = {(r["trade_when"], *r["agents"]) for r in earlier if r and _is_other_trial(r, run)}
        run["trials"] = len(others) + tuning
        if not earlier or earlier[-1] != run:
            number = int(paths[-1].stem) + 1 if paths else 1
            content = formats.write_json("run", run).encode()
            write_atomically(self.root / "runs" / f"{number:04}.json", content)
        return TrackRecord(self.root.name, [*windows.values()], trade_when, checks, run["trials"])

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

    def last_traded(self, pair: str) -> OutOfSample | None:
        """The last window that a bot has stored for this pair."""
        paths = sorted(self.root.glob(f"traded/bot/{file_name(pair)}/*.npz"), reverse=True)
        return next(filter(None, map(self.traded, paths)), None)

    def _open_path(self, pair: str) -> Path:
        return self.root / "traded" / "bot" / file_name(pair) / "open.json"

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
        return formats.readable(path, lambda content: formats.read_json("run", content))


def _is_other_trial(other: dict[str, Any], run: dict[str, Any]) -> bool:
    """Another try on the same dates. A shorter or longer range of the same agents is none."""
    theirs, ours = set(other["agents"]), set(run["agents"])
    same = other["trade_when"] == run["trade_when"] and (theirs <= ours or ours <= theirs)
    return not same and other["first"] < run["last"] and run["first"] < other["last"]
