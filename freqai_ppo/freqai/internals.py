"""Every use of freqtrade's private names, so that a new freqtrade breaks one place.

Each function says why no public call does its job. `tests/freqai/test_internals.py` tries each on
the installed freqtrade, and fails if another file reaches for a private name.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from freqtrade.configuration import TimeRange
from freqtrade.constants import Config, PairWithTimeframe
from freqtrade.data.history.datahandlers import IDataHandler
from freqtrade.exchange import Exchange
from freqtrade.resolvers import IResolver
from freqtrade.strategy import IStrategy
from pandas import DataFrame, concat

if TYPE_CHECKING:  # a bot has no other need to load the backtester, nor that to load a bot
    from freqtrade.freqtradebot import FreqtradeBot
    from freqtrade.optimize.backtesting import Backtesting
    from freqtrade.worker import Worker

# Private methods of FreqAI's model that its `__init__` calls, so that an override takes effect.
CALLED_PRIVATE_METHODS = frozenset({"_set_train_queue"})


def exchange_of(strategy: IStrategy) -> Exchange:
    """Return the exchange that a strategy trades on.

    The data provider passes on only a few of its calls: not fees, leverage tiers or options.
    """
    exchange = strategy.dp._exchange
    assert exchange, "the strategy's data provider has no exchange"
    return exchange


def backtester_config(strategy: IStrategy) -> Config:
    """Return the config that the backtester copies into its result.

    With `--strategy-list`, `strategy.config` is a copy. Only the data provider has the original.
    """
    return strategy.dp._config


def backtested_pairs() -> list[str]:
    """Return the list whose order the backtester follows on a candle. Call it in `bot_loop_start`.

    It is a local variable, and no callback can choose among a candle's entries.
    """
    return _callers_variable("time_pair_generator", "pairs")


def trade_in_order(pairs: list[str]) -> None:
    """Have a bot try this loop's entries in this order. Call it in the strategy's `analyze`.

    A strategy is never given the bot. The list that it is given is the pair list's own, which
    other threads read.
    """
    _callers_variable("process", "self").active_pair_whitelist = pairs


def _callers_variable(function: str, name: str) -> Any:
    """Return a local variable of the nearest of freqtrade's calls to this function."""
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith("freqtrade."):
            return frame.f_locals[name]
        frame = frame.f_back
    raise LookupError(f"freqtrade's {function} is not among the callers.")


def worker_pausing_with(
    pause: Callable[["FreqtradeBot", float], None], flags: dict[str, Any]
) -> "Worker":
    """Start a bot that calls `pause` with itself and the seconds, where it would sleep for them.

    No setting or callback reaches the time between two loops.
    """
    from freqtrade.worker import Worker

    class Paused(Worker):
        def _sleep(self, sleep_duration: float) -> None:  # type: ignore[override]
            pause(self.freqtrade, sleep_duration)

    return Paused(flags)


def drop_timed_jobs(bot: "FreqtradeBot") -> None:
    """Cancel a bot's jobs by the clock, which sum up funding and note the wallet for FreqUI.

    No setting turns them off.
    """
    bot._schedule.clear()


def add_candle(exchange: Exchange, series: PairWithTimeframe, candle: DataFrame) -> None:
    """Add the next closed candle to a series that a bot holds, so that it asks for no page.

    Cleaning each page would take a third of a rehearsal's time, and no setting asks for less.
    """
    _, timeframe, kind = series
    most = exchange.ohlcv_candle_limit(timeframe, kind) + exchange._startup_candle_count
    held = exchange._klines[series].tail(most - 1)
    candle = candle.assign(date=candle["date"].astype(held["date"].dtype))
    exchange._klines[series] = concat([held, candle], ignore_index=True)
    exchange._pairs_last_refresh_time[series] = 1000 * int(candle["date"].iat[0].timestamp())


def detach_caches(strategy_copy: IStrategy) -> None:
    """Stop a shallow copy of a strategy from sharing the original's cached frames.

    freqtrade caches `@informative` frames and order flow by pair. A copy that runs on other
    candles would read and overwrite the running bot's, and no setting turns these caches off.
    """
    strategy_copy._ft_informative_cache = None
    strategy_copy._cached_grouped_trades_per_pair = {}


def start_strategy(backtesting: "Backtesting", strategy: IStrategy) -> None:
    """Give a strategy the backtester's data and wallet, then load its model and run `bot_start`.

    The only public call that does this, `backtest_one_strategy`, goes on to the whole backtest.
    """
    backtesting._set_strategy(strategy)


def find_class(resolver: type[IResolver], folder: Path, name: str) -> type | None:
    """Return the class of this name that freqtrade would load from a folder, if there is one.

    `load_object` also makes an instance, and a model writes files as it is made.
    `search_all_objects` imports every file, with torch, LightGBM and XGBoost.
    """
    return resolver._search_object(folder, object_name=name)[0]


def candle_file(handler: IDataHandler, datadir: Path, series: PairWithTimeframe) -> Path:
    """Return the path of a series' file. A handler's public calls never reveal it."""
    return handler._pair_data_filename(datadir, *series)


def read_candle_file(
    handler: IDataHandler, series: PairWithTimeframe, span: TimeRange | None = None
) -> DataFrame:
    """Return a series' rows as they are stored: those within `span`, and perhaps others too.

    `ohlcv_load` regroups all rows, and warns whenever the file does not cover the span, as is
    usual for a bot that fetches the rest.
    """
    pair, timeframe, candle_type = series
    return handler._ohlcv_load(pair, timeframe, span, candle_type)


async def fetch_candle_page(
    exchange: Exchange, series: PairWithTimeframe, since_ms: int | None
) -> list[list]:
    """Ask once for one page of a series, and return its rows. `None` asks for the newest page.

    `get_historic_ohlcv` fetches all pages up to now, retries by itself, and skips a page that
    fails, which would leave a hole without a word.
    """
    retries = 0
    answer = await exchange._async_get_candle_history(*series, since_ms, count=retries)
    return answer[3]


def ccxt_client(exchange: Exchange) -> Any:
    """Return the ccxt object by which an exchange loads markets and works out fees.

    freqtrade offers no way to set markets without asking the exchange for them.
    """
    return exchange._api


def async_ccxt_client(exchange: Exchange) -> Any:
    """Return the ccxt object by which an exchange fetches candles.

    It alone holds the rate limit and, once freqtrade has blanked the config, the API keys.
    """
    return exchange._api_async


def set_markets(exchange: Exchange, markets: list[dict[str, Any]]) -> None:
    """Give an exchange these markets, in ccxt's form. `reload_markets` would ask the network."""
    client = ccxt_client(exchange)
    client.set_markets(markets)
    exchange._markets = client.markets
