"""Single pages of history, on a connection of their own.

freqtrade's has one lock, which the trading loop needs, and is closed under any call at a reload.
"""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import Any

import ccxt
from freqtrade.constants import Config, PairWithTimeframe
from freqtrade.exceptions import FreqtradeException
from freqtrade.exchange import Exchange
from freqtrade.resolvers import ExchangeResolver

from freqai_ppo.errors import StoppedError, UserError
from freqai_ppo.live.series import RefusedError
from freqai_ppo.text import printable

PAUSES = (0, 1, 2, 4, 8, 16)  # seconds before each try, while the exchange is busy or away
_THREAD = "freqai-ppo-history"


class Pages:
    def __init__(self, config: Config, trading: Exchange) -> None:
        self._config, self._trading = config, trading
        self._own: Exchange | None = None
        self._thread, self._stopped = ThreadPoolExecutor(1, _THREAD), threading.Event()
        logging.getLogger("freqtrade.exchange.common").addFilter(_is_not_ours)

    def limit(self, series: PairWithTimeframe) -> int:
        """For old candles, of which some exchanges give fewer."""
        return self._trading.ohlcv_candle_limit(series[1], series[2], 1)

    def page(self, series: PairWithTimeframe, since: float) -> list[list]:
        for pause in PAUSES:
            if self._stopped.wait(pause):
                raise StoppedError
            try:
                return self._thread.submit(self._fetch, series, since).result()
            except FreqtradeException as error:
                reason = printable(str(error.__cause__ or error))[:160]
                if not isinstance(error.__cause__, ccxt.OperationFailed):
                    raise RefusedError(reason) from error
        raise UserError(
            f"The exchange does not answer for the history of {series[0]} ({reason}). The pages "
            "so far are kept."
        )

    def close(self) -> None:
        """A page in flight is dropped."""
        if not self._stopped.is_set():
            self._stopped.set()
            self._thread.submit(lambda: self._own and self._own.close())
            self._thread.shutdown()

    def _fetch(self, series: PairWithTimeframe, since: float) -> list[list]:
        if self._stopped.is_set():
            raise StoppedError
        own = self._own = self._own or self._connect()
        own._api_async.set_markets_from_exchange(self._trading._api_async)
        request = own._async_get_candle_history(*series, int(1000 * since), count=0)
        return own.loop.run_until_complete(self._unless_stopped(request))[3]

    async def _unless_stopped(self, request: Any) -> Any:
        task = asyncio.ensure_future(request)
        while not (await asyncio.wait([task], timeout=0.1))[0]:
            if self._stopped.is_set():
                task.cancel()
        if task.cancelled():
            raise StoppedError
        return task.result()

    def _connect(self) -> Exchange:
        own = deepcopy(self._config["exchange"]) | {"enable_ws": False}
        # At half the allowed rate, since trading shares the limit.
        pace = {"rateLimit": 2 * self._trading._api_async.rateLimit}
        own["ccxt_async_config"] = own.get("ccxt_async_config", {}) | pace
        return ExchangeResolver.load_exchange(self._config | {"exchange": own}, validate=False)


def _is_not_ours(record: logging.LogRecord) -> bool:
    """freqtrade warns of each failed request. For these, one line says what came of them all."""
    return not (record.threadName or "").startswith(_THREAD)
