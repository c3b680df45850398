"""Where a backtest's traded windows lie, and which of them made each run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import Headline, headline
from freqai_ppo.evaluation.track_record import Origin, TrackRecord
from freqai_ppo.evaluation.wallet import Booked, Wallet
from freqai_ppo.files import file_name, stamp, write_atomically
from freqai_ppo.market.candles import DAY
from freqai_ppo.screening.screen import Screen
from freqai_ppo.storage import formats
from freqai_ppo.storage.fingerprint import is_same_training

StoredRun = dict[str, Any]  # the JSON of a file in `runs/`


class TrackStore:
    """An identifier's finished backtests, and the traded windows that they share."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def traded_path(self, pair: str, start: datetime, key: str) -> Path:
        """Return where a pair's traded window lies. `key` is a digest of all that made it."""
        return self.root / "traded" / "backtest" / file_name(pair) / f"{stamp(start)}_{key}.npz"

    def traded(self, path: Path) -> OutOfSample | None:
        """Read a traded window, or return None if its file is missing or damaged."""
        return formats.readable(path, formats.read_traded)

    def save_traded(self, path: Path, traded: OutOfSample) -> None:
        """Store a traded window."""
        write_atomically(path, formats.write_traded(traded))

    def save_backtest(self, track: TrackRecord, files: Sequence[Path]) -> tuple[TrackRecord, Path]:
        """Store a backtest as a new run or, if it repeats the last, in that run's place.

        `files` hold its windows, in their order. Return the run's file, and the track record with
        its number and with the earlier tries on its dates counted in.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".runs.lock"):  # two backtests must not take one number
            return self._add(track, files)

    def save_booked(self, path: Path, booked: Booked) -> None:
        """Add freqtrade's result to the run in this file."""
        run = self._read(path)
        if run:
            self._write(path, run | {"booked": booked})

    def backtest(self, back: int = 0) -> TrackRecord:
        """Return the last backtest, or the one this many runs before it."""
        paths = self._paths()
        if back >= len(paths):
            name = f"{self.root.name}~{back}" if back else self.root.name
            raise UserError(
                f"{name} does not exist: {self.root} holds {len(paths)} finished backtests. Run "
                "`freqtrade backtesting`, or pass --bot for a bot's trading."
            )
        path = paths[-1 - back]
        run = self._read(path)
        if not run:
            raise UserError(f"{path} is damaged. Run the backtest again.")
        return self._track(run)

    def backtests(self) -> Iterator[TrackRecord]:
        """Yield the backtests that are whole, by earliest start, then latest end, then newest."""
        newest_first = reversed(self._sound_runs())
        for run in sorted(newest_first, key=lambda run: (run["first"], -run["last"])):
            with suppress(UserError):
                yield self._track(run)

    def numbers(self) -> list[int]:
        """Return the runs' numbers, oldest first."""
        return [int(path.stem) for path in self._paths()]

    def steps_back(self, number: int) -> int:
        """Return how many runs before the last the one with this number lies."""
        numbers = self.numbers()[::-1]
        if number not in numbers:
            raise UserError(f"{self.root.name}@{number} does not exist. See `freqai-ppo runs`.")
        return numbers.index(number)

    def listing(self) -> Iterator[tuple[Origin, Headline | None]]:
        """Yield each run's origin and figures, oldest first. A damaged run has no figures."""
        for path in self._paths():
            run = self._read(path)
            if run:
                yield formats.made(Origin, run["origin"]), self._headline(run)
            else:
                yield Origin(int(path.stem)), None

    def charted(self, source: str, start: float, end: float) -> TrackRecord:
        """Return the last backtest of this strategy file and these dates, or the nearest to that.

        freqtrade's chart of a stored result tells the strategy nothing else about that result.
        """

        def likeness(run: StoredRun | None) -> int:
            if not run or source not in run.get("sources", []):
                return 0
            has_the_dates = max(abs(run["first"] - start), abs(run["last"] - end)) <= DAY
            return 2 if has_the_dates else 1

        scores = [likeness(self._read(path)) for path in reversed(self._paths())]
        return self.backtest(scores.index(max(scores)) if scores else 0)

    def most_trials(self) -> int:
        """Return the highest count of tries that any run has had to allow for."""
        return max((run["trials"] for run in self._sound_runs()), default=1)

    def _add(self, track: TrackRecord, files: Sequence[Path]) -> tuple[TrackRecord, Path]:
        """Count the earlier tries, number the run and write it. The caller holds the lock."""
        run: StoredRun = {
            "trade_when": track.trade_when,
            "checks": list(track.checks),
            "first": min(int(window.times[0]) for window in track.windows),
            "last": max(int(window.times[-1]) for window in track.windows),
            "agents": sorted({window.record.fingerprint for window in track.windows}),
            "learner": track.windows[0].record.fingerprint_parts.get("learner"),
            "windows": [path.relative_to(self.root).as_posix() for path in files],
            "wallets": [formats.stored(wallet) for wallet in track.known_wallets],
            "firsts": track.firsts,
        }
        others = [other for other in self._sound_runs() if _has_other_agents_or_rule(other, run)]
        run["reruns"] = [_number(other) for other in others if self._reruns(run, track, other)]
        run["trials"] = _count_tries(others, run["reruns"]) + track.trials

        paths = self._paths()
        number = int(paths[-1].stem) if paths else 0
        last = self._read(paths[-1]) if paths else None
        note = track.origin.note
        sources = {track.origin.source}  # digests of the strategy's file, for `charted`
        if last and _repeats(run, track.origin, last):
            note = note or last["origin"].get("note", "")
            sources.update(last.get("sources", []))
        else:
            number += 1

        origin = replace(track.origin, number=number, note=note)
        track = replace(track, trials=run["trials"], origin=origin)
        run |= {
            "origin": origin,
            "headline": headline(track),
            "screen": track.screen,
            "caveats": list(track.caveats),
            "sources": sorted(sources),
        }
        path = self.root / "runs" / f"{number:04}.json"
        self._write(path, run)
        return track, path

    def _reruns(self, run: StoredRun, track: TrackRecord, other: StoredRun) -> bool:
        """Say whether a new run is the backtest `other` again, which another release made.

        Their fingerprints all differ, so the records of the windows that they share are compared.
        """
        if other.get("learner") == run["learner"] or other["trade_when"] != run["trade_when"]:
            return False
        new = dict(zip(map(_pair_and_start, run["windows"]), track.windows, strict=True))
        old = {_pair_and_start(path): path for path in other["windows"]}
        if not (old.keys() <= new.keys() or new.keys() <= old.keys()):
            return False
        for key in old.keys() & new.keys():
            window = self.traded(self.root / old[key])
            if not window or not is_same_training(window.record, new[key].record):
                return False
        return True

    def _headline(self, run: StoredRun) -> Headline | None:
        """Return a run's figures, from its windows if it did not store them all."""
        if "doubt" in run.get("headline", {}):
            return formats.made(Headline, run["headline"])
        try:
            return headline(self._track(run))
        except UserError:
            return None

    def _track(self, run: StoredRun) -> TrackRecord:
        """Load a run with all its windows. Without one of them the rest could look better."""
        windows = []
        for name in run["windows"]:
            path = self.root / name
            window = self.traded(path)
            if not window:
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
            screen=formats.made(Screen, run["screen"]) if run.get("screen") else None,
            origin=formats.made(Origin, run["origin"]),
        )

    def _paths(self) -> list[Path]:
        """Return the runs' files, oldest first."""
        paths = (path for path in self.root.glob("runs/*.json") if path.stem.isdecimal())
        return sorted(paths, key=lambda path: int(path.stem))

    def _sound_runs(self) -> list[StoredRun]:
        """Return the runs whose files can be read, oldest first."""
        return list(filter(None, map(self._read, self._paths())))

    def _read(self, path: Path) -> StoredRun | None:
        """Read a run, whose number is its file's name. Return None if it is damaged."""
        run = formats.readable(path, lambda content: formats.read_json("run", content))
        if run:
            run["origin"] = run.get("origin", {}) | {"number": int(path.stem)}
        return run

    def _write(self, path: Path, run: StoredRun) -> None:
        """Write a run's file."""
        write_atomically(path, formats.write_json("run", run).encode())


def _number(run: StoredRun) -> int:
    """Return a stored run's number."""
    return run["origin"]["number"]


def _pair_and_start(path: str) -> tuple[str, str]:
    """Return the parts of a traded window's path that say which candles it is of."""
    file = PurePosixPath(path)
    return file.parent.name, file.name.split("_")[0]


def _has_other_agents_or_rule(other: StoredRun, run: StoredRun) -> bool:
    """Say whether a stored run traded some of a run's dates in another way.

    A shorter or longer range of the same agents did not.
    """
    theirs = set(other["agents"])
    ours = set(run["agents"])
    is_alike = other["trade_when"] == run["trade_when"] and (theirs <= ours or ours <= theirs)
    return not is_alike and other["first"] < run["last"] and run["first"] < other["last"]


def _count_tries(others: Sequence[StoredRun], reruns: Sequence[int]) -> int:
    """Count the distinct tries among runs, leaving out each that was only run again since.

    `reruns` are the numbers of those that the new run repeats.
    """
    run_again = set(reruns).union(*(other.get("reruns", []) for other in others))
    tries = {(run["trade_when"], *run["agents"]) for run in others if _number(run) not in run_again}
    return len(tries)


def _repeats(run: StoredRun, origin: Origin, last: StoredRun) -> bool:
    """Say whether a new run is the last one again, in all that the last one has stored."""
    # Another strategy's rules around the same agents are a run of their own.
    same_strategy = last["origin"].get("strategy", "") in ("", origin.strategy)
    return same_strategy and all(last.get(key, value) == value for key, value in run.items())
