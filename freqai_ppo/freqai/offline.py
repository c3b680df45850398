"""Using freqtrade's own loaders from our commands."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pkgutil import iter_modules
from typing import Any

import freqtrade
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


def quieten_freqtrade(level: int) -> None:
    """Our command's answer would drown in the lines that freqtrade logs as it starts."""
    # It sets the level of its top logger again, but leaves those below alone.
    for part in iter_modules(freqtrade.__path__):
        logging.getLogger(f"freqtrade.{part.name}").setLevel(level)
    logging.getLogger("numexpr").setLevel(level)


def read_config(paths: Sequence[str]) -> dict[str, Any]:
    with plain_errors():
        return load_from_files(list(paths))


def backtest_config(arguments: Sequence[str]) -> Config:
    """What `freqtrade backtesting` would make of these arguments."""
    with plain_errors():
        parsed = Arguments(["backtesting", *arguments]).get_parsed_arg()
        config = setup_optimize_configuration(parsed, RunMode.BACKTEST)
    if not config.get("freqai", {}).get("enabled"):
        raise UserError('The config has no "freqai" block with "enabled": true.')
    first, dash, last = str(config.get("timerange") or "").partition("-")
    if not (first and dash and last):
        raise UserError("FreqAI needs a --timerange with both ends, such as 20240101-20240701.")
    return config


@contextmanager
def loaded_folds(config: Config) -> Iterator[tuple[Any, list[Any]]]:
    """The model, and the folds of the backtest that this config describes."""
    from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
    from freqtrade.optimize.backtesting import Backtesting

    from freqai_ppo.data.window import TooEarlyError
    from freqai_ppo.freqai.loading import load_pair, load_panel, splits_of
    from freqai_ppo.freqai.model import PPOModel

    config["freqai"]["activate_tensorboard"] = False
    with plain_errors():
        backtesting = Backtesting(config)
        strategy = backtesting.strategylist[0]
        backtesting._set_strategy(strategy)
        model, folds = strategy.freqai, []
        if not isinstance(model, PPOModel) or model.loop.settings.rl.frozen:
            raise UserError("Tuning needs --freqaimodel PPOMultiproc, and no rl_config.frozen.")
        for pair, candles in backtesting.load_bt_data()[0].items():
            dk = FreqaiDataKitchen(config, False, pair)
            own = load_pair(candles, dk, strategy, model.loop)[1]
            splits = splits_of(dk, model.loop.settings)
            panel = load_panel(own, splits, strategy, model.loop)
            for split in filter(panel.trades_in, splits):
                with suppress(TooEarlyError):
                    panel.window(split, model.loop.settings.training)
                    folds.append((panel, split))
            if panel.shared:
                break
    try:
        yield model, folds
    finally:
        model.shutdown()
        backtesting.exchange.close()
