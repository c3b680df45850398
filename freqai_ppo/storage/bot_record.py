"""A bot's track record on disk. It cannot be made again, so every file is kept twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from freqai_ppo.agent.record import Record
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.out_of_sample import OpenStretch, OutOfSample
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.files import file_name, stamp, write_atomically
from freqai_ppo.storage import formats

T = TypeVar("T")
_LATEST = "latest.npz"  # a pair's candles since its windows were last written. It has no copy.
_WALLETS, _EARLIER = Path("wallets.json"), Path("earlier.json")


class BotRecord:
    """It reads the files once, and then keeps them and itself alike."""

    def __init__(self, root: Path) -> None:
        self._name, self._copies = root.name, (root / "traded/bot", root / "traded/bot_copy")
        self._sound: dict[Path, Path] = {}  # by a file whose other copy is not, its sound one
        self.lost: set[Path] = set()
        read = partial(_read_sharing, {})
        self._windows = self._read_all("*/[0-9]*.npz", read)
        self._last = {window.record.pair: window for window in self._windows.values()}
        stretches = self._read_all("*/open.json", formats.read_open).values()
        self.open = {own[0].record.pair: own for own in stretches if own}  # oldest first
        wallets = self._json(_WALLETS, "wallets").get("wallets", [])
        self.wallets = [formats.made(Wallet, each) for each in wallets]
        self.trials: int = self._json(_EARLIER, "earlier record").get("trials", 0)
        # These are written first, so without that file they are of a catch-up that was cut short.
        earlier = self._read_all("earlier/*/*.npz", read) if self.trials else {}
        self.earlier = list(earlier.values())
        self.lost = {path for path in self.lost if path.suffix == ".npz"}

    def mend(self) -> None:
        for path, sound in self._sound.items():
            if all((copy / path).exists() for copy in self._copies):
                logger.warning("A copy of %s was damaged, and is written again.", sound)
            self._write(path, sound.read_bytes())

    def last(self, pair: str) -> OutOfSample | None:
        return self._last.get(pair)

    def windows(self) -> list[OutOfSample]:
        return list(self._windows.values())

    def save(self, window: OutOfSample) -> None:
        """A new window, or one that has grown."""
        pair, path = window.record.pair, _path_of(window)
        self._write(path, formats.write_traded(window))
        self._windows[path] = window
        self.lost.discard(path)
        if window.start >= self._last.get(pair, window).start:
            self._last[pair] = window

    def save_open(self, pair: str, stretches: Sequence[OpenStretch]) -> None:
        self.open[pair] = list(stretches)
        self._write(Path(file_name(pair), "open.json"), formats.write_open(stretches))

    def latest(self, pair: str) -> OutOfSample | None:
        return formats.readable(self._copies[0] / file_name(pair) / _LATEST, formats.read_traded)

    def save_latest(self, window: OutOfSample) -> None:
        path = self._copies[0] / file_name(window.record.pair) / _LATEST
        write_atomically(path, formats.write_traded(window))

    def save_wallet(self, wallet: Wallet) -> None:
        if not self.wallets or replace(self.wallets[-1], since=wallet.since) != wallet:
            self.wallets.append(wallet)
            self._write(_WALLETS, formats.write_json("wallets", {"wallets": self.wallets}).encode())

    def save_earlier(self, windows: Sequence[OutOfSample], trials: int) -> None:
        for path in (path for copy in self._copies for path in copy.glob("earlier/*/*.npz")):
            path.unlink()
        for window in windows:
            self._write("earlier" / _path_of(window), formats.write_traded(window))
        self._write(_EARLIER, formats.write_json("earlier record", {"trials": trials}).encode())
        self.earlier, self.trials = list(windows), trials

    def settled(self) -> TrackRecord:
        """Without the latest candles, whose funding is not yet known."""
        windows = self.windows()
        last = max(windows, key=lambda window: window.start, default=None)
        return TrackRecord(
            f"{self._name} (bot)",
            windows,
            (last and last.trade_when) or "always",
            trials=max(self.trials, 1),
            known_wallets=list(self.wallets),
            earlier=self.earlier,
            lost=[str(self._copies[0] / path) for path in sorted(self.lost)],
        )

    def track(self) -> TrackRecord:
        """Up to the last candle."""
        windows, track = dict(self._windows), self.settled()
        for path in sorted(self._copies[0].glob(f"*/{_LATEST}")):
            if latest := formats.readable(path, formats.read_traded):
                last = self.last(latest.record.pair)
                if last and latest.start < last.until:
                    continue
                if last and last.is_continued_by(latest):
                    latest = last.extended(latest)
                windows[_path_of(latest)] = latest
        if not windows:
            raise UserError(f"{self._copies[0]} holds no window that a bot has traded.")
        rule = max(windows.values(), key=lambda window: window.start).trade_when or "always"
        return replace(track, windows=list(windows.values()), trade_when=rule)

    def _json(self, path: Path, kind: str) -> dict[str, Any]:
        return self._read_all(str(path), lambda text: formats.read_json(kind, text)).get(path, {})

    def _read_all(self, pattern: str, read: Callable[[bytes], T]) -> dict[Path, T]:
        paths = {path.relative_to(copy) for copy in self._copies for path in copy.glob(pattern)}
        found = {}
        for path in sorted(paths):
            both = {copy / path: formats.readable(copy / path, read) for copy in self._copies}
            if not (sound := [(file, own) for file, own in both.items() if own is not None]):
                self.lost.add(path)
                continue
            found[path] = sound[0][1]
            if len(sound) < len(both):
                self._sound[path] = sound[0][0]
        return found

    def _write(self, path: Path, content: bytes) -> None:
        for copy in self._copies:
            write_atomically(copy / path, content)


def _read_sharing(known: dict[str, Record], content: bytes) -> OutOfSample:
    """Each pair's file repeats its agent's record, which is most of a window's memory."""
    window = formats.read_traded(content)
    own = window.record
    shared = replace(known.setdefault(own.fingerprint, own), pair=own.pair, costs=own.costs)
    return replace(window, record=shared) if shared == own else window


def _path_of(window: OutOfSample) -> Path:
    record = window.record
    return Path(file_name(record.pair), f"{stamp(window.start)}_{record.fingerprint}.npz")
