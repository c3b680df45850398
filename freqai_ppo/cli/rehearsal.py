"""`replay --timerange`: the bot on a clock that jumps, then its backtest, then their comparison."""

import pickle
import re
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rich import progress as bars
from rich.console import Console

from freqai_ppo.cli.child import run_module
from freqai_ppo.cli.example import write_config
from freqai_ppo.cli.isolation import Isolation
from freqai_ppo.cli.output import print_result
from freqai_ppo.cli.places import overriding
from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.errors import UserError
from freqai_ppo.files import file_name, write_atomically
from freqai_ppo.freqai.backtest.books import REHEARSAL
from freqai_ppo.freqai.config import dates_of
from freqai_ppo.freqai.rehearsal.plan import Plan
from freqai_ppo.freqai.rehearsal.readings import ColumnFinder
from freqai_ppo.freqai.tools.command_line import backtest_config
from freqai_ppo.freqai.tools.diagnostic import log_as_notes
from freqai_ppo.freqai.tools.open_backtest import OpenBacktest, open_backtest
from freqai_ppo.freqai.tools.unconnected import kept_as_binance
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.replay.binance import offline_config
from freqai_ppo.replay.comparison import BACKTEST, BOT, Comparison, Run
from freqai_ppo.replay.comparison_text import comparison_json, comparison_text
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import LIMITS
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_status
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.formats import stored
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import count, day, printable

# What backtests leave in either of an identifier's folders. A bot's own files are not among it.
_OF_BACKTESTS = ("backtest", "runs", "traded/backtest", "traded/booked")
_UNATTENDED = {
    "initial_state": "running",
    "internals": {"heartbeat_interval": 0, "sd_notify": False},
    "exchange": {"markets_refresh_interval": 10**9},  # minutes
}
_INTERRUPTED = 130
_LOG_RECORD = re.compile(r"(?m)^(?=\d{4}-\d\d-\d\d \d\d:)")
_LAST_LINES = 15  # of a log that holds no error


def rehearse(arguments: Namespace) -> int:
    """Rehearse the timerange, and print how the bot's trades compare with a backtest's."""
    feed = CandleFeed(arguments.datadir)
    setup = _Setup(Isolation.of(arguments), arguments.datadir.resolve())
    start, end = _asked_dates(arguments.timerange, feed)
    with setup.opened(start, end) as opened:
        start, end = _tradable_dates(opened, start, end)
        step = seconds_of(opened.strategy.timeframe)
    name = f"{file_name(setup.identifier)}_{_timerange(start, end)}"
    folder = setup.isolation.folder(name, arguments.like)

    with _emptied(folder):
        _copy_backtests(Folders.of(setup.isolation.home, setup.identifier), setup.folders(folder))
        plan = Plan(
            datadir=setup.datadir,
            start=start,
            end=end,
            step=step,
            port=arguments.port,
            limits=LIMITS[arguments.like],
            delay=arguments.delay,
            busy_every=arguments.busy_every,
            overlay=setup.overlay(folder),
            config_file=folder / "config.json",
            flags=setup.isolation.bot_flags(folder),
            readings=folder / "readings.pickle",
        )
        _run_bot(setup, plan, folder)
        comparison = _compare(setup, plan, folder, feed)
    print_result(
        arguments, lambda: comparison_text(comparison), lambda: comparison_json(comparison)
    )
    errors = len(_errors_in(folder / "bot.log"))
    logged = f"The bot logged {count(errors, 'error')}. " if errors else ""
    print(f"\n{logged}Both logs, and the bot's database: {printable(str(folder))}", file=sys.stderr)
    return 0


@dataclass(frozen=True)
class _Setup:
    """The user's strategy and config, as a rehearsal's bot and backtest both run them."""

    isolation: Isolation
    datadir: Path

    @property
    def identifier(self) -> str:
        """FreqAI's. A config that lacks one is refused as its backtest is opened."""
        return lookup(self.isolation.config, "freqai.identifier")

    def folders(self, folder: Path) -> Folders:
        """Return the identifier's folders within a rehearsal's."""
        return Folders.of(folder, self.identifier)

    def overlay(self, folder: Path) -> dict[str, Any]:
        """Return the config for a rehearsal's folder, but for the exchange's address."""
        config = self.isolation.config
        overlay = merged(self.isolation.overlay(folder), _UNATTENDED)
        for server in ("api_server", "external_message_consumer"):
            if server in config:
                overlay[server] = {"enabled": False}
        if str(lookup(config, "exchange.name") or "binance").lower() != "binance":
            overlay = merged(overlay, kept_as_binance(config))
        return overlay

    def clashing(self, folder: Path) -> list[str]:
        """Name the environment's variables that would lead out of the rehearsal."""
        return overriding(merged(self.overlay(folder), offline_config("", LIMITS["binance"])))

    def backtest_flags(self, config_file: Path, start: int, end: int) -> list[str]:
        """Return the flags of the backtest between two Unix times."""
        flags = self.isolation.common_flags(config_file, self.datadir)
        # A bot always has its protections.
        return [*flags, "--timerange", _timerange(start, end), "--enable-protections"]

    @contextmanager
    def opened(self, start: int, end: int) -> Iterator[OpenBacktest]:
        """Start that backtest's strategy in this process, silently and in a temporary folder."""
        if not self.isolation.config_files:
            raise UserError("There is no config.json. Name your config with -c.")
        with tempfile.TemporaryDirectory() as name:
            config_file = Path(name) / "config.json"
            write_config(config_file, self.overlay(Path(name)))
            config = backtest_config(self.backtest_flags(config_file, start, end))
            with log_as_notes(lambda _: None), open_backtest(config) as opened:
                yield opened


def _asked_dates(timerange: str, feed: CandleFeed) -> tuple[int, int]:
    """Return a timerange's Unix times. An open end is that of the stored candles."""
    first, last = map(int, feed.span)
    start, end = dates_of(timerange)
    if not (start and first < start.timestamp() < last):
        raise UserError(
            f"--timerange must start within the candles, {day(first)} to {day(last)}. Write it "
            "like 20240101-20240701."
        )
    return int(start.timestamp()), min(int(end.timestamp()), last) if end else last


def _tradable_dates(opened: OpenBacktest, start: int, end: int) -> tuple[int, int]:
    """Return the opens of the backtest's first and last candle, or refuse dates that it drops."""
    step = seconds_of(opened.strategy.timeframe)
    last = max(int(frame["date"].iat[-1].timestamp()) for frame in opened.candles.values())
    first = min(opened.firsts.values())
    if first >= start + step:
        raise UserError(
            f"A backtest cannot trade before {day(first + DAY - 1)}, as it needs train_period_days "
            "and the warm-up first. Start the --timerange there, or download earlier candles."
        )
    if last <= first + step:
        raise UserError("--timerange holds no candle that could be traded. Make it longer.")
    return first, min(last, end)


def _timerange(start: int, end: int) -> str:
    """Return two Unix times as freqtrade's timerange, in dates where they are midnights."""
    times = (start, end)
    return "-".join(str(time) if time % DAY else day(time).replace("-", "") for time in times)


@contextmanager
def _emptied(folder: Path) -> Iterator[None]:
    """Empty a rehearsal's folder, and keep other rehearsals out of it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"The same rehearsal is running in {folder}. Let it end first.") from None
    try:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield
    finally:
        lock.release()


def _copy_backtests(source: Folders, target: Folders) -> None:
    """Give the rehearsal a copy of the user's backtests, for its bot to continue one."""
    for theirs, ours in ((source.models, target.models), (source.records, target.records)):
        for name in _OF_BACKTESTS:
            if (theirs / name).is_dir():
                shutil.copytree(theirs / name, ours / name)


def _run_bot(setup: _Setup, plan: Plan, folder: Path) -> None:
    """Run the bot to the plan's end, and show how far it has come."""
    records = setup.folders(folder).records

    def share_done() -> float:
        status = load_status(records)  # which is written on each candle, by the bot's clock
        return (status.written - plan.start) / (plan.end - plan.start) if status else 0.0

    plan_file = folder / "plan.pickle"
    write_atomically(plan_file, pickle.dumps(plan))
    candles = count((plan.end - plan.start) // plan.step, "candle")
    title = f"The bot trades {candles} from {day(plan.start)}"
    module = "freqai_ppo.freqai.rehearsal.bot"
    _run_step(title, module, [str(plan_file)], setup, folder / "bot.log", share_done)
    plan_file.unlink()


def _compare(setup: _Setup, plan: Plan, folder: Path, feed: CandleFeed) -> Comparison:
    """Run the backtest of the bot's record, trading from the bot's start, and compare the two."""
    records = setup.folders(folder).records
    record = BotRecord(records)
    if not record.terms:
        raise UserError(f"The bot never had an agent. {_failure(folder / 'bot.log')}")
    ends = [window.record.window.end for window in record.earlier]
    first = int(min(ends).timestamp()) if ends else plan.start
    # The user's own backtest may hold trades at the bot's start, which no bot could have.
    continuing = {"start": plan.start, "shortfall": stored(record.earlier_shortfall)}
    # Only the agents are needed from here on. Among the user's runs, the new one would be a try.
    shutil.rmtree(records / "runs", ignore_errors=True)

    config_file = folder / "backtest.json"
    flags = ["backtesting", *setup.backtest_flags(config_file, first, plan.end), "--export=none"]
    with ReplayExchange(feed) as exchange:
        write_config(config_file, merged(plan.overlay, exchange.config, {REHEARSAL: continuing}))
        _run_step("The backtest runs", "freqtrade", flags, setup, folder / "backtest.log")

    readings = pickle.loads(plan.readings.read_bytes())
    plan.readings.unlink()
    with setup.opened(first, plan.end) as opened:
        finder = ColumnFinder(opened.strategy, opened.splits[0].start, plan.end)
        odd_columns = finder.odd_columns(readings)
    return Comparison(
        bot=Run(BOT, record.track(), plan.end),
        backtest=Run(BACKTEST, TrackStore(records).backtest(), plan.end),
        start=plan.start,
        end=plan.end,
        odd_columns=odd_columns,
        decided=frozenset((pair, time) for pair in readings for time in readings[pair].index),
    )


def _run_step(
    title: str,
    module: str,
    arguments: list[str],
    setup: _Setup,
    log: Path,
    share_done: Callable[[], float] | None = None,
) -> None:
    """Run a child that writes to this log, and raise its error if it fails."""
    with _progress(title, share_done) as show:
        status = run_module(module, arguments, setup.clashing(log.parent), log, show)
    if status == _INTERRUPTED or status < 0:
        raise KeyboardInterrupt
    if status:
        raise UserError(f"The rehearsal failed. {_failure(log)}")


@contextmanager
def _progress(title: str, share_done: Callable[[], float] | None) -> Iterator[Callable[[], None]]:
    """Yield a function that shows the progress: a bar on a terminal, and else a line each tenth."""
    console = Console(stderr=True)
    parts = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=None),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    tenths_shown = 0
    if not console.is_terminal:
        print(f"{title}.", file=sys.stderr, flush=True)
    with bars.Progress(
        *parts,
        console=console,
        transient=True,
        expand=True,
        disable=not console.is_terminal,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(title, total=1 if share_done else None)

        def show() -> None:
            nonlocal tenths_shown
            share = share_done() if share_done else 0
            bar.update(task, completed=share)
            if not console.is_terminal and int(10 * share) > tenths_shown:
                tenths_shown = int(10 * share)
                print(f"  {share:.0%}", file=sys.stderr, flush=True)

        yield show


def _errors_in(log: Path) -> list[str]:
    """Return the errors that a log holds, each with its further lines."""
    records = _LOG_RECORD.split(log.read_text("utf-8", "replace"))
    return [record.partition(" - ERROR - ")[2] for record in records if " - ERROR - " in record]


def _failure(log: Path) -> str:
    """Return a log's path with its last errors, or else with its last lines."""
    errors = _errors_in(log)[-2:]
    lines = log.read_text("utf-8", "replace").splitlines(keepends=True)[-_LAST_LINES:]
    return f"From {log}:\n{''.join(dict.fromkeys(errors) or lines).rstrip()}"
