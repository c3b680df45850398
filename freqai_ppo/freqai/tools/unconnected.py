"""freqtrade's class of the user's exchange, with the stored pairs as its markets and no network."""

import re
from typing import Any, NoReturn
from urllib.parse import urlsplit

import ccxt
from freqtrade import exchange as exchanges
from freqtrade.constants import Config
from freqtrade.exchange import MAP_EXCHANGE_CHILDCLASS, Binance, Exchange

from freqai_ppo.errors import UserError
from freqai_ppo.freqai.market import stored_pairs

_PAIR = re.compile(r"([\w-]+)/([\w-]+)(?::([\w-]+))?")
_FEE, _LEVERAGE = 0.0005, 100
_FILES = ("mark_ohlcv_price", "mark_ohlcv_timeframe", "funding_fee_timeframe")
_TIER = {
    "minNotional": 0,
    "maxNotional": 1e15,
    "maintenanceMarginRate": 0.005,
    "maxLeverage": _LEVERAGE,
    "info": {"cum": 0},
}


def unconnected(config: Config) -> Exchange:
    """It has yet to validate the config."""
    kind: Any = _class_of(config)

    class Unconnected(kind):
        def reload_markets(self, *_: Any, **__: Any) -> None:
            fees = self._api.fees
            self._api.set_markets([_market(fees, *match.groups()) for match in _known(config)])
            self._markets = self._api.markets

        def load_leverage_tiers(self) -> dict[str, list[dict]]:
            if not issubclass(kind, Binance):
                return {pair: [_TIER] for pair in self.markets}
            # freqtrade ships these, and refuses a listed pair without. One that is not stored
            # may well not be listed.
            unstored = self.markets.keys() - stored_pairs(config)
            return {pair: [_TIER] for pair in unstored} | super().load_leverage_tiers()

        def additional_exchange_init(self) -> None:
            """It asks about the account."""

    config["dry_run"] = True
    exchange = Unconnected(config, validate=False)
    exchange._api.fetch = exchange._api_async.fetch = _refuse
    exchange.reload_markets()
    Exchange.fill_leverage_tiers(exchange)  # OKX's own asks for prices
    return exchange


def terms_of(config: Config) -> dict[str, Any]:
    """What a config that runs as Binance must keep of its own exchange: the fee, and the files."""
    kind, futures = _class_of(config), config.get("trading_mode", "spot") != "spot"
    api = getattr(ccxt, config["exchange"]["name"].lower(), ccxt.Exchange)()
    options = Exchange._ft_has_default | kind._ft_has | kind._ft_has_futures
    files = {key: options[key] for key in _FILES}
    own = files | config["exchange"].get("_ft_has_params", {})
    fee = _fee(api.fees, futures) if config.get("fee") is None else config["fee"]
    return {"fee": fee, "exchange": {"_ft_has_params": own}}


def _class_of(config: Config) -> Any:
    name = config["exchange"]["name"].lower()
    return getattr(exchanges, MAP_EXCHANGE_CHILDCLASS.get(name, name).title(), Exchange)


def _fee(fees: dict[str, Any], futures: bool) -> float:
    """The taker's, from ccxt's own table of the exchange."""
    kinds = ("linear", "swap", "contract") if futures else ("spot",)
    tables = (fees.get(kind) or {} for kind in (*kinds, "trading"))
    return next(filter(None, (table.get("trading", table).get("taker") for table in tables)), _FEE)


def _refuse(url: str, *_: Any, **__: Any) -> NoReturn:
    raise UserError(
        f"This command reaches no exchange, and the setup asks one for {urlsplit(url).path}. "
        "Try the backtest itself."
    )


def _known(config: Config) -> list[re.Match[str]]:
    pairs = [
        f"BTC/{config['stake_currency']}",  # with no market, freqtrade blames the connection
        *config["exchange"]["pair_whitelist"],
        *config["freqai"]["feature_parameters"]["include_corr_pairlist"],
        *stored_pairs(config),  # last, since the whitelist is matched whatever its case
    ]
    return list(filter(None, map(_PAIR.fullmatch, {pair.upper(): pair for pair in pairs}.values())))


def _market(fees: dict[str, Any], base: str, quote: str, settle: str | None) -> dict[str, Any]:
    symbol, futures = f"{base}/{quote}" + f":{settle}" * bool(settle), bool(settle)
    return {
        **{"id": symbol, "symbol": symbol, "base": base, "quote": quote, "settle": settle},
        **{"type": "swap" if futures else "spot", "spot": not futures, "swap": futures},
        **{"contract": futures, "linear": futures, "inverse": False, "contractSize": 1},
        **{"active": True, "taker": _fee(fees, futures), "maker": _fee(fees, futures), "info": {}},
        "precision": {"price": 1e-10, "amount": 1e-8},
        "limits": {"leverage": {"max": _LEVERAGE}, "amount": {}, "cost": {}},
    }
