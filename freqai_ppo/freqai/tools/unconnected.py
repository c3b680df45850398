"""freqtrade's class of the user's exchange, with the stored pairs as its markets and no network."""

import re
from typing import Any, NoReturn
from urllib.parse import urlsplit

import ccxt
from freqtrade import exchange as exchanges
from freqtrade.constants import Config
from freqtrade.exchange import MAP_EXCHANGE_CHILDCLASS, Binance, Exchange

from freqai_ppo.errors import UserError
from freqai_ppo.freqai.internals import async_ccxt_client, ccxt_client, set_markets
from freqai_ppo.freqai.market import stored_pairs, trading_mode

_PAIR = re.compile(r"(?P<base>[\w-]+)/(?P<quote>[\w-]+)(?::(?P<settle>[\w-]+))?")
_UNLISTED_FEE = 0.0005  # for an exchange whose fees ccxt does not know
_MOST_LEVERAGE = 100
_ONE_TIER = {
    "minNotional": 0,
    "maxNotional": 1e15,
    "maintenanceMarginRate": 0.005,
    "maxLeverage": _MOST_LEVERAGE,
    "info": {"cum": 0},
}
# The config's documented key that overrides freqtrade's options of an exchange
_OVERRIDES = "_ft_has_params"
# The options that say which files hold an exchange's funding
_FUNDING_OPTIONS = ("mark_ohlcv_price", "mark_ohlcv_timeframe", "funding_fee_timeframe")
# What ccxt's fee table calls futures: at Binance, at most exchanges, and at KuCoin
_FUTURES_SECTIONS = ("linear", "swap", "contract")


def unconnected(config: Config) -> Exchange:
    """Return the config's exchange, cut off from the network. It has not validated the config."""
    exchange_class: Any = _exchange_class(config)

    class Unconnected(exchange_class):
        def reload_markets(self, *_: Any, **__: Any) -> None:
            """List the pairs that the config names or the data folder holds."""
            fees = ccxt_client(self).fees
            set_markets(self, [_market(fees, **pair.groupdict()) for pair in _known_pairs(config)])

        def load_leverage_tiers(self) -> dict[str, list[dict]]:
            """Return Binance's real tiers, which freqtrade ships, or else one wide tier a pair."""
            if not issubclass(exchange_class, Binance):
                return {pair: [_ONE_TIER] for pair in self.markets}
            # freqtrade refuses a listed pair that has no tiers, and so must we. But a pair that is
            # not stored may well not be listed.
            unstored = self.markets.keys() - stored_pairs(config)
            return {pair: [_ONE_TIER] for pair in unstored} | super().load_leverage_tiers()

        def additional_exchange_init(self) -> None:
            """Skip the questions about the account."""

    config["dry_run"] = True
    exchange = Unconnected(config, validate=False)
    for client in (ccxt_client(exchange), async_ccxt_client(exchange)):
        client.fetch = _refuse_request  # every request of ccxt's goes through it
    exchange.reload_markets()
    Exchange.fill_leverage_tiers(exchange)  # OKX's own method asks for prices
    return exchange


def exchange_options(config: Config) -> dict[str, Any]:
    """Return freqtrade's options of the config's exchange, with the config's overrides."""
    is_futures = trading_mode(config) == "futures"
    options = _exchange_class(config).combine_ft_has(include_futures=is_futures)
    return {**options, **config["exchange"].get(_OVERRIDES, {})}


def kept_as_binance(config: Config) -> dict[str, Any]:
    """Return the config keys that keep an exchange's fee and funding files when run as Binance."""
    fee = config.get("fee")
    if fee is None:
        client_class = getattr(ccxt, config["exchange"]["name"].lower(), ccxt.Exchange)
        fee = _taker_fee(client_class().fees, is_futures=trading_mode(config) != "spot")
    options = exchange_options(config)
    overrides = {name: options[name] for name in _FUNDING_OPTIONS}
    overrides |= config["exchange"].get(_OVERRIDES, {})
    return {"fee": fee, "exchange": {_OVERRIDES: overrides}}


def _exchange_class(config: Config) -> type[Exchange]:
    """Return the class that freqtrade picks for an exchange. Its resolver gives only instances."""
    name = config["exchange"]["name"].lower()
    return getattr(exchanges, MAP_EXCHANGE_CHILDCLASS.get(name, name).title(), Exchange)


def _taker_fee(fees: dict[str, Any], *, is_futures: bool) -> float:
    """Return the taker's fee from ccxt's table of an exchange.

    ccxt has no call for this without the real markets: each exchange's parser reads its own layout.
    """
    sections = _FUTURES_SECTIONS if is_futures else ("spot",)
    for name in (*sections, "trading"):
        section = fees.get(name) or {}
        rates = section.get("trading", section)  # Binance and KuCoin nest them once more
        if rates.get("taker"):
            return rates["taker"]
    return _UNLISTED_FEE


def _refuse_request(url: str, *_: Any, **__: Any) -> NoReturn:
    raise UserError(
        f"This command reaches no exchange, and the setup asks one for {urlsplit(url).path}. "
        "Try the backtest itself."
    )


def _known_pairs(config: Config) -> list[re.Match[str]]:
    """Return the parts of each pair that the config names or that has candles, less patterns."""
    pairs = [
        f"BTC/{config['stake_currency']}",  # with no market, freqtrade blames the connection
        *config["exchange"]["pair_whitelist"],
        *config["freqai"]["feature_parameters"]["include_corr_pairlist"],
        *stored_pairs(config),
    ]
    # The whitelist is matched whatever its case, so the last spelling wins: the stored one.
    spellings = {pair.upper(): pair for pair in pairs}
    matches = (_PAIR.fullmatch(pair) for pair in spellings.values())
    return [match for match in matches if match]


def _market(fees: dict[str, Any], base: str, quote: str, settle: str | None) -> dict[str, Any]:
    """Describe a pair as ccxt does, with no steps or limits to speak of."""
    is_futures = settle is not None
    symbol = f"{base}/{quote}:{settle}" if is_futures else f"{base}/{quote}"
    fee = _taker_fee(fees, is_futures=is_futures)
    return {
        "id": symbol,
        "symbol": symbol,
        "base": base,
        "quote": quote,
        "settle": settle,
        "type": "swap" if is_futures else "spot",
        "spot": not is_futures,
        "swap": is_futures,
        "contract": is_futures,
        "linear": is_futures,
        "inverse": False,
        "contractSize": 1,
        "active": True,
        "taker": fee,
        "maker": fee,
        "precision": {"price": 1e-10, "amount": 1e-8},
        "limits": {"leverage": {"max": _MOST_LEVERAGE}, "amount": {}, "cost": {}},
        "info": {},
    }
