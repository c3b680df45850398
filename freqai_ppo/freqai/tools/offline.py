"""Using freqtrade's own loaders from our commands."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from freqtrade.commands import Arguments
from freqtrade.commands.optimize_commands import setup_optimize_configuration
from freqtrade.configuration import setup_utils_configuration
from freqtrade.configuration.environment_vars import environment_vars_to_dict
from freqtrade.configuration.load_config import load_from_files
from freqtrade.constants import Config
from freqtrade.enums import RunMode
from freqtrade.exceptions import FreqtradeException
from freqtrade.misc import deep_merge_dicts
from jsonschema import ValidationError

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.origin import flattened
from freqai_ppo.freqai.config import OURS, check_timerange, folders_of


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (FreqtradeException, ValidationError, UnicodeError) as error:
        raise UserError(_explained(error)) from error


def _explained(error: Exception) -> str:
    """freqtrade's messages for a config leave out the key, and the byte-order mark."""
    if isinstance(error, UnicodeError):
        return "The config is not in UTF-8. Save it as plain UTF-8, with no byte-order mark."
    if "Parse error at offset 0" in str(error):
        return (
            "The config does not begin with {. It is empty, or something stands before that, such "
            "as a Markdown fence (```) or a byte-order mark. Save only the JSON, as plain UTF-8."
        )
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


def environment_config() -> dict[str, Any]:
    """What the FREQTRADE__* variables set. They override every file."""
    return environment_vars_to_dict()


def read_config(paths: Sequence[str]) -> dict[str, Any]:
    with plain_errors():
        written = load_from_files(list(paths)) if paths else {}
    config = deep_merge_dicts(environment_config(), written)
    _refuse_unreadable(config)
    return config


def _refuse_unreadable(config: dict[str, Any]) -> None:
    """Refuse what freqtrade makes a path of, and fails on, before it checks the config."""
    for key, value in flattened(config):
        if isinstance(value, str) and "\0" in value:
            raise UserError(f"The config's {key} holds a NUL character (\\u0000). Remove it.")
    exchange = config.get("exchange", {})
    if not isinstance(exchange, dict) or not isinstance(exchange.get("name", ""), str):
        raise UserError('The config\'s exchange.name must be text, such as "binance".')


def _read_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse a backtest's arguments, and check that freqtrade can read their config."""
    flags = parsed(arguments)
    read_config(config_files(flags))
    return flags


def config_files(flags: dict[str, Any]) -> list[str]:
    """Return the configs that these flags name, but for standard input, which is read once."""
    return [path for path in flags["config"] or [] if path != "-"]


def backtest_config(arguments: Sequence[str], log_level: int = logging.ERROR) -> Config:
    """What `freqtrade backtesting` would make of these arguments."""
    with plain_errors(), _quiet_freqtrade(log_level):
        flags = _read_flags(arguments)
        config = _with_freqai(setup_optimize_configuration(flags, RunMode.BACKTEST))
    if config.get("freqai_backtest_live_models"):
        raise UserError("This command does not take --freqai-backtest-live-models.")
    check_timerange(config)
    folders_of(config)
    return config | {OURS: True}


def undated_config(arguments: Sequence[str]) -> Config:
    """The same, where no timerange is needed."""
    with plain_errors(), _quiet_freqtrade(logging.ERROR):
        flags = _read_flags(arguments)
        return _with_freqai(setup_utils_configuration(flags, RunMode.UTIL_NO_EXCHANGE))


def parsed(arguments: Sequence[str], command: str = "backtesting") -> dict[str, Any]:
    return Arguments([command, *arguments]).get_parsed_arg()


def _with_freqai(config: Config) -> Config:
    if not config.get("freqai", {}).get("enabled"):
        raise UserError('The config has no "freqai" block with "enabled": true.')
    return config
