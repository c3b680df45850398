"""The commands, their options and their help. The manual's page of commands is made from this."""

from argparse import REMAINDER, ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from freqai_ppo.replay.limits import LIMITS

_GROUPINGS = ("indicator", "column", "timeframe", "period", "shift", "pair", "pattern")
_RUN = (
    "an identifier or its folder: ppo is its last backtest, ppo~1 the one before, "
    "and ppo@3 its third"
)
_AS_BACKTEST = "Other arguments are those of `freqtrade backtesting`, such as -c and --timerange."


def parser() -> ArgumentParser:
    """Build the parser of all commands."""
    whole = ArgumentParser("freqai-ppo", description="PPO agents for freqtrade's FreqAI.")
    subparsers = whole.add_subparsers(required=True, metavar="command")
    _add_example(_Group(subparsers, "example"))
    _add_strategy(_Group(subparsers, "strategy"))
    _add_results(_Group(subparsers, "results"))
    _add_research(_Group(subparsers, "research"))
    _add_status(_Group(subparsers, "status"))
    _add_loopback(_Group(subparsers, "loopback"))
    _add_replay(_Group(subparsers, "replay"))
    return whole


class _Group:
    """The commands of one module in this folder, where each is the function of its name."""

    def __init__(self, subparsers: Any, module: str) -> None:
        self._subparsers = subparsers
        self._module = module

    def add(
        self, name: str, purpose: str, description: str, others: str | None = None
    ) -> ArgumentParser:
        """Add a command. If it hands unknown arguments on to freqtrade, `others` says so."""
        command = self._subparsers.add_parser(
            name, help=purpose, description=description, epilog=others, allow_abbrev=False
        )
        command.set_defaults(group=self._module, function=name)
        if others:
            command.set_defaults(freqtrade=[])
        return command


def _add_example(group: _Group) -> None:
    command = group.add(
        "init",
        "add the model, an example strategy and a config to a user_data folder",
        "Add the model, an example strategy and a config to a user_data folder, and print the "
        "commands to run next. FreqUI's password and keys go into a file of their own. No file is "
        "overwritten.",
    )
    command.add_argument(
        "--userdir",
        type=Path,
        default=Path("user_data"),
        metavar="PATH",
        help="the folder to add them to (default: user_data)",
    )


def _add_strategy(group: _Group) -> None:
    command = group.add(
        "switch",
        "run a strategy that you already have with PPO agents",
        "Write a subclass of your strategy, and a config that includes yours. A plain strategy "
        "votes beside PPO agents. In a FreqAI strategy, they take the old model's place. It lists "
        "what was replaced and what could not be carried over, and changes none of your files.",
        "Other arguments are those of `freqtrade backtesting`, such as -c and -s.",
    )
    command.add_argument(
        "--force",
        action="store_true",
        help="write the files again, even if you have edited them since the last time",
    )
    _add_format(command)

    group.add(
        "doctor",
        "check a backtest's config, candles and strategy before it runs",
        "Run a backtest as far as its signals, with no training and no exchange. It checks the "
        "config, the stored candles and funding, the features and the memory. A PROBLEM stops the "
        "backtest, and a note does not. The exit status is 0 if it would run, 2 for an error, and "
        "1 for a crash in the strategy.",
        _AS_BACKTEST,
    )


def _add_results(group: _Group) -> None:
    command = group.add(
        "runs",
        "list the stored backtests",
        "List the stored backtests, each with its name, strategy, dates and result. The other "
        "commands take those names.",
    )
    command.add_argument(
        "run", nargs="?", help="list only this identifier or folder (default: all of them)"
    )
    _add_format(command)
    _add_config(command)

    command = group.add(
        "report",
        "print a backtest's or a bot's summary, and write its report",
        "Print the summary of a stored backtest, or of a bot's trading so far, and write its "
        "report: one HTML file that opens offline.",
    )
    _add_run(command)
    _add_mode(command)
    _add_output(command, "the report's file (default: in models/<identifier>)")
    _add_format(command)

    command = group.add(
        "importance",
        "show which features the agents used, and which earned money",
        "Print each feature's importance over all windows of a backtest or a bot: the share of "
        "decisions that it changed, and the return that it added after training.",
    )
    _add_run(command)
    _add_mode(command)
    command.add_argument(
        "--by",
        choices=(*_GROUPINGS, "correlation"),
        help="group the feature columns in this one way (default: in every way that the run has)",
    )
    _add_format(command, ("table", "csv", "json"))

    command = group.add(
        "compare",
        "say whether one backtest did better than another",
        "Say whether backtest B did better than backtest A on the dates that they share, by more "
        "than luck and the training's seeds would explain. Either may be any result of "
        "freqtrade's, such as your strategy before it had an agent. For two runs of ours, it also "
        "lists what differs between them.",
    )
    command.add_argument(
        "a",
        metavar="A",
        help=f"{_RUN}. Or a .zip in backtest_results, followed by :STRATEGY if it holds several",
    )
    command.add_argument("b", metavar="B", help="the backtest to compare with it, named likewise")
    _add_format(command)
    _add_config(command)

    command = group.add(
        "export",
        "pack a backtest's or a bot's latest agents into one file",
        "Pack each pair's latest agent, or the one that all pairs share, into one file. With "
        "rl_config.frozen set to that file, a backtest or a bot trades it and trains nothing. "
        "Opening the file runs no code.",
    )
    _add_run(command)
    _add_output(command, "the file to write (default: <identifier>.agent.zip)")
    command.add_argument(
        "-p", "--pairs", nargs="+", metavar="PAIR", help="only these pairs' agents (default: all)"
    )
    command.add_argument(
        "--at", metavar="DATE", help="take the agents that traded on this date, such as 2024-06-30"
    )
    command.add_argument("--force", action="store_true", help="replace the file if it exists")


def _add_research(group: _Group) -> None:
    command = group.add(
        "screen",
        "test which features predict later returns, with no training",
        "Test each of the strategy's features against the returns that follow it, with no agent. "
        "It shows which are informative once all that were tried are allowed for, and whether they "
        "would pay the fees. It asks no exchange, and stores nothing.",
        _AS_BACKTEST,
    )
    command.add_argument(
        "--by",
        choices=_GROUPINGS,
        help="list every group of this kind, by its strongest column (default: the top indicators)",
    )
    _add_format(command, ("table", "csv", "json"))

    command = group.add(
        "placebo",
        "test a backtest for luck and for features that see the future",
        "Repeat a backtest's training on copies of your candles in which a coin toss sets each "
        "candle's direction. It ranks the real result among them, and names a feature that sees "
        "the future. Each run takes about as long as the backtest's training.",
        _AS_BACKTEST,
    )
    _add_repeats(command, runs=19)

    command = group.add(
        "power",
        "test whether your settings would find an edge if there were one",
        "Plant an edge of a known size in coin-tossed copies of your candles, and train on them. "
        "It says how much of the edge the agents found, and how often the summary would have "
        "called it proven.",
        _AS_BACKTEST,
    )
    command.add_argument(
        "--sharpe",
        type=float,
        default=2,
        help="the edge's size: the whole wallet's yearly Sharpe ratio after fees (default: 2)",
    )
    command.add_argument(
        "--feature", help="the feature that holds the edge (default: another in each run)"
    )
    _add_repeats(command, runs=5)

    command = group.add(
        "tune",
        "search for better PPO and reward settings",
        "Search PPO and reward settings with Optuna, on a backtest's windows. The last quarter is "
        "held back, to judge the winner. It prints a fragment for your config, and the same "
        "command resumes the search. It needs the `tune` extra.",
        _AS_BACKTEST,
    )
    command.add_argument(
        "--trials",
        type=int,
        default=30,
        metavar="N",
        help="how many settings to try in all, counting those of earlier calls (default: 30)",
    )
    command.add_argument(
        "--minutes", type=float, default=60, help="the search's time budget (default: 60)"
    )
    command.add_argument(
        "--jobs",
        type=int,
        default=2,
        metavar="N",
        help="trials at once; only with 1 is the search repeatable (default: 2)",
    )


def _add_status(group: _Group) -> None:
    command = group.add(
        "status",
        "say what a bot holds and why, and how it is doing",
        "Say whether a bot is running and may trade, what it holds in each pair and why, and how "
        "its result and its fills compare with the backtest. It reads the bot's files, so it needs "
        "no API server, and works after a stop too.",
    )
    command.add_argument(
        "run", nargs="?", help="the bot's identifier or its folder (default: the config's)"
    )
    _add_format(command)
    _add_config(command)


def _add_loopback(group: _Group) -> None:
    command = group.add(
        "demo",
        "backtest the example on five generated pairs, offline",
        "Generate candles of five pairs with a planted edge, and run freqtrade's backtest of the "
        "example strategy on them. It needs no exchange and no download. Real markets have far "
        "less to find.",
    )
    command.add_argument(
        "--dry-run", action="store_true", help="run the bot instead, on one-minute candles"
    )
    command.add_argument(
        "--folder",
        type=Path,
        default=Path("user_data/demo"),
        metavar="PATH",
        help="where its candles, agents and report go (default: user_data/demo)",
    )

    command = group.add(
        "offline",
        "run a backtest or another command with no connection to the exchange",
        "Run a command on the stored candles alone. freqtrade asks the exchange for its markets "
        "even in a backtest, and this answers from the data folder. Your API keys and proxy are "
        "left out.",
    )
    command.add_argument(
        "command",
        help="one of freqtrade's but trade and download-data; or placebo, power or tune",
    )
    command.add_argument("arguments", nargs=REMAINDER, help="that command's arguments")


def _add_replay(group: _Group) -> None:
    command = group.add(
        "replay",
        "rehearse your bot on stored candles, and compare it with a backtest",
        "Run your bot in dry-run against stored candles, offline. With --timerange its clock jumps "
        "from one event to the next, and its trades are then compared with a backtest's. Without, "
        "the candles play at normal speed. The rehearsal has its own folder under "
        "user_data/replay, and sends no messages.",
        "Other arguments go to freqtrade, such as --strategy.",
    )
    command.add_argument(
        "datadir", type=Path, help="the folder of candles, such as user_data/data/binance"
    )
    command.add_argument(
        "--timerange", metavar="A-B", help="the dates to rehearse, such as 20240101-20240701"
    )
    _add_format(command)
    command.add_argument(
        "--start",
        metavar="DATE",
        help="at normal speed, the stored date that becomes now (default: nine tenths through)",
    )
    command.add_argument(
        "--serve",
        action="store_true",
        help="at normal speed, only serve the candles, and print the bot's command",
    )
    command.add_argument(
        "--port", type=int, default=0, help="the port to serve on, locally (default: a free one)"
    )
    command.add_argument(
        "--like",
        choices=sorted(LIMITS),
        default="binance",
        help="serve only as much history as this exchange does (default: binance)",
    )
    command.add_argument(
        "--delay",
        type=float,
        default=0,
        metavar="SECONDS",
        help="take this long for each page of candles or funding (default: 0)",
    )
    command.add_argument(
        "--busy-every",
        type=int,
        default=0,
        metavar="N",
        help="answer every Nth page with a rate limit (default: never)",
    )
    _add_config(command)


def _add_repeats(command: ArgumentParser, runs: int) -> None:
    command.add_argument(
        "--runs",
        type=int,
        default=runs,
        metavar="N",
        help=f"how many copies of the candles to train on (default: {runs})",
    )
    command.add_argument(
        "--seed", type=int, default=0, help="another seed gives other coin tosses (default: 0)"
    )
    _add_format(command)


def _add_run(command: ArgumentParser) -> None:
    command.add_argument("run", nargs="?", help=f"{_RUN} (default: the config's identifier)")
    command.add_argument(
        "--bot", action="store_true", help="take that identifier's bot, and not a backtest"
    )
    _add_config(command)


def _add_mode(command: ArgumentParser) -> None:
    command.add_argument(
        "--mode",
        choices=("dry_run", "live"),
        help="take the bot's trading in this mode (default with --bot: the mode that it last had)",
    )


def _add_output(command: ArgumentParser, purpose: str) -> None:
    command.add_argument("-o", "--output", type=Path, metavar="PATH", help=purpose)


def _add_format(command: ArgumentParser, formats: Sequence[str] = ("table", "json")) -> None:
    command.add_argument(
        "--format", choices=formats, default="table", help="how to print it (default: table)"
    )


def _add_config(command: ArgumentParser) -> None:
    command.add_argument(
        "-c",
        "--config",
        action="append",
        metavar="PATH",
        help="freqtrade's config; may be repeated (default: user_data/config.json or config.json)",
    )
    command.add_argument(
        "--userdir",
        type=Path,
        metavar="PATH",
        help="freqtrade's user_data folder (default: the config's, or user_data)",
    )
