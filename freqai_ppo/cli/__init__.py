"""The `freqai-ppo` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from freqai_ppo.cli import demo
from freqai_ppo.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except (UserError, OSError) as error:
        print(f"freqai-ppo: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("freqai-ppo", description="PPO agents for FreqAI.")
    commands = parser.add_subparsers(required=True, metavar="command")

    command = commands.add_parser("demo", help="backtest two generated pairs, offline")
    command.add_argument(
        "--folder", type=Path, default=Path("user_data/demo"), help="for its files"
    )
    command.set_defaults(run=lambda a: demo.backtest_demo(a.folder))
    return parser
