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
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.checks.old_labels import CALLBACKS, SIGNALS, OldLabels
from freqai_ppo.freqai.checks.rows import check_indicators, row_dates
from freqai_ppo.freqai.checks.source import Place, code_of, is_users, is_users_file
from freqai_ppo.freqai.features.strategy_copy import Overlay, with_provider
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.text import command_line, printable


def has_own_signals(strategy: IStrategy) -> bool:
    return any(is_users(getattr(strategy, name)) for name in ("populate_indicators", *SIGNALS))


def try_signals(idle: DataFrame, pair: str, strategy: IStrategy) -> None:
    """Run the strategy from its candles to its signals, and raise for what would stop it later.

    `idle` is what `freqai.start` returns while there is no agent.
    """
    dates = row_dates(idle)

    def start(dataframe: DataFrame, *_: Any, **__: Any) -> DataFrame:
        check_indicators(strategy, pair, dates, dataframe)
        return idle.copy()

    about = {"pair": pair}
    copy = with_provider(strategy)
    copy.freqai = Overlay(strategy.freqai, start=start)
    try:
        with naming_old_columns(strategy):
            candles = idle[DEFAULT_DATAFRAME_COLUMNS].copy()
            frame = copy.advise_indicators(candles, about)
            check_indicators(strategy, pair, dates, frame)
            copy.ft_advise_signals(frame, about)
    except UserError:
        raise
    except Exception:
        return  # it may need the other pairs, or a prediction. If not, freqtrade will show it.


@contextmanager
def naming_old_columns(strategy: IStrategy) -> Iterator[None]:
    try:
        yield
    except (KeyError, AttributeError) as error:
        old = OldLabels(strategy)
        quoted = re.findall(r"'([^']+)'", str(error))
        if not (name := next((n for n in quoted if old.is_old(n) or n[0] == "%"), None)):
            raise
        raise UserError(_missing(name, strategy, place_of(error))) from error


def place_of(error: BaseException) -> Place | None:
    """The last line of the user's own that led to it."""
    places = (
        Place(Path(f.filename), f.lineno or 0) for f in traceback.extract_tb(error.__traceback__)
    )
    return next((place for place in reversed(list(places)) if is_users_file(place.file)), None)


def stale_reads(strategy: IStrategy) -> str | None:
    """freqtrade lets a callback fail and goes on, and `get` finds a default."""
    old, signals = OldLabels(strategy), code_of(strategy, *SIGNALS)
    read = {use.name for code in signals for use in code.reads()}
    ours = isinstance(strategy, AgentStrategy) or read.intersection(labels(0))
    methods = CALLBACKS if ours else (*SIGNALS, *CALLBACKS)
    if not (lines := [f"\n  {use.place}" for name in methods for use in old.uses(name)]):
        return None
    return (
        f"{strategy.get_strategy_name()} reads another model's columns, which hold no prediction "
        f"here:{''.join(dict.fromkeys(lines))}"
    )


def _missing(column: str, strategy: IStrategy, place: Place | None) -> str:
    name, where = strategy.get_strategy_name(), f"\n  {place}\n" if place else " "
    reads = f"{name} reads {printable(column)}"
    if column[0] == "%":
        return (
            f"{reads}, but FreqAI has dropped the features by then.{where}Add it to "
            "rl_config.keep_features."
        )
    if isinstance(strategy, AgentStrategy):
        fix = f"Read one of {', '.join(labels(0))}, or add the column before that line."
    else:
        configs = [word for path in strategy.config["config_files"][:1] for word in ("-c", path)]
        fix = f"Run: {command_line(['freqai-ppo', 'switch', *configs, '-s', name])}"
    return f"{reads}, a column of another FreqAI model, which this one does not make.{where}{fix}"
