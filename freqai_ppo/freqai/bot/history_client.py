"""Single pages of history, on a connection of their own.

freqtrade's has one lock, which the trading loop needs, and is closed under any call at a reload.
"""

import asyncio
import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import Any

import ccxt
from freqtrade.constants import Config, PairWithTimeframe
from freqtrade.enums import CandleType
from freqtrade.exceptions import FreqtradeException
from freqtrade.exchange import Exchange

from freqai_ppo.errors import StoppedError, UserError
from freqai_ppo.freqai.internals import async_ccxt_client, fetch_candle_page
from freqai_ppo.live.series import RefusedError
from freqai_ppo.text import printable

PAUSES = (0, 1, 2, 4, 8, 16)  # seconds before each try, while the exchange is busy or away
_THREAD = "freqai-ppo-history"
_LONG_AGO = 1  # Unix time in milliseconds
# Errors by which the exchange says that the request itself is at fault
_BAD_REQUESTS = (ccxt.BadRequest, ccxt.NotSupported)
# Errors that say nothing about the page, however long they last
_NO_LIMITS = (ccxt.OperationFailed, ccxt.AuthenticationError, ccxt.OperationRejected)


class Pages:
    """Fetch pages of candles or funding, in a thread that the connection never leaves."""

    def __init__(self, config: Config, trading: Exchange) -> None:
        self._config = config
        self._trading = trading
        self._connection: Exchange | None = None
        self._thread = ThreadPoolExecutor(1, _THREAD)
        self._stopped = threading.Event()
        self._limits: set[str] = set()  # the words of bad requests that have outlasted a pause
        # They would warn of each failed request, and tell a live bot's log that it is a dry run.
        for name in ("freqtrade.exchange.common", "freqtrade.exchange.exchange"):
            logging.getLogger(name).addFilter(_is_of_another_thread)

    def limit(self, series: PairWithTimeframe) -> int:
        """Return the rows in a page of old candles, of which some exchanges give fewer."""
        _, timeframe, kind = series
        return self._trading.ohlcv_candle_limit(timeframe, kind, _LONG_AGO)

    def page(self, series: PairWithTimeframe, since: float) -> list[list]:
        """Return the rows from this Unix time on. Faults are waited out, for half a minute.

        Raises `RefusedError` at the limit of the exchange's history, and else `UserError`.
        """
        for tries, pause in enumerate(PAUSES, 1):
            if self._stopped.wait(pause):
                raise StoppedError
            # ccxt has one class for many server faults and for limits that it does not know.
            # Such an error is a limit only if it comes back while the newest page is served.
            is_serving = tries == len(PAUSES) and self._is_serving(series)
            try:
                return self._ask(series, since)
            except FreqtradeException as error:
                cause = error.__cause__ or error
                reason = printable(str(cause))[:160]
                if isinstance(cause, _BAD_REQUESTS) or cause is error:
                    words = re.sub(r"\d", "", reason)
                    if tries > 1 or words in self._limits:
                        self._limits.add(words)
                        raise RefusedError(reason) from error
                elif is_serving and not isinstance(cause, _NO_LIMITS):
                    raise RefusedError(reason) from error
        raise UserError(
            f"The exchange does not answer for the history of {series[0]} ({reason}). The pages "
            "so far are kept."
        )

    def close(self) -> None:
        """Close the connection. A page in flight is dropped."""
        if not self._stopped.is_set():
            self._stopped.set()
            self._thread.submit(lambda: self._connection and self._connection.close())
            self._thread.shutdown()

    def _is_serving(self, series: PairWithTimeframe) -> bool:
        """Return whether the exchange answers for the series' newest page."""
        try:
            self._ask(series, None)
        except FreqtradeException:
            return False
        return True

    def _ask(self, series: PairWithTimeframe, since: float | None) -> list[list]:
        """Ask once for a page, in the connection's thread. `None` asks for the newest."""
        return self._thread.submit(self._fetch, series, since).result()

    def _fetch(self, series: PairWithTimeframe, since: float | None) -> list[list]:
        if self._stopped.is_set():
            raise StoppedError
        if not self._connection:
            self._connection = _connect(self._config, self._trading)
        connection = self._connection
        async_ccxt_client(connection).set_markets_from_exchange(async_ccxt_client(self._trading))
        since_ms = None if since is None else int(1000 * since)
        request = fetch_candle_page(connection, series, since_ms)
        return connection.loop.run_until_complete(self._unless_stopped(request))

    async def _unless_stopped(self, request: Any) -> list[list]:
        """Await a request, and cancel it once the connection is to be closed."""
        task = asyncio.ensure_future(request)
        while not task.done():
            await asyncio.wait([task], timeout=0.1)
            if self._stopped.is_set():
                task.cancel()
        if task.cancelled():
            raise StoppedError
        return task.result()


def _connect(config: Config, trading: Exchange) -> Exchange:
    """Return a second connection to the bot's exchange, which never asks about the account."""
    exchange_class: Any = type(trading)
    trading_client = async_ccxt_client(trading)

    class ForHistory(exchange_class):
        def ohlcv_candle_limit(
            self, timeframe: str, candle_type: CandleType, since_ms: int | None = None
        ) -> int:
            # freqtrade and ccxt differ by a day on when Bitget's candles are old. On that day, a
            # request for the larger page of recent candles gets only its last rows.
            return trading.ohlcv_candle_limit(timeframe, candle_type, _LONG_AGO)

    settings = deepcopy(config["exchange"]) | {"enable_ws": False}
    # At half the allowed rate, since trading shares the limit.
    pace = {"rateLimit": 2 * trading_client.rateLimit}
    settings["ccxt_async_config"] = settings.get("ccxt_async_config", {}) | pace
    # freqtrade has blanked the config's keys, and outside a dry run it would ask for the account.
    connection = ForHistory(config | {"exchange": settings, "dry_run": True}, validate=False)
    if trading.get_option("always_require_api_keys"):  # even for candles
        for name in trading_client.requiredCredentials:
            setattr(async_ccxt_client(connection), name, getattr(trading_client, name, None))
    return connection


def _is_of_another_thread(record: logging.LogRecord) -> bool:
    return not (record.threadName or "").startswith(_THREAD)
