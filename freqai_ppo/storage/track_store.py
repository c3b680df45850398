"""Where a backtest's traded windows lie, and which of them made each run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.origin import Origin
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import Headline, headline
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Booked, Wallet
from freqai_ppo.files import file_name, stamp, write_atomically
from freqai_ppo.market.candles import DAY
from freqai_ppo.storage import formats

Run = dict[str, Any]


class TrackStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def traded_path(self, pair: str, start: datetime, key: str) -> Path:
        return self.root / "traded" / "backtest" / file_name(pair) / f"{stamp(start)}_{key}.npz"

    def traded(self, path: Path) -> OutOfSample | None:
        return formats.readable(path, formats.read_traded)

    def save_traded(self, path: Path, traded: OutOfSample) -> None:
        write_atomically(path, formats.write_traded(traded))

    def save_backtest(self, track: TrackRecord, files: Sequence[Path]) -> tuple[TrackRecord, Path]:
        """Add a run, unless it repeats the last. Earlier runs on its dates add to its trials."""
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".runs.lock"):  # two backtests must not take one number
            return self._add(track, files)

    def _add(self, track: TrackRecord, files: Sequence[Path]) -> tuple[TrackRecord, Path]:
        run: Run = {
            "trade_when": track.trade_when,
            "checks": list(track.checks),
            "first": min(int(window.times[0]) for window in track.windows),
            "last": max(int(window.times[-1]) for window in track.windows),
            "agents": sorted({window.record.fingerprint for window in track.windows}),
            "windows": [path.relative_to(self.root).as_posix() for path in files],
            "wallets": [formats.stored(wallet) for wallet in track.known_wallets],
            "firsts": track.firsts,
        }
        paths = self._runs()
        earlier = [self._read(path) for path in paths]
        others = {(r["trade_when"], *r["agents"]) for r in earlier if r and _is_other_trial(r, run)}
        run["trials"] = len(others) + track.trials
        last = (earlier[-1] if earlier else None) or {}
        repeats = bool(last) and all(last.get(key, value) == value for key, value in run.items())
        before = formats.made(Origin, last.get("origin", {}))
        # Another strategy's rules around the same agents are a run of their own.
        repeats &= before.strategy in ("", track.origin.strategy)
        number = (int(paths[-1].stem) if paths else 0) + (not repeats)
        origin = replace(
            track.origin, number=number, note=track.origin.note or before.note * repeats
        )
        track = replace(track, trials=run["trials"], origin=origin)
        run |= {"origin": origin, "headline": headline(track), "screen": track.screen}
        run["caveats"] = list(track.caveats)
        run["sources"] = sorted({origin.source, *(last.get("sources", []) if repeats else [])})
        self._write(path := self.root / "runs" / f"{number:04}.json", run)
        return track, path

    def save_booked(self, path: Path, booked: Booked) -> None:
        if run := self._read(path):
            self._write(path, run | {"booked": booked})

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
        return self._track(run)

    def numbers(self) -> list[int]:
        """Return the runs' numbers, oldest first."""
        return [int(path.stem) for path in self._runs()]

    def steps_back(self, number: int) -> int:
        """From the last backtest to the one with this number."""
        numbers = self.numbers()[::-1]
        if number not in numbers:
            raise UserError(f"{self.root.name}@{number} does not exist. See `freqai-ppo runs`.")
        return numbers.index(number)

    def listing(self) -> Iterator[tuple[Origin, Headline | None]]:
        """Oldest first. A damaged run has no figures."""
        for path in self._runs():
            run, figures = self._read(path), None
            if run and "doubt" in run.get("headline", {}):
                figures = formats.made(Headline, run["headline"])
            elif run:
                with suppress(UserError):
                    figures = headline(self._track(run))
            yield formats.made(Origin, run["origin"]) if run else Origin(int(path.stem)), figures

    def charted(self, source: str, start: float, end: float) -> TrackRecord:
        """The last backtest of this strategy file, and of just these dates, as far as there is one.

        freqtrade's chart of a stored result tells the strategy nothing else about that result.
        """

        def fit(run: Run) -> tuple[bool, bool]:
            same = source in run.get("sources", [])
            return same, same and max(abs(run["first"] - start), abs(run["last"] - end)) <= DAY

        runs = [self._read(path) or {} for path in reversed(self._runs())]
        return self.backtest(max(range(len(runs)), key=lambda back: fit(runs[back]), default=0))

    def backtests(self) -> Iterator[TrackRecord]:
        """Those that are whole: the one that begins first, then the longest, then the newest."""
        runs = filter(None, map(self._read, reversed(self._runs())))
        for run in sorted(runs, key=lambda run: (run["first"], -run["last"])):
            with suppress(UserError):
                yield self._track(run)

    def most_trials(self) -> int:
        return max(
            (run["trials"] for run in filter(None, map(self._read, self._runs()))), default=1
        )

    def _track(self, run: Run) -> TrackRecord:
        windows = []
        for path in (self.root / path for path in run["windows"]):
            if not (window := self.traded(path)):  # without it, the rest could look better
                raise UserError(
                    f"{path} is missing or damaged. Run the backtest again, which mends it."
                )
            windows.append(window)
        return TrackRecord(
            self.root.name,
            windows,
            run["trade_when"],
            run["checks"],
            run["trials"],
            known_wallets=[formats.made(Wallet, each) for each in run.get("wallets", [])],
            firsts=run.get("firsts", {}),
            caveats=run.get("caveats", []),
            booked=formats.made(Booked, run["booked"]) if "booked" in run else None,
            screen=formats.read_screen(run["screen"]) if run.get("screen") else None,
            origin=formats.made(Origin, run["origin"]),
        )

    def _runs(self) -> list[Path]:
        paths = (path for path in self.root.glob("runs/*.json") if path.stem.isdecimal())
        return sorted(paths, key=lambda path: int(path.stem))

    def _read(self, path: Path) -> Run | None:
        run = formats.readable(path, lambda content: formats.read_json("run", content))
        return run and run | {"origin": run.get("origin", {}) | {"number": int(path.stem)}}

    def _write(self, path: Path, run: Run) -> None:
        write_atomically(path, formats.write_json("run", run).encode())


def _is_other_trial(other: Run, run: Run) -> bool:
    """Another try on the same dates. A shorter or longer range of the same agents is none."""
    theirs, ours = set(other["agents"]), set(run["agents"])
    same = other["trade_when"] == run["trade_when"] and (theirs <= ours or ours <= theirs)
    return not same and other["first"] < run["last"] and run["first"] < other["last"]
