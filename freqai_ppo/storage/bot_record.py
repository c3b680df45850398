"""A bot's track record on disk. It cannot be made again, so every file is kept twice."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from freqai_ppo.agent.record import DRY_RUN, LIVE, Record, bot_mode
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.booked import BookedTrade
from freqai_ppo.evaluation.out_of_sample import BotTerms, OutOfSample
from freqai_ppo.evaluation.shortfall import Shortfall
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.files import file_name, stamp, write_atomically
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.storage import formats
from freqai_ppo.storage.bot_status import load_status
from freqai_ppo.text import day

T = TypeVar("T")
Traded = TypeVar("Traded", OutOfSample, BotTerms)
_LATEST = "latest.npz"  # a pair's candles since its windows were last written. It has no copy.
_WALLETS = Path("wallets.json")
_EARLIER = Path("earlier.json")  # says that the backtest's windows in `earlier/` are complete
_BOOKED = Path("booked")  # for each mode, a file for each month of freqtrade's trades, and _BEGUN
_BEGUN = "begun.json"  # says from which Unix time on they are complete


class BotRecord:
    """The windows that a bot has traded, and the paper trades of the backtest that it continues.

    It reads the files once, and from then on writes each change to both copies. A path in it is
    relative to a copy's folder.
    """

    def __init__(self, root: Path) -> None:
        self._name = root.name
        self._copies = (root / "traded/bot", root / "traded/bot_copy")
        self._to_mend: dict[Path, Path] = {}  # by a file that has one sound copy, that copy
        self.lost: set[Path] = set()  # windows and trades of which neither copy can be read
        read = partial(_read_sharing, {})
        self._windows = self._read_all("*/[0-9]*.npz", read)
        # By pair, the terms that it has traded under since its last retrain, oldest first
        self.terms = {
            stretches[0].record.pair: stretches
            for stretches in self._read_all("*/open.json", formats.read_open).values()
            if stretches
        }
        self._first_mode = _first_mode(self._windows.values(), root)
        self._unlabelled = self._label()
        self._last = {window.record.pair: window for window in self._windows.values()}
        wallets = self._json(_WALLETS, "wallets").get("wallets", [])
        self.wallets = list(map(formats.read_wallet, wallets))
        # The runs that had been tried when it took over its backtest, or 0 if it has not
        taken_over = self._json(_EARLIER, "earlier record")
        self.trials: int = taken_over.get("trials", 0)
        self.earlier_shortfall = formats.made(Shortfall, taken_over.get("shortfall", {}))
        # These are written first, so without that file they are of a catch-up that was cut short.
        earlier = self._read_all("earlier/*/*.npz", read) if self.trials else {}
        self.earlier = list(earlier.values())
        self._months = self._read_all(f"{_BOOKED}/*/[0-9]*.json", formats.read_trades)
        # By mode, for each whose trades have been read from the database
        self._booked: dict[str, Sequence[BookedTrade]] = {}
        self._begun: dict[str, int] = {}
        for mode in (DRY_RUN, LIVE):
            begun = self._json(_BOOKED / mode / _BEGUN, "booked trades")
            months = [trades for path, trades in self._months.items() if path.parent.name == mode]
            trades = [trade for month in months for trade in month]
            if begun or trades:
                self._begun[mode] = begun["since"] if begun else trades[0].opened
                self._booked[mode] = trades
        self._of_other_databases: dict[str, list[BookedTrade]] = {}  # by mode, once one is read
        self.lost = {path for path in self.lost if path.name[0].isdigit()}

    def mend(self) -> None:
        """Write again each copy that is damaged, and each file that did not name its mode."""
        for path, sound in self._to_mend.items():
            if all((copy / path).exists() for copy in self._copies):
                logger.warning("A copy of %s was damaged, and is written again.", sound)
            self._write(path, sound.read_bytes())
        for save in self._unlabelled:
            save()

    def last(self, pair: str) -> OutOfSample | None:
        """Return a pair's most recent settled window."""
        return self._last.get(pair)

    def windows(self) -> list[OutOfSample]:
        """Return every settled window of the bot's, in either mode."""
        return list(self._windows.values())

    def save(self, window: OutOfSample) -> None:
        """Store a new window, or one that has grown."""
        pair = window.record.pair
        path = _path_of(window)
        self._write(path, formats.write_traded(window))
        self._windows[path] = window
        self.lost.discard(path)
        if window.start >= self._last.get(pair, window).start:
            self._last[pair] = window

    def save_terms(self, pair: str, stretches: Sequence[BotTerms]) -> None:
        """Replace the terms that a pair has traded under since its last retrain."""
        self.terms[pair] = list(stretches)
        self._write(Path(file_name(pair), "open.json"), formats.write_open(stretches))

    def latest(self, pair: str) -> OutOfSample | None:
        """Return a pair's candles that are not settled yet, as a window."""
        return self._read_latest(self._copies[0] / file_name(pair) / _LATEST)

    def save_latest(self, window: OutOfSample) -> None:
        """Replace a pair's candles that are not settled yet."""
        path = self._copies[0] / file_name(window.record.pair) / _LATEST
        write_atomically(path, formats.write_traded(window))

    def save_wallet(self, wallet: Wallet) -> None:
        """Add a wallet, unless it differs from the last in nothing but its date."""
        if not self.wallets or replace(self.wallets[-1], since=wallet.since) != wallet:
            self.wallets.append(wallet)
            self._write(_WALLETS, formats.write_json("wallets", {"wallets": self.wallets}).encode())

    def note_trades(self, mode: str, trades: Sequence[BookedTrade]) -> None:
        """Take all trades of the database, in memory.

        The closed trades that it lacks at the bot's start are another database's, and are kept.
        """
        if mode not in self._of_other_databases:
            entries = {(trade.pair, trade.opened) for trade in trades}
            self._of_other_databases[mode] = [
                trade
                for trade in self._booked.get(mode, ())
                if not trade.is_open and (trade.pair, trade.opened) not in entries
            ]
            first = min((trade.opened for trade in trades), default=int(time.time()))
            self._begun.setdefault(mode, first)
        every = [*self._of_other_databases[mode], *trades]
        self._booked[mode] = sorted(every, key=lambda trade: trade.opened)

    def save_trades(self, mode: str) -> None:
        """Write each month in which a trade has changed."""
        if mode not in self._booked:
            return
        folder = _BOOKED / mode
        months: dict[Path, list[BookedTrade]] = defaultdict(list)
        months.update({path: [] for path in self._months if path.parent == folder})
        for trade in self._booked[mode]:
            months[folder / f"{day(trade.opened)[:7]}.json"].append(trade)
        for path, trades in months.items():
            if self._months.get(path) != trades:
                self._write(path, formats.write_trades(trades))
                self._months[path] = trades
                self.lost.discard(path)
        begun = formats.write_json("booked trades", {"since": self._begun[mode]}).encode()
        if formats.readable(self._copies[-1] / folder / _BEGUN, bytes) != begun:
            self._write(folder / _BEGUN, begun)

    def save_earlier(
        self, windows: Sequence[OutOfSample], trials: int, shortfall: Shortfall
    ) -> None:
        """Store the backtest's paper trades and shortfall, and how many runs had been tried."""
        for copy in self._copies:
            for path in copy.glob("earlier/*/*.npz"):
                path.unlink()
        for window in windows:
            self._write("earlier" / _path_of(window), formats.write_traded(window))
        taken_over = {"trials": trials, "shortfall": shortfall}
        self._write(_EARLIER, formats.write_json("earlier record", taken_over).encode())
        self.earlier_shortfall = shortfall
        self.earlier = list(windows)
        self.trials = trials

    def recorded(self) -> TrackRecord:
        """Return what the gate is judged on: every mode's candles whose funding is known."""
        windows = self.windows()
        last = max(windows, key=lambda window: window.start, default=None)
        whole = TrackRecord(
            f"{self._name} (bot)",
            windows,
            (last and last.trade_when) or "always",
            trials=max(self.trials, 1),
            known_wallets=list(self.wallets),
            earlier=self.earlier,
            lost=[str(self._copies[0] / path) for path in sorted(self.lost)],
        )
        shortfall = self.earlier_shortfall
        for mode, begun in list(self._begun.items()):
            in_mode = self._in_mode(whole, windows, mode)
            if in_mode.windows:
                shortfall = shortfall.plus(in_mode.measured_shortfall().since(begun))
        return replace(whole, shortfall=shortfall)

    def track(self, mode: str | None = None) -> TrackRecord:
        """Return one mode's trading up to the last candle. By default it is the latest mode's."""
        every = self._with_latest()
        if not every:
            raise UserError(f"{self._copies[0]} holds no window that a bot has traded.")
        mode = mode or max(every, key=lambda window: window.start).record.mode
        track = self._in_mode(self.recorded(), every, mode)
        if not track.windows:
            raise UserError(f"{self._copies[0]} holds no window that was traded in {mode} mode.")
        last = max(track.windows, key=lambda window: window.start)
        return replace(track, trade_when=last.trade_when or "always")

    def _in_mode(self, track: TrackRecord, every: Sequence[OutOfSample], mode: str) -> TrackRecord:
        """Return the track record of those windows and trades that are of one mode."""
        windows = [window for window in every if window.record.mode == mode]
        others = [window for window in every if window.record.mode != mode]
        booked = self._booked.get(mode)
        if booked and windows:
            # The database may be older than this identifier, and hold another strategy's trades.
            first = min(int(window.times[0]) for window in windows)
            booked = [trade for trade in booked if trade.is_open or trade.orders[-1].time >= first]
        return replace(track, windows=windows, other_mode=others, mode=mode, booked=booked)

    def _with_latest(self) -> list[OutOfSample]:
        """Return the settled windows, continued by each pair's candles that are not settled."""
        windows = dict(self._windows)
        paths = sorted(self._copies[0].glob(f"*/{_LATEST}"))
        for latest in filter(None, map(self._read_latest, paths)):
            last = self.last(latest.record.pair)
            if last and latest.start < last.until:
                continue
            if last and last.is_continued_by(latest):
                latest = last.extended(latest)
            windows[_path_of(latest)] = latest
        return list(windows.values())

    def _read_latest(self, path: Path) -> OutOfSample | None:
        """Read a pair's `latest.npz`, if it is there and sound."""
        window = formats.readable(path, formats.read_traded)
        return window and self._labelled(window)

    def _label(self) -> list[Callable[[], None]]:
        """Give a mode to all that names none, and return the calls that would store it."""
        saves: list[Callable[[], None]] = []
        for path, window in self._windows.items():
            if not _has_mode(window):
                self._windows[path] = self._labelled(window)
                saves.append(partial(self.save, self._windows[path]))
        for pair, stretches in self.terms.items():
            if not all(map(_has_mode, stretches)):
                self.terms[pair] = [self._labelled(stretch) for stretch in stretches]
                saves.append(partial(self.save_terms, pair, self.terms[pair]))
        return saves

    def _labelled(self, traded: Traded) -> Traded:
        """Give what names no bot's mode the one in which the bot began."""
        if _has_mode(traded):
            return traded
        return replace(traded, record=replace(traded.record, mode=self._first_mode))

    def _json(self, path: Path, kind: str) -> dict[str, Any]:
        """Return a JSON file's content, which is empty if neither copy can be read."""
        return self._read_all(str(path), lambda text: formats.read_json(kind, text)).get(path, {})

    def _read_all(self, pattern: str, read: Callable[[bytes], T]) -> dict[Path, T]:
        """Read each matching file from its first sound copy, and note which copies are not."""
        paths = {path.relative_to(copy) for copy in self._copies for path in copy.glob(pattern)}
        contents = {}
        for path in sorted(paths):
            both = {copy / path: formats.readable(copy / path, read) for copy in self._copies}
            sound = [(file, content) for file, content in both.items() if content is not None]
            if not sound:
                self.lost.add(path)
                continue
            file, contents[path] = sound[0]
            if len(sound) < len(both):
                self._to_mend[path] = file
        return contents

    def _write(self, path: Path, content: bytes) -> None:
        """Write both copies of a file."""
        for copy in self._copies:
            write_atomically(copy / path, content)


def _has_mode(traded: OutOfSample | BotTerms) -> bool:
    """Say whether it names a bot's mode. Format 1 also has the mode that trained the agent."""
    return traded.record.mode in (DRY_RUN, LIVE)


def _first_mode(windows: Iterable[OutOfSample], root: Path) -> str:
    """Return the mode in which the bot began, which is when it trades a backtest's agent."""
    first = min(filter(_has_mode, windows), key=lambda window: window.start, default=None)
    if first:
        return first.record.mode
    status = load_status(root)
    return bot_mode(status.mode) if status else DRY_RUN


def _read_sharing(known: dict[str, Record], content: bytes) -> OutOfSample:
    """Read a window, whose record shares its contents with the `known` one of the same agent.

    Each pair's file repeats its agent's record, which is most of a window's memory.
    """
    window = formats.read_traded(content)
    record = window.record
    first = known.setdefault(record.fingerprint, record)
    shared = replace(first, pair=record.pair, costs=record.costs, mode=record.mode)
    return replace(window, record=shared) if shared == record else window


def _path_of(window: OutOfSample) -> Path:
    """Return a window's file, relative to a copy's folder."""
    record = window.record
    return Path(file_name(record.pair), f"{stamp(window.start)}_{record.fingerprint}.npz")
