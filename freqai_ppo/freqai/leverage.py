"""The one leverage that an agent trains at, and whether the strategy keeps to it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.features.strategy_copy import with_provider

_USUAL = {"current_time": datetime(2024, 1, 1, tzinfo=UTC), "current_rate": 1.0, "entry_tag": None}
_OTHERS = (
    {"current_time": datetime(2025, 7, 19, 17, 30, tzinfo=UTC)},
    {"current_rate": 1e5},
    {"entry_tag": "edge"},
    {"entry_tag": "no_edge"},
)


def leverage_of(pair: str, strategy: IStrategy, most: float) -> float:
    """As before any candle is analysed, so that a bot's never differs from its backtest's."""
    try:
        wanted = {_asked(strategy, pair, most, side=side) for side in ("long", "short")}
    except Exception as error:
        raise UserError(
            f"The strategy's leverage() fails before any candle is analysed ({error!r}). The agent "
            "trains at one leverage: return your usual one when there is no dataframe yet."
        ) from error
    if len(wanted) > 1:
        logger.warning("%s: leverage differs by side, and the agent trains with the higher.", pair)
    return min(max(*wanted, 1.0), float(most))


def leverage_varies(strategy: IStrategy, pairs: Sequence[str]) -> bool:
    """Whether it reads candles, or answers by the time, the price or the tag."""
    if str(strategy.config.get("trading_mode", "spot")) == "spot":
        return False
    reads: list[None] = []
    answers = set()
    pair = next(iter(pairs), "")
    for other in ({}, *_OTHERS):
        with suppress(Exception):  # `leverage_of` names that
            answers.add(_asked(strategy, pair, 100, lambda: reads.append(None), **other))
    return bool(reads) or len(answers) > 1


def _asked(
    strategy: IStrategy,
    pair: str,
    most: float,
    on_read: Callable[[], None] = lambda: None,
    **own: Any,
) -> float:
    def analysed(*_: Any, **__: Any) -> tuple[DataFrame, datetime]:
        on_read()
        return DataFrame(), datetime.fromtimestamp(0, UTC)

    def candles(*arguments: Any, **options: Any) -> DataFrame:
        on_read()
        return strategy.dp.get_pair_dataframe(*arguments, **options)

    copy = with_provider(strategy, get_analyzed_dataframe=analysed, get_pair_dataframe=candles)
    given = _USUAL | {"side": "long"} | own
    return float(copy.leverage(pair=pair, proposed_leverage=1.0, max_leverage=most, **given))
