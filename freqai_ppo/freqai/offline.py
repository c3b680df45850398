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
from freqai_ppo.freqai.config import OURS, check_timerange, models_folder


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


def environment_config() -> dict[str, Any]:
    """What the FREQTRADE__* variables set. They override every file."""
    return environment_vars_to_dict()


def read_config(paths: Sequence[str]) -> dict[str, Any]:
    with plain_errors():
        return deep_merge_dicts(environment_config(), load_from_files(list(paths)) if paths else {})


def backtest_config(arguments: Sequence[str], log_level: int = logging.ERROR) -> Config:
    """What `freqtrade backtesting` would make of these arguments."""
    with plain_errors(), _quiet_freqtrade(log_level):
        config = _with_freqai(setup_optimize_configuration(parsed(arguments), RunMode.BACKTEST))
    if config.get("freqai_backtest_live_models"):
        raise UserError("This command does not take --freqai-backtest-live-models.")
    check_timerange(config)
    models_folder(config)
    return config | {OURS: True}


def undated_config(arguments: Sequence[str]) -> Config:
    """The same, where no timerange is needed."""
    with plain_errors(), _quiet_freqtrade(logging.ERROR):
        return _with_freqai(setup_utils_configuration(parsed(arguments), RunMode.UTIL_NO_EXCHANGE))


def parsed(arguments: Sequence[str], command: str = "backtesting") -> dict[str, Any]:
    return Arguments([command, *arguments]).get_parsed_arg()


def _with_freqai(config: Config) -> Config:
    if not config.get("freqai", {}).get("enabled"):
        raise UserError('The config has no "freqai" block with "enabled": true.')
    return config
