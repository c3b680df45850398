"""A bot's history through the real classes of freqtrade and ccxt, with imitated answers."""

import json
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import ccxt
import ccxt.async_support
import numpy as np
import pandas as pd
import pytest
import time_machine
from freqtrade.data.history import get_datahandler
from freqtrade.enums import CandleType, RunMode
from freqtrade.resolvers import ExchangeResolver

from freqai_ppo.data.data_warnings import DataWarnings
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.bot import history_client
from freqai_ppo.freqai.bot.history import History
from freqai_ppo.freqai.bot.history_client import Pages
from freqai_ppo.live.series import RefusedError
from freqai_ppo.replay.limits import LIMITS
from harness.user_dir import BTC

HOUR = 3600
DAY = 86400
NOW = 1_800_000_000 // DAY * DAY
HOURLY = (BTC, "1h", CandleType.FUTURES)
MARKET = {
    **{"id": "BTCUSDT", "symbol": BTC, "base": "BTC", "quote": "USDT", "settle": "USDT"},
    **{"type": "swap", "spot": False, "swap": True, "contract": True, "linear": True},
    **{"inverse": False, "option": False, "stock": False, "baseName": "BTC", "info": {}},
}
SERVER_ERROR = {"retCode": 10016, "retMsg": "Server error."}
BAD_KEY = {"retCode": 10003, "retMsg": "API key is invalid."}
BAD_REQUEST = {"retCode": 10001, "retMsg": "The start is too early."}


class Wire:
    """It stands in for ccxt's HTTP requests, so that none is sent."""

    def __init__(self):
        self.asked = []
        self.fault = lambda query: None

    def fetch(self, api, url, method="GET", headers=None, body=None):
        query = dict(parse_qsl(urlsplit(url).query))
        self.asked.append(url)
        fault = self.fault(query)
        if fault:
            api.handle_errors(200, "", url, method, {}, json.dumps(fault), fault, {}, None)
        if api.id == "bybit":
            start = int(query.get("start", 1000 * (NOW - DAY)))
            return {"result": {"list": candles(start, 1000 * NOW, HOUR)[:1000]}}
        if api.id == "bitget":
            step = api.parse_timeframe(query["granularity"].lower())
            return {"data": candles(int(query["startTime"]), int(query["endTime"]), step)}
        return []


def candles(start, end, step):
    first = -(-start // (1000 * step)) * 1000 * step
    return [[str(at), "2", "3", "1", "2", "5", "5"] for at in range(first, end, 1000 * step)]


@pytest.fixture(autouse=True)
def wire(monkeypatch):
    wire = Wire()

    async def fetch(*arguments):
        return wire.fetch(*arguments)

    async def at_once(*_):
        pass

    monkeypatch.setattr(ccxt.async_support.Exchange, "fetch", fetch)
    monkeypatch.setattr(ccxt.async_support.Exchange, "throttle", at_once)
    monkeypatch.setattr(ccxt.Exchange, "fetch", lambda *_: pytest.fail("It asked for the account."))
    monkeypatch.setattr(history_client, "PAUSES", [0] * len(history_client.PAUSES))
    with time_machine.travel(NOW + 1, tick=False):
        yield wire


@pytest.fixture
def live_bot(tmp_path):
    """Return a maker of a live bot's config, whose keys are blanked, and of its exchange."""

    def live_bot(name, mode="futures", **keys):
        config = {
            "exchange": {"name": name, "enable_ws": False},
            "trading_mode": mode,
            "margin_mode": "isolated" if mode == "futures" else "",
            "stake_currency": "USDT",
            "runmode": RunMode.LIVE,
            "dry_run": True,
            "datadir": tmp_path,
        }
        with_keys = config["exchange"] | keys
        trading = ExchangeResolver.load_exchange(config, exchange_config=with_keys, validate=False)
        trading._api_async.set_markets([MARKET])
        options = trading._api_async.options  # which the loading of markets would add to
        options.update(dict.fromkeys(options.get("marketHelperProps", [])))
        config["dry_run"] = False
        return config, stack.enter_context(closing(trading))

    with ExitStack() as stack:
        yield live_bot


class Bot:
    """A history, and freqtrade's file of one series."""

    def __init__(self, config, trading, timeframe="1h"):
        self.series = (BTC, timeframe, CandleType.FUTURES)
        self.data_warnings = DataWarnings()
        provider = SimpleNamespace(
            _exchange=trading, available_pairs=[], ohlcv=lambda *_, **__: pd.DataFrame()
        )
        strategy = SimpleNamespace(config=config, dp=provider)
        self.history = History(strategy, config["datadir"] / "logs", self.data_warnings)
        self.handler = get_datahandler(config["datadir"])

    def download(self, first, last):
        """Write the file, as `download-data` would have. The times are in days back."""
        rows = np.array(candles(1000 * (NOW - first * DAY), 1000 * (NOW - last * DAY), HOUR), float)
        frame = pd.DataFrame(rows[:, 1:6], columns=["open", "high", "low", "close", "volume"])
        frame.insert(0, "date", pd.to_datetime(rows[:, 0], unit="ms", utc=True))
        self.handler.ohlcv_store(*self.series[:2], frame, CandleType.FUTURES)

    def fetch(self, days):
        start, end = (datetime.fromtimestamp(at, UTC) for at in (NOW - days * DAY, NOW))
        return self.history.candles(*self.series, start, end)

    def stored(self):
        return self.handler.ohlcv_load(*self.series, fill_missing=False, warn_no_data=False)

    def close(self):
        self.history.stop()
        self.history.close()


def before(days, fault):
    return lambda query: int(query.get("start", 1000 * NOW)) < 1000 * (NOW - days * DAY) and fault


@pytest.mark.parametrize("name", ["binance", "bitget", "bybit", "hyperliquid", "okx"])
def test_a_live_bots_page_is_one_public_request(live_bot, wire, name, caplog):
    config, trading = live_bot(name)
    with closing(Pages(config, trading)) as source, caplog.at_level("INFO"):
        source.page(HOURLY, NOW - 100 * DAY)
    assert len(wire.asked) == 1
    assert config["dry_run"] is False
    assert "dry_run" not in caplog.text


def test_an_exchange_that_wants_keys_for_its_candles_gets_them(live_bot, wire):
    with closing(Pages(*live_bot("luno", "spot", key="made-up", secret="too"))) as source:
        assert source.page((BTC, "1h", CandleType.SPOT), NOW - DAY) == []
    assert "candles" in wire.asked[0]


@pytest.mark.parametrize(
    ("fault", "times"), [(SERVER_ERROR, 5), (BAD_KEY, 5), (BAD_REQUEST, 1)], ids=str
)
def test_a_fault_that_passes_costs_no_candle(live_bot, wire, fault, times):
    faults = iter([None] * 2 + [fault] * times)
    wire.fault = lambda _: next(faults, None)
    with closing(Bot(*live_bot("bybit"))) as bot:
        assert len(bot.fetch(600)) == 600 * 24
    assert bot.data_warnings.take() == []


@pytest.mark.parametrize("fault", [lambda _: SERVER_ERROR, before(100, BAD_KEY)])
def test_an_outage_or_a_bad_key_is_never_taken_for_the_limit_of_history(live_bot, wire, fault):
    wire.fault = fault
    with closing(Bot(*live_bot("bybit"))) as bot:
        with pytest.raises(UserError, match="does not answer for the history"):
            bot.fetch(600)
        wire.fault = lambda _: None
        assert len(bot.fetch(600)) == 600 * 24


@pytest.mark.parametrize(("fault", "requests"), [(BAD_REQUEST, [2, 1]), (SERVER_ERROR, [7, 7])])
def test_an_error_that_only_old_pages_get_is_a_limit(live_bot, wire, fault, requests):
    wire.fault = before(100, fault)
    with closing(Pages(*live_bot("bybit"))) as source:
        for expected in requests:
            wire.asked.clear()
            with pytest.raises(RefusedError, match=fault["retMsg"]):
                source.page(HOURLY, NOW - 101 * DAY)
            assert len(wire.asked) == expected


@pytest.mark.parametrize(("timeframe", "a_day"), [("1m", 1440), ("5m", 288), ("15m", 96)])
def test_bitget_has_no_hole_where_its_recent_candles_end(live_bot, timeframe, a_day):
    with closing(Bot(*live_bot("bitget"), timeframe)) as bot:
        assert len(bot.fetch(33)) == 33 * a_day
    assert len(bot.stored()) == 33 * a_day


def test_the_span_between_an_old_download_and_the_bots_window_is_fetched_for_the_file(live_bot):
    with closing(Bot(*live_bot("bybit"))) as bot:
        bot.download(300, 200)
        bot.fetch(50)
        bot.history.store()
        assert len(bot.stored()) == 300 * 24


@pytest.mark.parametrize("fault", [BAD_REQUEST, SERVER_ERROR], ids=str)
def test_candles_that_do_not_join_the_file_stay_out_of_it_until_they_do(live_bot, wire, fault):
    wire.fault = before(100, fault)
    with closing(Bot(*live_bot("bybit"))) as bot:
        bot.download(300, 200)
        assert 197 * 24 <= len(bot.fetch(300)) <= 200 * 24
        bot.history.store()
    assert len(bot.stored()) == 100 * 24

    wire.fault = lambda _: None
    wire.asked.clear()
    with closing(Bot(*live_bot("bybit"))) as bot:
        bot.fetch(90)
        assert wire.asked == []
        bot.history.store()
    assert len(bot.stored()) == 300 * 24


def test_the_file_serves_what_follows_a_log_that_ends_early(live_bot, wire):
    with closing(Bot(*live_bot("bybit"))) as bot:
        start, end = (datetime.fromtimestamp(NOW - days * DAY, UTC) for days in (300, 280))
        bot.history.candles(*bot.series, start, end)
        bot.download(280, 0)
        wire.fault = before(100, BAD_REQUEST)
        assert len(bot.fetch(300)) == 300 * 24


@pytest.mark.parametrize("name", LIMITS)
def test_the_tables_pages_are_those_that_freqtrade_asks_for(live_bot, name):
    limits = LIMITS[name]
    with closing(Pages(*live_bot(name, "spot"))) as source:
        assert source.limit((BTC, "1h", CandleType.SPOT)) == limits.page
    if name != "kraken":
        with closing(Pages(*live_bot(name))) as source:
            assert source.limit((BTC, "1h", CandleType.FUNDING_RATE)) == limits.funding_page


def test_hyperliquids_funding_ends_with_the_candles_that_are_its_mark_prices(live_bot):
    _, trading = live_bot("hyperliquid")
    assert trading.get_option("mark_ohlcv_price") == "futures"
    assert trading.get_option("mark_ohlcv_timeframe") == "1h"
    assert LIMITS["hyperliquid"].funding_days == LIMITS["hyperliquid"].candles // 24
