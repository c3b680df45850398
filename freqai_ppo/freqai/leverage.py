"""The one leverage that an agent trains at, and whether the strategy keeps to it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.features.strategy_copy import with_provider

# The trade that `leverage()` is asked about, and changes to it that must not change the answer
_USUAL_TRADE = {
    "current_time": datetime(2024, 1, 1, tzinfo=UTC),
    "current_rate": 1.0,
    "entry_tag": None,
    "side": "long",
}
_VARIATIONS = (
    {"current_time": datetime(2025, 7, 19, 17, 30, tzinfo=UTC)},
    {"current_rate": 1e5},
    {"entry_tag": "edge"},
    {"entry_tag": "no_edge"},
)
_HIGH_LEVERAGE = 100


def leverage_of(pair: str, strategy: IStrategy, most: float) -> float:
    """Return the leverage that the strategy wants for a pair, within 1 and `most`.

    It is asked as before any candle is analysed, so that a bot's answer is its backtest's.
    """
    probe = _LeverageProbe(strategy)
    try:
        answers = {probe.ask(pair, most, side=side) for side in ("long", "short")}
    except Exception as error:
        raise UserError(
            f"The strategy's leverage() fails before any candle is analysed ({error!r}). The agent "
            "trains at one leverage: return your usual one when there is no dataframe yet."
        ) from error
    if len(answers) > 1:
        logger.warning("%s: leverage differs by side, and the agent trains with the higher.", pair)
    return min(max(*answers, 1.0), float(most))


def leverage_varies(strategy: IStrategy, pairs: Sequence[str]) -> bool:
    """Say whether `leverage()` reads candles, or answers by the time, the price or the tag."""
    if str(strategy.config.get("trading_mode", "spot")) == "spot":
        return False
    probe = _LeverageProbe(strategy)
    pair = pairs[0] if pairs else ""
    answers = set()
    for variation in ({}, *_VARIATIONS):
        with suppress(Exception):  # `leverage_of` tells the user of a failure
            answers.add(probe.ask(pair, _HIGH_LEVERAGE, **variation))
    return probe.has_read_candles or len(answers) > 1


class _LeverageProbe:
    """Calls a strategy's `leverage()` on a copy, and notes whether it looks at candles."""

    def __init__(self, strategy: IStrategy) -> None:
        self._strategy = strategy
        self.has_read_candles = False

    def ask(self, pair: str, most: float, **variation: Any) -> float:
        """Return the leverage for the usual trade, with these of its arguments changed."""
        copy = with_provider(
            self._strategy,
            get_analyzed_dataframe=self._nothing_analysed,
            get_pair_dataframe=self._candles,
        )
        trade = _USUAL_TRADE | variation
        return float(copy.leverage(pair=pair, proposed_leverage=1.0, max_leverage=most, **trade))

    def _nothing_analysed(self, *_: Any, **__: Any) -> tuple[DataFrame, datetime]:
        self.has_read_candles = True
        return DataFrame(), datetime.fromtimestamp(0, UTC)

    def _candles(self, *arguments: Any, **options: Any) -> DataFrame:
        self.has_read_candles = True
        return self._strategy.dp.get_pair_dataframe(*arguments, **options)
