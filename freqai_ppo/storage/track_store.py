"""Where a backtest's traded windows lie, and which of them made each run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import TypeVar

from filelock import FileLock

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.booked import BookedTotal, BookedTrade
from freqai_ppo.evaluation.gate import GateRule
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import Headline, headline
from freqai_ppo.evaluation.shortfall import Shortfall
from freqai_ppo.evaluation.track_record import Origin, TrackRecord
from freqai_ppo.files import file_name, stamp, write_atomically
from freqai_ppo.hashing import digest
from freqai_ppo.market.candles import DAY
from freqai_ppo.screening.screen import Screen
from freqai_ppo.storage import formats
from freqai_ppo.storage.fingerprint import is_same_training
from freqai_ppo.storage.trials import StoredRun, count_tries, is_rival, outcome_of, rules_key

T = TypeVar("T")
_UNSTORED_GATE_RULE = {"opens": 1.3, "closes": 0.3}  # of a run that names none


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

    def save_backtest(
        self, track: TrackRecord, files: Sequence[Path], draft: Path | None = None
    ) -> tuple[TrackRecord, Path]:
        """Store a backtest as a new run or, if it repeats the last, in that run's place.

        `files` hold its windows, in their order. `draft` is the file of an earlier state of this
        very run, which is replaced. Return the run's file, and the track record with its number
        and with the earlier tries on its dates counted in.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".runs.lock"):  # two backtests must not take one number
            track, path = self._add(track, files, draft)
            if draft and draft != path:
                draft.unlink(missing_ok=True)
        return track, path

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
        """Yield the backtests that are whole, by earliest start, then latest end, then newest.

        Among those of the same dates, one with freqtrade's trades comes before any without.
        """

        def rank(run: StoredRun) -> tuple[int, int, bool]:
            return run["first"], -run["last"], not run.get("trades")

        newest_first = self._sound_runs()[::-1]
        for run in sorted(newest_first, key=rank):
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

    def _add(
        self, track: TrackRecord, files: Sequence[Path], draft: Path | None
    ) -> tuple[TrackRecord, Path]:
        """Count the earlier tries, number the run and write it. The caller holds the lock."""
        run: StoredRun = {
            "trade_when": track.trade_when,
            "gate_rule": formats.stored(track.gate_rule),
            "checks": list(track.checks),
            "first": min(int(window.times[0]) for window in track.windows),
            "last": max(int(window.times[-1]) for window in track.windows),
            "agents": sorted({window.record.fingerprint for window in track.windows}),
            "learner": track.windows[0].record.fingerprint_parts.get("learner"),
            "windows": [path.relative_to(self.root).as_posix() for path in files],
            "wallets": [formats.stored(wallet) for wallet in track.known_wallets],
            "firsts": track.firsts,
            "rules": rules_key(track),
            "epochs": track.origin.epochs,
            "outcome": outcome_of(track),
            "trades": None if track.booked is None else self._save_trades(track.booked),
        }
        paths = [path for path in self._paths() if path != draft]
        others = [other for other in map(self._read, paths) if other and is_rival(other, run)]
        run["reruns"] = [_number(other) for other in others if self._reruns(run, track, other)]
        run["trials"] = count_tries(run, others) + track.trials - 1  # both count this run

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
            "first_ticks": track.first_ticks,
            "shortfall": track.shortfall,
            "screen": track.screen,
            "caveats": list(track.caveats),
            "sources": sorted(sources),
        }
        path = self.root / "runs" / f"{number:04}.json"
        self._write(path, run)
        return track, path

    def _save_trades(self, trades: Sequence[BookedTrade]) -> str:
        """Store freqtrade's trades, and return their file's name. The list of runs needs none."""
        content = formats.write_trades(trades)
        name = f"traded/booked/{digest(content.decode())}.json"
        write_atomically(self.root / name, content)
        return name

    def _reruns(self, run: StoredRun, track: TrackRecord, other: StoredRun) -> bool:
        """Say whether a new run is the backtest `other` again, which another release made.

        Their fingerprints all differ, so the records of the windows that they share are compared.
        """
        if other.get("learner") == run["learner"]:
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
        """Return a run's figures. Those of an earlier release are booked again."""
        if "on_paper" in run.get("headline", {}):
            return formats.made(Headline, run["headline"])
        try:
            return headline(self._track(run))
        except UserError:
            return None

    def _track(self, run: StoredRun) -> TrackRecord:
        """Load a run with all its windows. Without one of them the rest could look better."""
        return TrackRecord(
            self.root.name,
            [self._part(name, formats.read_traded) for name in run["windows"]],
            run["trade_when"],
            run["checks"],
            run["trials"],
            known_wallets=list(map(formats.read_wallet, run.get("wallets", []))),
            gate_rule=formats.made(GateRule, run.get("gate_rule", _UNSTORED_GATE_RULE)),
            firsts=run.get("firsts", {}),
            first_ticks=run.get("first_ticks", {}),
            caveats=run.get("caveats", []),
            booked=self._part(run["trades"], formats.read_trades) if run.get("trades") else None,
            shortfall=formats.made(Shortfall, run.get("shortfall", {})),
            booked_total=formats.made(BookedTotal, run["booked"]) if "booked" in run else None,
            screen=formats.made(Screen, run["screen"]) if run.get("screen") else None,
            origin=formats.made(Origin, run["origin"]),
        )

    def _part(self, name: str, read: Callable[[bytes], T]) -> T:
        """Read one of the files that a run names, or refuse the run."""
        path = self.root / name
        content = formats.readable(path, read)
        if content is None:
            raise UserError(
                f"{path} is missing or damaged. Run the backtest again, which mends it."
            )
        return content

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


def _repeats(run: StoredRun, origin: Origin, last: StoredRun) -> bool:
    """Say whether a new run is the last one again, in all that the last one has stored."""
    # Another strategy's rules around the same agents are a run of their own.
    same_strategy = last["origin"].get("strategy", "") in ("", origin.strategy)
    return same_strategy and all(last.get(key, value) == value for key, value in run.items())
