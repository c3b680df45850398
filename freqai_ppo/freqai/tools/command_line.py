"""Reading a command line and a config as freqtrade does, for our own commands."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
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
from rapidjson import JSONDecodeError

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.track_record import flattened
from freqai_ppo.freqai.config import OURS, check_timerange, folders_of


def parsed(arguments: Sequence[str], command: str = "backtesting") -> dict[str, Any]:
    """Return the flags that freqtrade reads from the arguments of one of its commands."""
    return Arguments([command, *arguments]).get_parsed_arg()


def config_files(flags: dict[str, Any]) -> list[str]:
    """Return the configs that these flags name, but for standard input, which is read once."""
    return [path for path in flags["config"] or [] if path != "-"]


def default_config_files(user_data: Path | None) -> list[str]:
    """Return the config that freqtrade reads when none is named, if there is one."""
    arguments = [f"--userdir={user_data}"] if user_data else []
    return config_files(parsed(arguments, "list-data"))  # a command that can do without a config


def read_config(paths: Sequence[str]) -> dict[str, Any]:
    """Merge these config files and the FREQTRADE__* variables, and fill in no default."""
    with plain_errors():
        written = load_from_files(list(paths)) if paths else {}
    config = deep_merge_dicts(environment_vars_to_dict(), written)  # the variables win
    _refuse_unreadable(config)
    return config


def backtest_config(arguments: Sequence[str], log_level: int = logging.ERROR) -> Config:
    """Return the config that `freqtrade backtesting` would make of these arguments."""
    with plain_errors(), _quiet_freqtrade(log_level):
        config = setup_optimize_configuration(_read_flags(arguments), RunMode.BACKTEST)
    require_freqai(config)
    if config.get("freqai_backtest_live_models"):
        raise UserError("This command does not take --freqai-backtest-live-models.")
    check_timerange(config)
    folders_of(config)  # it refuses an identifier that names no folder
    return config | {OURS: True}


def undated_config(arguments: Sequence[str]) -> Config:
    """Return the config of a backtest's arguments, for a command that needs no timerange."""
    with plain_errors(), _quiet_freqtrade(logging.ERROR):
        return setup_utils_configuration(_read_flags(arguments), RunMode.UTIL_NO_EXCHANGE)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise freqtrade's errors as a `UserError`, which our commands print with no traceback."""
    try:
        yield
    except (FreqtradeException, ValidationError, UnicodeError) as error:
        raise UserError(_explained(error)) from error


def _explained(error: Exception) -> str:
    """Return an error's message, with what freqtrade leaves out: the key, or the likely cause."""
    cause = error.__context__
    if isinstance(error, UnicodeError):
        return "The config is not in UTF-8. Save it as plain UTF-8, with no byte-order mark."
    if isinstance(cause, JSONDecodeError):
        return (
            f"The config is not valid JSON. {error}\n"
            "Offset 0 means that it is empty, or that something stands before its {, such as a "
            "Markdown fence (```) or a byte-order mark. Save only the JSON, as plain UTF-8."
        )
    if isinstance(cause, ValidationError) and cause.absolute_path:
        key = ".".join(map(str, cause.absolute_path))
        return f"The config's {key} is wrong: {cause.message}."
    return str(error)


@contextmanager
def _quiet_freqtrade(level: int) -> Iterator[None]:
    """Hide freqtrade's log below this level, while it reads a config and from then on."""
    logging.disable(level - 1)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        # Only now, since reading the config resets every logger of freqtrade's.
        for name in ("freqtrade", "numexpr"):
            logging.getLogger(name).setLevel(level)


def _read_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse a backtest's arguments, and check that freqtrade can read their config."""
    flags = parsed(arguments)
    read_config(config_files(flags))
    return flags


def _refuse_unreadable(config: dict[str, Any]) -> None:
    """Refuse what freqtrade makes a path of, and fails on, before it checks the config."""
    for key, value in flattened(config):
        if isinstance(value, str) and "\0" in value:
            raise UserError(f"The config's {key} holds a NUL character (\\u0000). Remove it.")
    exchange = config.get("exchange", {})
    if not isinstance(exchange, dict) or not isinstance(exchange.get("name", ""), str):
        raise UserError('The config\'s exchange.name must be text, such as "binance".')


def require_freqai(config: Config) -> None:
    """Refuse a config in which FreqAI is off."""
    if not config.get("freqai", {}).get("enabled"):
        raise UserError(
            'The config has no "freqai" block with "enabled": true. For a strategy that does not '
            "use FreqAI, `freqai-ppo switch` writes one."
        )
