"""`replay --timerange`: the bot on a clock that jumps, then its backtest, then their comparison."""

import pickle
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from freqai_ppo.cli.isolation import Isolation
from freqai_ppo.cli.output import print_result
from freqai_ppo.cli.places import overriding
from freqai_ppo.cli.steps import errors_in, failure_in, run_step
from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.errors import UserError
from freqai_ppo.files import file_name, write_atomically, write_config
from freqai_ppo.freqai.config import dates_of
from freqai_ppo.freqai.rehearsal.plan import Plan
from freqai_ppo.freqai.rehearsal.readings import ColumnFinder
from freqai_ppo.freqai.rehearsal.terms import Terms
from freqai_ppo.freqai.tools.command_line import backtest_config
from freqai_ppo.freqai.tools.diagnostic import log_as_notes
from freqai_ppo.freqai.tools.open_backtest import OpenBacktest, open_backtest
from freqai_ppo.freqai.tools.unconnected import kept_as_binance
from freqai_ppo.market.candles import DAY, seconds_of
from freqai_ppo.market.prices import Costs
from freqai_ppo.replay.binance import offline_config
from freqai_ppo.replay.comparison import BACKTEST, BOT, Comparison, Run
from freqai_ppo.replay.comparison_text import comparison_json, comparison_text
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.limits import LIMITS
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_status
from freqai_ppo.storage.folders import Folders, locked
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

    if setup.as_binance:
        fee = setup.as_binance["fee"]
        print(f'It runs as Binance, at a fee of {fee:g}. For another, set "fee".', file=sys.stderr)
    with _emptied(folder):
        setup.isolation.copy_users_files(folder)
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
            overlay=merged(setup.overlay(folder), setup.terms(start).as_config()),
            config_file=folder / "config.json",
            flags=setup.isolation.bot_flags(folder),
            readings=folder / "readings.pickle",
        )
        _run_bot(setup, plan, folder)
        comparison = _compare(setup, plan, folder, feed)
    print_result(
        arguments, lambda: comparison_text(comparison), lambda: comparison_json(comparison)
    )
    errors = len(errors_in(folder / "bot.log"))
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
        return merged(overlay, self.as_binance)

    @cached_property
    def as_binance(self) -> dict[str, Any]:
        """The config that keeps another exchange's fee and funding. It is empty for Binance."""
        config = self.isolation.config
        if str(lookup(config, "exchange.name") or "binance").lower() == "binance":
            return {}
        fees = [costs.fee for costs in self._backtests_costs.values()]
        if fees and config.get("fee") is None:  # ccxt's table can differ from the real markets
            config = config | {"fee": fees[0]}
        return kept_as_binance(config)

    def terms(self, start: int) -> Terms:
        """Return the terms for a bot that starts at this Unix time."""
        by_pair = self._backtests_costs.items() if self.as_binance else ()
        margins = {pair: (costs.leverage, costs.liquidation) for pair, costs in by_pair}
        return Terms(start, margins=margins)

    @cached_property
    def _backtests_costs(self) -> dict[str, Costs]:
        """By pair, those of the backtest that a bot tries first. It continues none at others."""
        runs = TrackStore(self.folders(self.isolation.home).records)
        track = next(runs.backtests(), None)
        windows = track.windows if track else ()
        return {window.record.pair: window.record.costs for window in windows}

    def backtest_flags(self, config_file: Path, folder: Path, start: int, end: int) -> list[str]:
        """Return the flags of the backtest between two Unix times, with this user_data."""
        flags = self.isolation.common_flags(config_file, folder, self.datadir)
        # A bot always has its protections.
        return [*flags, "--timerange", _timerange(start, end), "--enable-protections"]

    @contextmanager
    def opened(self, start: int, end: int) -> Iterator[OpenBacktest]:
        """Start that backtest's strategy in this process, silently, as `doctor` does."""
        if not self.isolation.config_files:
            raise UserError("There is no config.json. Name your config with -c.")
        with tempfile.TemporaryDirectory() as name:
            config_file = Path(name) / "config.json"
            write_config(config_file, self.overlay(Path(name)))
            config = backtest_config(
                self.backtest_flags(config_file, self.isolation.home, start, end)
            )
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
    refusal = f"The same rehearsal is running in {folder}. Let it end first."
    lock = locked(folder.with_name(f".{folder.name}.lock"), refusal)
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
    run_step(title, module, [str(plan_file)], _clashing(plan), folder / "bot.log", share_done)
    plan_file.unlink()


def _clashing(plan: Plan) -> list[str]:
    """Name the environment's variables that would lead out of the rehearsal."""
    return overriding(merged(plan.overlay, offline_config("", LIMITS["binance"])))


def _first_of_record(record: BotRecord, plan: Plan) -> int:
    """Return the Unix time from which a backtest has the windows of this bot's whole record."""
    if not record.earlier:
        return plan.start
    window = min(record.earlier, key=lambda window: window.start)
    first_candle = int(window.times[0])
    trained_until = int(window.record.window.end.timestamp())
    # Windows need not end on a candle's open. A frozen agent's ended anywhere.
    return trained_until if 0 <= first_candle - trained_until < plan.step else first_candle


def _compare(setup: _Setup, plan: Plan, folder: Path, feed: CandleFeed) -> Comparison:
    """Run the backtest of the bot's record, trading from the bot's start, and compare the two."""
    records = setup.folders(folder).records
    record = BotRecord(records)
    if not record.terms:
        raise UserError(f"The bot never had an agent. {failure_in(folder / 'bot.log')}")
    first = _first_of_record(record, plan)
    # The user's own backtest may hold trades at the bot's start, which no bot could have.
    terms = replace(setup.terms(plan.start), shortfall=stored(record.earlier_shortfall))
    # Only the agents are needed from here on. Among the user's runs, the new one would be a try.
    shutil.rmtree(records / "runs", ignore_errors=True)

    config_file = folder / "backtest.json"
    flags = setup.backtest_flags(config_file, folder, first, plan.end)
    command = ["backtesting", *flags, "--export=none"]
    with ReplayExchange(feed) as exchange:
        write_config(config_file, merged(plan.overlay, exchange.config, terms.as_config()))
        log = folder / "backtest.log"
        run_step("The backtest runs", "freqtrade", command, _clashing(plan), log)

    readings = pickle.loads(plan.readings.read_bytes())
    plan.readings.unlink()
    with setup.opened(first, plan.end) as opened:
        finder = ColumnFinder(opened.strategy, opened.splits[0].start, plan.end)
        odd_columns = finder.odd_columns(readings.frames())
    return Comparison(
        bot=Run(BOT, record.track(), plan.end),
        backtest=Run(BACKTEST, TrackStore(records).backtest(), plan.end),
        start=plan.start,
        end=plan.end,
        odd_columns=odd_columns,
        in_use=readings.in_use,
    )
