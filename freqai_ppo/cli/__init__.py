"""The `freqai-ppo` command. Each subcommand imports what it needs only when it runs."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.replay.limits import LIMITS

_KINDS = ("indicator", "column", "timeframe", "period", "shift", "pair", "correlation", "pattern")
_RUN = "an identifier or its folder; with ~1, the backtest before its last; with @3, its third"
_AS_BACKTEST = "Other arguments are those of `freqtrade backtesting`, such as -c and --timerange."


def main(argv: Sequence[str] | None = None) -> int:
    arguments, others = parser().parse_known_args(argv)
    if others and "freqtrade" not in arguments:
        parser().error(f"unrecognized arguments: {' '.join(others)}")
    arguments.freqtrade = others
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    module, function = arguments.action.split(".")
    try:
        return getattr(import_module(f"{__name__}.{module}"), function)(arguments) or 0
    except (UserError, TrainingError, OSError) as error:
        print(f"freqai-ppo: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser("freqai-ppo", description="PPO agents for FreqAI.")
    commands = whole.add_subparsers(required=True, metavar="command")

    def add(name: str, action: str, purpose: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.set_defaults(action=action)
        return command

    command = add("init", "init.init", "add the model, a strategy and a config to a user_data")
    command.add_argument("--userdir", type=Path, default=Path("user_data"))

    purpose = "write a subclass and a config that run any FreqAI strategy with our agent"
    command = add("switch", "switch.switch", purpose)
    command.add_argument("--force", action="store_true", help="replace the files that it wrote")
    command.add_argument("--format", choices=("table", "json"), default="table")
    command.set_defaults(freqtrade=[])
    command.epilog = "Other arguments are those of `freqtrade backtesting`, such as -c and -s."

    command = add("demo", "demo.demo", "backtest two generated pairs, offline")
    command.add_argument("--dry-run", action="store_true", help="run the bot, on 1m candles")
    command.add_argument("--folder", type=Path, default=Path("user_data/demo"), help="its files")

    command = add("replay", "replay.replay", "rehearse the bot on stored candles, offline")
    command.add_argument("datadir", type=Path, help="such as user_data/data/binance")
    command.add_argument("--start", help="the date that becomes now (default: the last tenth)")
    command.add_argument("--serve", action="store_true", help="only print the bot's command")
    command.add_argument("--port", type=int, default=0, help="on loopback (default: a free one)")
    command.add_argument("--like", choices=sorted(LIMITS), default="binance", help="its limits")
    command.add_argument("--delay", type=float, default=0, help="seconds for each page of candles")
    command.add_argument("--busy-every", type=int, default=0, help="pages between rate limits")
    _add_config(command)
    command.set_defaults(freqtrade=[])
    command.epilog = "Other arguments go to `freqtrade trade`, such as --strategy."

    command = add("doctor", "doctor.doctor", "check a backtest before it runs")
    command.set_defaults(freqtrade=[])
    command.epilog = _AS_BACKTEST

    command = add("screen", "screen.screen", "say what the features foretell, with no agent")
    command.add_argument("--by", choices=[kind for kind in _KINDS if kind != "correlation"])
    command.add_argument("--format", choices=("table", "csv", "json"), default="table")
    command.set_defaults(freqtrade=[])
    command.epilog = _AS_BACKTEST

    command = add("offline", "offline.offline", "run a command on stored candles, with no exchange")
    command.add_argument(
        "command", help="freqtrade's, such as backtesting; or placebo, power, tune"
    )
    command.add_argument("arguments", nargs=argparse.REMAINDER, help="that command's")

    command = add("status", "status.status", "say what a bot holds and why, and how it is doing")
    command.add_argument(
        "run", nargs="?", help="an identifier or its folder (default: the config's)"
    )
    command.add_argument("--format", choices=("table", "json"), default="table")
    _add_config(command)

    command = add("runs", "reports.runs", "list the stored backtests")
    command.add_argument("run", nargs="?", help="an identifier or its folder (default: all)")
    command.add_argument("--format", choices=("table", "json"), default="table")
    _add_config(command)

    command = add("tune", "tune.tune", "search PPO and reward settings")
    command.add_argument("--trials", type=int, default=30, help="in all, earlier runs included")
    command.add_argument("--minutes", type=float, default=60, help="the time budget of the search")
    command.add_argument("--jobs", type=int, default=2, help="trials at once")
    command.set_defaults(freqtrade=[])
    command.epilog = _AS_BACKTEST

    purpose = "run the backtest again on coin tosses: find leaks, and place the real result"
    _add_control(add("placebo", "controls.placebo", purpose), runs=19)

    purpose = "plant an edge, and say how much of it these settings would have found"
    command = _add_control(add("power", "controls.power", purpose), runs=5)
    command.add_argument(
        "--sharpe", type=float, default=2, help="the wallet's, a year (default: 2)"
    )
    command.add_argument("--feature", help="that holds the edge (default: another in each run)")

    command = _add_run(add("report", "reports.report", "print a run's summary, and write its page"))
    _add_mode(command)
    command.add_argument("-o", "--output", type=Path, help="default: report.html in its folder")
    command.add_argument("--format", choices=("table", "json"), default="table")

    command = _add_run(add("importance", "reports.importance", "print a run's pooled importance"))
    _add_mode(command)
    command.add_argument("--by", choices=_KINDS, help="default: every kind of group")
    command.add_argument("--format", choices=("table", "csv", "json"), default="table")

    command = add(
        "compare", "reports.compare", "say whether run B did better than A, and what differs"
    )
    command.add_argument("--format", choices=("table", "json"), default="table")
    command.add_argument("a", metavar="A", help=_RUN)
    command.add_argument("b", metavar="B")
    _add_config(command)

    command = _add_run(add("export", "export.export", "pack each pair's latest agent in one file"))
    command.add_argument("-o", "--output", type=Path, help="default: <identifier>.agent.zip")
    command.add_argument("-p", "--pairs", nargs="+", help="default: all")
    command.add_argument("--at", help="take the agents that traded at this date")
    command.add_argument("--force", action="store_true", help="replace the file if it exists")
    return whole


def _add_control(command: argparse.ArgumentParser, runs: int) -> argparse.ArgumentParser:
    command.add_argument("--runs", type=int, default=runs, help=f"walk-forwards (default: {runs})")
    command.add_argument("--seed", type=int, default=0, help="of the coin (default: 0)")
    command.add_argument("--format", choices=("table", "json"), default="table")
    command.set_defaults(freqtrade=[])
    command.epilog = _AS_BACKTEST
    return command


def _add_run(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    command.add_argument("run", nargs="?", help=f"{_RUN} (default: the config's)")
    command.add_argument("--bot", action="store_true", help="the bot's, not the backtest's")
    _add_config(command)
    return command


def _add_mode(command: argparse.ArgumentParser) -> None:
    purpose = "the bot's trading in this mode (default with --bot: its latest)"
    command.add_argument("--mode", choices=("dry_run", "live"), help=purpose)


def _add_config(command: argparse.ArgumentParser) -> None:
    command.add_argument("-c", "--config", action="append", help="freqtrade's; may be repeated")
    command.add_argument("--userdir", type=Path, help="default: the config's, or user_data")
