"""Using freqtrade's own loaders from our commands."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from freqtrade.commands import Arguments
from freqtrade.commands.optimize_commands import setup_optimize_configuration
from freqtrade.configuration.load_config import load_from_files
from freqtrade.constants import Config
from freqtrade.enums import RunMode
from freqtrade.exceptions import FreqtradeException
from jsonschema import ValidationError

from freqai_ppo.errors import UserError


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (FreqtradeException, ValidationError, UnicodeError) as error:
        raise UserError(_explained(error)) from error


def _explained(error: Exception) -> str:
    """freqtrade's messages for a config leave out the key, and the byte-order mark."""
    if isinstance(error, UnicodeError) or "Parse error at offset 0" in str(error):
        return "The config is empty, or begins with a byte-order mark. Save it as plain UTF-8."
    if isinstance(cause := error.__context__, ValidationError) and cause.absolute_path:
        return f"The config's {'.'.join(map(str, cause.absolute_path))} is wrong: {cause.message}."
    return str(error)


@contextmanager
def _quiet_freqtrade(level: int) -> Iterator[None]:
    """Around reading its config. Our command's answer would drown in the lines that it logs."""
    logging.disable(level - 1)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        # Only now, since reading the config resets every logger of freqtrade's.
        for name in ("freqtrade", "numexpr"):
            logging.getLogger(name).setLevel(level)


def read_config(paths: Sequence[str]) -> dict[str, Any]:
    with plain_errors():
        return load_from_files(list(paths))


def backtest_config(arguments: Sequence[str], log_level: int = logging.ERROR) -> Config:
    """What `freqtrade backtesting` would make of these arguments."""
    with plain_errors(), _quiet_freqtrade(log_level):
        parsed = Arguments(["backtesting", *arguments]).get_parsed_arg()
        config = setup_optimize_configuration(parsed, RunMode.BACKTEST)
    if not config.get("freqai", {}).get("enabled"):
        raise UserError('The config has no "freqai" block with "enabled": true.')
    first, dash, last = str(config.get("timerange") or "").partition("-")
    if not (first and dash and last):
        raise UserError("FreqAI needs a --timerange with both ends, such as 20240101-20240701.")
    return config
