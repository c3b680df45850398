"""Answers to the few public Binance requests that freqtrade makes in a backtest or a dry run."""

from collections.abc import Mapping
from typing import Any

from freqai_ppo.market.candles import seconds_of
from freqai_ppo.replay.faults import Serving
from freqai_ppo.replay.feed import CandleFeed, NotInFeedError
from freqai_ppo.replay.limits import Limits

# By the first part of a request's path, the kind of market that it is about
_KINDS = {"api": "spot", "fapi": "futures", "dapi": "inverse"}
# By our path, ccxt's names of Binance's APIs: all of them, so that none leads to the real exchange
_APIS = {
    "api/v3": ("public", "private", "v1"),
    "fapi/v1": (
        "fapiPublic",
        "fapiPublicV2",
        "fapiPublicV3",
        "fapiData",
        "fapiPrivate",
        "fapiPrivateV2",
        "fapiPrivateV3",
    ),
    "dapi/v1": ("dapiPublic", "dapiPrivate", "dapiPrivateV2", "dapiData"),
    "other/v1": (
        "sapi",
        "sapiV2",
        "sapiV3",
        "sapiV4",
        "eapiPublic",
        "eapiPrivate",
        "papi",
        "papiV2",
    ),
}
# A user's proxy would be asked for loopback too.
_NO_PROXY = dict.fromkeys(("httpProxy", "httpsProxy", "socksProxy", "proxyUrl", "aiohttp_proxy"))
_FILTERS = [
    {"filterType": "PRICE_FILTER", "minPrice": "1e-10", "maxPrice": "1e9", "tickSize": "1e-10"},
    {"filterType": "LOT_SIZE", "minQty": "1e-6", "maxQty": "1e15", "stepSize": "1e-6"},
    {"filterType": "MIN_NOTIONAL", "minNotional": "5"},
]


def offline_config(url: str, limits: Limits) -> dict[str, Any]:
    """Return the part of a freqtrade config that points it at a replay exchange."""
    urls = {name: f"{url}/{path}" for path, names in _APIS.items() for name in names}
    exchange = {
        "name": "binance",
        "enable_ws": False,
        "only_from_ccxt": True,  # else downloads come from Binance's archive
        "ccxt_config": {"urls": {"api": urls}, "enableRateLimit": False, **_NO_PROXY},
        "ccxt_sync_config": dict(_NO_PROXY),
        "ccxt_async_config": dict(_NO_PROXY),
    }
    # freqtrade knows the size of each real exchange's pages, so it is told the imitated one's.
    pages = {"ohlcv_candle_limit": limits.page, "funding_fee_candle_limit": limits.funding_page}
    smaller_pages = {key: size for key, size in pages.items() if size < Limits.page}
    if smaller_pages:
        exchange["_ft_has_params"] = smaller_pages
    return {"dry_run": True, "fiat_display_currency": "", "exchange": exchange}


def answer(feed: CandleFeed, serving: Serving, path: str, query: Mapping[str, str]) -> Any:
    """Return the body of Binance's answer to a public request, such as /api/v3/klines."""
    api, _, endpoint = path.strip("/").split("/", 2)
    kind = _KINDS.get(api, api)
    match endpoint:
        case "time":
            return {"serverTime": int(1000 * feed.clock())}
        case "exchangeInfo":
            return {"symbols": [_market(base, quote, kind) for base, quote in feed.markets(kind)]}
        case "klines":
            return _klines(feed, serving, kind, query)
        case "markPriceKlines":
            return _klines(feed, serving, "mark", query)
        case "fundingRate":
            rates = serving.page(feed.funding(query["symbol"]), query, feed.clock(), None)
            return [
                {"symbol": query["symbol"], "fundingTime": int(1000 * at), "fundingRate": str(rate)}
                for at, rate in rates.tolist()
            ]
        case "depth":
            level = [[str(feed.price(query["symbol"], kind)), "1e15"]]  # any amount, at no spread
            return {"lastUpdateId": 1, "bids": level, "asks": level}
        case "ticker/24hr" if "symbol" in query:
            return _ticker(feed, query["symbol"], kind)
        case "ticker/24hr" | "ticker/bookTicker":
            listed = (base + quote for base, quote in feed.markets(kind))
            return [
                _ticker(feed, symbol, kind) for symbol in listed if feed.has_begun(symbol, kind)
            ]
    raise NotInFeedError(f"the replay exchange does not serve {path}")


def _ticker(feed: CandleFeed, symbol: str, kind: str) -> dict[str, Any]:
    """Return the price and the last 24 hours' figures, by which pair lists rank and filter."""
    last = feed.price(symbol, kind)
    figures = dict.fromkeys(("lastPrice", "bidPrice", "askPrice"), last)
    day = feed.last_day(symbol, kind)
    if len(day):  # else the pair's candles have ended
        _, opens, highs, lows, closes, volumes = day.T
        figures |= {
            "openPrice": opens[0],
            "highPrice": highs.max(),
            "lowPrice": lows.min(),
            "priceChange": last - opens[0],
            "priceChangePercent": 100 * (last / opens[0] - 1),
            "volume": volumes.sum(),
            "quoteVolume": volumes @ closes,
        }
    texts = {name: str(value) for name, value in figures.items()}
    return {"symbol": symbol, "closeTime": int(1000 * feed.clock()), **texts}


def _market(base: str, quote: str, kind: str) -> dict[str, Any]:
    """Describe a pair as Binance's `exchangeInfo` does."""
    market = {
        "symbol": base + quote,
        "baseAsset": base,
        "quoteAsset": quote,
        "status": "TRADING",
        "orderTypes": ["LIMIT", "MARKET"],
        "filters": _FILTERS,
    }
    if kind != "spot":
        market |= {"contractType": "PERPETUAL", "marginAsset": quote}
    return market


def _klines(feed: CandleFeed, serving: Serving, kind: str, query: Mapping[str, str]) -> list[list]:
    """Return a page of candles in Binance's form."""
    seconds = seconds_of(query["interval"])
    rows = serving.page(feed.candles(query["symbol"], kind, seconds), query, feed.clock(), seconds)
    unknown = ("0", 0, "0", "0")  # the quote volume, the count of trades, and the takers' volumes
    return [
        [int(1000 * start), *map(str, values), int(1000 * (start + seconds)) - 1, *unknown]
        for start, *values in rows.tolist()
    ]
