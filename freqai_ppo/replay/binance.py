"""Answers to the few public Binance requests that freqtrade makes in a backtest or a dry run."""

from collections.abc import Mapping
from typing import Any

from freqai_ppo.market.candles import seconds_of
from freqai_ppo.replay.faults import Conduct
from freqai_ppo.replay.feed import CandleFeed, NotInFeedError
from freqai_ppo.replay.limits import Limits

_KINDS = {"api": "spot", "fapi": "futures", "dapi": "inverse"}
_SAPI = ("sapi", "sapiV2", "sapiV3", "sapiV4")
# Every API that ccxt knows, so that no request can reach the real exchange.
_APIS = {
    "api/v3": ("public", "private", "v1"),
    "fapi/v1": (
        *("fapiPublic", "fapiPublicV2", "fapiPublicV3", "fapiData"),
        *("fapiPrivate", "fapiPrivateV2", "fapiPrivateV3"),
    ),
    "dapi/v1": ("dapiPublic", "dapiPrivate", "dapiPrivateV2", "dapiData"),
    "other/v1": (*_SAPI, "eapiPublic", "eapiPrivate", "papi", "papiV2"),
}
# A user's proxy would be asked for loopback too.
_NO_PROXY = dict.fromkeys(("httpProxy", "httpsProxy", "socksProxy", "proxyUrl", "aiohttp_proxy"))
_FILTERS = [
    {"filterType": "PRICE_FILTER", "minPrice": "1e-10", "maxPrice": "1e9", "tickSize": "1e-10"},
    {"filterType": "LOT_SIZE", "minQty": "1e-6", "maxQty": "1e15", "stepSize": "1e-6"},
    {"filterType": "MIN_NOTIONAL", "minNotional": "5"},
]


def offline_config(url: str, limits: Limits) -> dict[str, Any]:
    """The part of a freqtrade config that points it at a replay exchange."""
    urls = {name: f"{url}/{path}" for path, names in _APIS.items() for name in names}
    # freqtrade knows each exchange's pages.
    pages = {"ohlcv_candle_limit": limits.page, "funding_fee_candle_limit": limits.funding_page}
    smaller = {key: size for key, size in pages.items() if size < Limits.page}
    return {
        "dry_run": True,
        "fiat_display_currency": "",
        "exchange": {
            "name": "binance",
            "enable_ws": False,
            "only_from_ccxt": True,
            "ccxt_config": {"urls": {"api": urls}, "enableRateLimit": False, **_NO_PROXY},
            **{f"ccxt_{kind}_config": dict(_NO_PROXY) for kind in ("sync", "async")},
            **({"_ft_has_params": smaller} if smaller else {}),
        },
    }


def answer(feed: CandleFeed, conduct: Conduct, path: str, query: Mapping[str, str]) -> Any:
    api, _, endpoint = path.strip("/").split("/", 2)
    kind = _KINDS.get(api, api)
    match endpoint:
        case "time":
            return {"serverTime": int(1000 * feed.clock())}
        case "exchangeInfo":
            return {"symbols": [_market(*market, kind) for market in feed.markets(kind)]}
        case "klines":
            return _klines(feed, conduct, kind, query)
        case "markPriceKlines":
            return _klines(feed, conduct, "mark", query)
        case "fundingRate":
            rates = conduct.page(feed.funding(query["symbol"]), query, feed.clock(), None)
            return [
                {"symbol": query["symbol"], "fundingTime": int(1000 * at), "fundingRate": str(rate)}
                for at, rate in rates.tolist()
            ]
        case "depth":
            level = [[str(feed.price(query["symbol"], kind)), "1e15"]]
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
    names = {"symbol": base + quote, "baseAsset": base, "quoteAsset": quote}
    contract = {} if kind == "spot" else {"contractType": "PERPETUAL", "marginAsset": quote}
    orders = {"orderTypes": ["LIMIT", "MARKET"], "filters": _FILTERS}
    return {**names, "status": "TRADING", **orders, **contract}


def _klines(feed: CandleFeed, conduct: Conduct, kind: str, query: Mapping[str, str]) -> list[list]:
    seconds = seconds_of(query["interval"])
    rows = conduct.page(feed.candles(query["symbol"], kind, seconds), query, feed.clock(), seconds)
    return [
        [int(1000 * start), *map(str, values), int(1000 * (start + seconds)) - 1, "0", 0, "0", "0"]
        for start, *values in rows.tolist()
    ]
