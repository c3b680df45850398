"""Generated candles and trades, on which a strategy can be run with no data and no exchange."""

import inspect
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import product
from typing import Any

import pandas as pd
from freqtrade.constants import Config
from freqtrade.data.dataprovider import DataProvider
from freqtrade.enums import RunMode
from freqtrade.persistence import LocalTrade
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.freqai.tools.watching import WatchedFrame
from freqai_ppo.hashing import digest
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.replay.folder import candles_of, reverting_prices

_END = pd.Timestamp("2024-01-01", tz="UTC")
_PROFITS = (-0.1, -0.01, 0.01, 0.1)
_AGES = (1, 100)  # candles


class MadeUpProvider(DataProvider):
    """Serves a random walk for any pair and timeframe."""

    def __init__(self, config: Config, candles: int) -> None:
        super().__init__(config, exchange=None)
        self.analysed = DataFrame()  # what the callbacks get
        self._candles = candles
        self._timeframe = config["timeframe"]
        currency = config["stake_currency"]
        self._pairs = [
            pair for pair in config["exchange"].get("pair_whitelist", []) if "*" not in pair
        ]
        self._pairs = self._pairs or [f"BTC/{currency}"]

    @property
    def runmode(self) -> RunMode:
        """A backtest's, in which a strategy asks no exchange."""
        return RunMode.BACKTEST

    def current_whitelist(self) -> list[str]:
        """Return the config's pairs."""
        return self._pairs

    def market(self, pair: str) -> dict[str, Any]:
        """Return the currencies in a pair's name."""
        base, _, rest = pair.partition("/")
        return {"symbol": pair, "base": base, "quote": rest.partition(":")[0]}

    def get_funding_rate_timeframe(self) -> str:
        """Return the usual one."""
        return "1h"

    def get_pair_dataframe(
        self, pair: str, timeframe: str | None = None, candle_type: str = ""
    ) -> DataFrame:
        """Return candles that are the same on every call."""
        timeframe = timeframe or self._timeframe
        seed = int(digest(pair, timeframe)[:7], 16)
        start = _END - pd.Timedelta(seconds=self._candles * seconds_of(timeframe))
        prices = reverting_prices(seed, self._candles, correlation=0, volatility=0.01)
        return candles_of(prices, start, timeframe, seed)

    historic_ohlcv = get_pair_dataframe

    def ohlcv(self, pair: str, timeframe: str | None = None, *_: Any, **__: Any) -> DataFrame:
        """Return the same candles."""
        return self.get_pair_dataframe(pair, timeframe)

    def get_analyzed_dataframe(self, pair: str, timeframe: str) -> tuple[DataFrame, datetime]:
        """Return `analysed`, as a frame that notes who reads it."""
        return WatchedFrame(self.analysed.copy()), datetime.now(UTC)


def calls(strategy: IStrategy, callback: str, frame: DataFrame) -> Iterator[dict[str, Any]]:
    """Yield a callback's arguments for trades of each side, age and profit, on several candles.

    The strategy's provider holds the frame up to that candle meanwhile.
    """
    provider: Any = strategy.dp
    pair = provider.current_whitelist()[0]
    names = list(inspect.signature(getattr(IStrategy, callback)).parameters)[1:]
    step = pd.Timedelta(seconds=seconds_of(strategy.timeframe))
    for back, (side, age, profit) in enumerate(product(("long", "short"), _AGES, _PROFITS)):
        provider.analysed = frame.iloc[: len(frame) - back]
        last = provider.analysed.iloc[-1]
        now = (last["date"] + step).to_pydatetime()
        trade = LocalTrade(
            pair=pair,
            is_short=side == "short",
            open_date=now - age * step.to_pytimedelta(),
            open_rate=last["close"] / (1 + profit if side == "long" else 1 - profit),
            amount=1.0,
            stake_amount=100.0,
            fee_open=0.0,
            fee_close=0.0,
            enter_tag="",
        )
        rates = ("rate", "current_rate", "proposed_rate", "current_entry_rate", "current_exit_rate")
        profits = ("current_profit", "current_entry_profit", "current_exit_profit")
        known = dict.fromkeys(rates, last["close"]) | dict.fromkeys(profits, profit)
        known |= {"pair": pair, "trade": trade, "side": side, "current_time": now, "amount": 1.0}
        known |= {"proposed_stake": 100.0, "min_stake": 1.0, "max_stake": 1e4, "leverage": 1.0}
        known |= {"proposed_leverage": 1.0, "max_leverage": 20.0, "exit_reason": "exit_signal"}
        known |= {"trade_duration": age, "dataframe": WatchedFrame(provider.analysed)}
        yield {name: known.get(name) for name in names if name != "kwargs"}
