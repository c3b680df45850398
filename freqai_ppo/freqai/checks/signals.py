"""A strategy's way from the predictions to its signals, tried before anything is trained."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from freqtrade.constants import DEFAULT_DATAFRAME_COLUMNS
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.agent.predictions import labels
from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import MOST_LEVELS
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.checks.rows import check_indicators, row_dates
from freqai_ppo.freqai.features.strategy_copy import Overlay, detach_containers, with_provider
from freqai_ppo.freqai.users_code import (
    CALLBACKS,
    SIGNALS,
    Place,
    is_users,
    is_users_file,
    texts_in,
)
from freqai_ppo.text import command_line, printable

_LABEL = re.compile(r"&-?\w[-\w.%/]*")


def has_custom_signals(strategy: IStrategy) -> bool:
    """Say whether the strategy may do other than the agent's table says, before any callback."""
    methods = (getattr(strategy, name) for name in ("populate_indicators", *SIGNALS))
    return any(map(is_users, methods)) or not strategy.use_exit_signal


def try_signals(idle: DataFrame, pair: str, strategy: IStrategy) -> None:
    """Run the strategy from its candles to its signals, and raise for what would stop it later.

    `idle` is what `freqai.start` returns while there is no agent.
    """
    strategy_copy = with_provider(strategy)
    try:
        with naming_old_columns(strategy):
            frame = indicators_with(idle, pair, strategy_copy)
            strategy_copy.ft_advise_signals(frame, {"pair": pair})
    except UserError:
        raise
    except Exception:
        return  # it may need the other pairs, or a prediction. If not, freqtrade will show it.


def indicators_with(predicted: DataFrame, pair: str, strategy_copy: Any) -> DataFrame:
    """Run a copy's `populate_indicators`, in which `freqai.start` returns this frame."""
    dates = row_dates(predicted)

    def start(dataframe: DataFrame, *_: Any, **__: Any) -> DataFrame:
        check_indicators(strategy_copy, pair, dates, dataframe)
        return predicted.copy()

    detach_containers(strategy_copy)
    strategy_copy.freqai = Overlay(strategy_copy.freqai, start=start)
    candles = predicted[DEFAULT_DATAFRAME_COLUMNS].copy()
    frame = strategy_copy.advise_indicators(candles, {"pair": pair})
    check_indicators(strategy_copy, pair, dates, frame)
    return frame


@contextmanager
def naming_old_columns(strategy: IStrategy) -> Iterator[None]:
    """Turn a failed read of a feature, or of another model's column, into an error with the fix."""
    try:
        yield
    except (KeyError, AttributeError) as error:
        for name in names_in(error):
            if is_old(name, strategy) or name.startswith("%"):
                raise UserError(_missing(name, strategy, place_of(error))) from error
        raise


def names_in(error: Exception) -> list[str]:
    """Return the names that an error quotes, as pandas does those of missing columns."""
    return re.findall(r"'([^']+)'", str(error))


def is_old(column: str, strategy: IStrategy) -> bool:
    """Say whether a column's name shows that another FreqAI model made it."""
    if column in unlabelled_outputs(strategy):
        return True
    ours = labels(MOST_LEVELS)
    # An f-string can name a column of ours by its beginning, as in "&-action_if_".
    begins_ours = column.endswith("_") and any(label.startswith(column) for label in ours)
    return bool(_LABEL.fullmatch(column)) and not (column in ours or begins_ours)


def unlabelled_outputs(strategy: IStrategy) -> list[str]:
    """Return the columns that another FreqAI model makes beside those of its labels."""
    return ["DI_values", *(lookup(strategy.config, "freqai.extra_returns_per_train") or ())]


def place_of(error: BaseException) -> Place | None:
    """Return the last line of the user's code that led to an error."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users_file(Path(frame.filename)):
            return Place(Path(frame.filename), frame.lineno or 0)
    return None


def stale_reads(strategy: IStrategy) -> str | None:
    """Return a warning that names each callback's line that reads another model's column.

    Nothing else would show it: freqtrade lets a callback fail, and goes on.
    """
    texts = texts_in(strategy, *CALLBACKS)
    lines = [f"\n  {use.place}" for use in texts if is_old(use.name, strategy)]
    if not lines:
        return None
    return (
        f"{strategy.get_strategy_name()} reads another model's columns, which hold no prediction "
        f"here:{''.join(dict.fromkeys(lines))}"
    )


def not_an_agent_strategy(strategy: IStrategy) -> str:
    """Return the message for a strategy that was not written for this model, with the fix."""
    name = strategy.get_strategy_name()
    command = ["freqai-ppo", "switch"]
    for path in strategy.config.get("config_files", [])[:1]:
        command += ["-c", path]
    return (
        f"{name} is no subclass of freqai_ppo.AgentStrategy, so it cannot carry out an agent's "
        f"decisions. Make it one, or run: {command_line([*command, '-s', name])}"
    )


def _missing(column: str, strategy: IStrategy, place: Place | None) -> str:
    """Return the message for a strategy that reads a column which its frame lacks."""
    reads = f"{strategy.get_strategy_name()} reads {printable(column)}"
    where = f"\n  {place}\n" if place else " "
    if column.startswith("%"):
        return (
            f"{reads}, but FreqAI has dropped the features by then.{where}Add it to "
            "rl_config.keep_features."
        )
    return (
        f"{reads}, a column of another FreqAI model, which this one does not make.{where}"
        f"Read one of {', '.join(labels(0))}, or add the column before that line."
    )
