"""A Binance futures account on the replay exchange, so that a bot can run with dry_run false."""

import hmac
import json
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from urllib.parse import urlencode

import freqtrade

from freqai_ppo.replay.server import RejectedError, ReplayExchange

KEYS = {"key": "made-up-key", "secret": "made-up-secret"}
FEE = 0.0005  # Binance's for a taker
# A dry run reads these. A live bot asks the exchange.
_TIERS = Path(freqtrade.__file__).parent / "exchange" / "binance_leverage_tiers.json"


@dataclass
class Position:
    amount: float = 0.0  # coins, negative for a short
    price: float = 0.0  # of its entry
    leverage: int = 1
    changes: list = field(default_factory=list)  # Unix time, and the amount from then on

    @property
    def margin(self):
        return abs(self.amount) * self.price / self.leverage

    def amount_at(self, time):
        return next((amount for since, amount in reversed(self.changes) if since <= time), 0.0)


class Account:
    """It fills market orders at the feed's price, and charges fees and funding.

    `shares` gives, by an order's number from 1, how much of it fills before it expires. An order
    with a share of 0 is rejected.
    """

    def __init__(self, feed, balance=10_000, shares=None):
        self._feed = feed
        self._cash = balance  # without funding
        self._shares = {int(number): share for number, share in (shares or {}).items()}
        self._numbers = count(1)
        self._positions = defaultdict(Position)
        self._orders = {}

    def answer(self, method, endpoint, query):
        match method, endpoint:
            case "GET", "positionSide/dual":
                return {"dualSidePosition": False}
            case "GET", "multiAssetsMargin":
                return {"multiAssetsMargin": False}
            case "GET", "capital/config/getall" | "margin/allPairs" | "margin/isolated/allPairs":
                return []
            case "GET", "leverageBracket":
                return self._brackets()
            case "GET", "account":
                return self._balance()
            case "GET", "positionRisk":
                return [self._risk(symbol) for symbol in self._positions]
            case "GET", "income":
                since = int(query.get("startTime", 0))
                return [paid for paid in self._funding(query["symbol"]) if paid["time"] >= since]
            case "POST", "marginType":
                return {"code": 200, "msg": "success"}
            case "POST", "leverage":
                self._positions[query["symbol"]].leverage = int(query["leverage"])
                return {"symbol": query["symbol"], "leverage": int(query["leverage"])}
            case "POST", "order":
                return self._place(query)
            case "GET", "order":
                return self._orders[int(query["orderId"])]
            case "GET", "allOrders":
                return self._orders_of(query)
            case "GET", "userTrades":
                return [_trade_of(order) for order in self._orders_of(query)]
        raise RejectedError(-1020, f"The account does not serve {method} {endpoint}.")

    def statement(self):
        amounts = {symbol: position.amount for symbol, position in self._positions.items()}
        return {"balance": self._wallet(), "amounts": amounts}

    def _place(self, query):
        number = next(self._numbers)
        share = self._shares.get(number, 1)
        if query["type"] != "MARKET":
            raise RejectedError(-1116, "Invalid orderType.")
        if not share:
            raise RejectedError(-2019, "Margin is insufficient.")
        symbol = query["symbol"]
        price = self._feed.price(symbol, "futures")
        filled = round(share * float(query["quantity"]), 6)
        change = filled if query["side"] == "BUY" else -filled
        held = self._positions[symbol].amount
        reduces = held * change < 0 and filled <= abs(held)
        if reduces != (query.get("reduceOnly") == "true"):
            raise RejectedError(-2022, "ReduceOnly Order is rejected.")
        self._fill(self._positions[symbol], change, price)
        self._orders[number] = {
            "orderId": number,
            "symbol": symbol,
            "status": "FILLED" if share == 1 else "EXPIRED",
            "type": "MARKET",
            "side": query["side"],
            "positionSide": "BOTH",
            "reduceOnly": reduces,
            "price": "0",
            "avgPrice": str(price),
            "origQty": query["quantity"],
            "executedQty": str(filled),
            "cumQuote": str(filled * price),
            "time": int(1000 * self._feed.clock()),
            "updateTime": int(1000 * self._feed.clock()),
        }
        return self._orders[number]

    def _fill(self, position, change, price):
        amount = round(position.amount + change, 6)
        if position.amount * change < 0:
            self._cash -= change * (price - position.price)
        else:
            position.price = (position.amount * position.price + change * price) / amount
        self._cash -= FEE * abs(change) * price
        position.amount = amount
        position.changes.append((self._feed.clock(), amount))

    def _orders_of(self, query):
        since = int(query.get("startTime", 0))
        orders = self._orders.values()
        return [o for o in orders if o["symbol"] == query["symbol"] and o["time"] >= since]

    def _funding(self, symbol):
        marks = dict(self._feed.candles(symbol, "mark", 3600)[:, :2].tolist())
        position = self._positions[symbol]
        return [
            {
                "symbol": symbol,
                "incomeType": "FUNDING_FEE",
                "asset": "USDT",
                "income": str(-position.amount_at(time) * marks[time] * rate),
                "time": int(1000 * time),
            }
            for time, rate in self._feed.funding(symbol).tolist()
            if position.amount_at(time)
        ]

    def _wallet(self):
        payments = (paid for symbol in list(self._positions) for paid in self._funding(symbol))
        return self._cash + sum(float(paid["income"]) for paid in payments)

    def _unrealised(self, symbol):
        position = self._positions[symbol]
        return position.amount * (self._feed.price(symbol, "futures") - position.price)

    def _balance(self):
        wallet = self._wallet()
        margin = sum(position.margin for position in self._positions.values())
        figures = {
            "walletBalance": wallet,
            "marginBalance": wallet + sum(map(self._unrealised, self._positions)),
            "initialMargin": margin,
            "availableBalance": wallet - margin,
        }
        updated = int(1000 * self._feed.clock())
        return {"assets": [{"asset": "USDT", "updateTime": updated, **_texts(figures)}]}

    def _risk(self, symbol):
        position = self._positions[symbol]
        price = self._feed.price(symbol, "futures")
        side = 1 if position.amount > 0 else -1
        figures = {
            "positionAmt": position.amount,
            "entryPrice": position.price if position.amount else 0,
            "markPrice": price,
            "notional": position.amount * price,
            "unRealizedProfit": self._unrealised(symbol),
            "liquidationPrice": position.price * (1 - side / position.leverage),
            "initialMargin": position.margin,
            "isolatedWallet": position.margin,
            "isolatedMargin": position.margin + self._unrealised(symbol),
        }
        return {"symbol": symbol, "positionSide": "BOTH", **_texts(figures)}

    def _brackets(self):
        tiers = json.loads(_TIERS.read_text("utf-8"))
        return [
            {
                "symbol": base + quote,
                "brackets": [tier["info"] for tier in tiers[f"{base}/{quote}:{quote}"]],
            }
            for base, quote in self._feed.markets("futures")
        ]


class TradingExchange(ReplayExchange):
    """The replay exchange with an account, which answers only to requests signed with KEYS."""

    def __init__(self, feed, account, serving=None):
        super().__init__(feed, serving=serving)
        self.account = account
        self.config["dry_run"] = False
        self.config["exchange"] |= KEYS
        self._lock = threading.Lock()

    def answer(self, method, path, query):
        if "signature" not in query:
            return super().answer(method, path, query)
        signed = urlencode({name: value for name, value in query.items() if name != "signature"})
        expected = hmac.new(KEYS["secret"].encode(), signed.encode(), "sha256").hexdigest()
        if query["signature"] != expected:
            raise RejectedError(-1022, "Signature for this request is not valid.")
        with self._lock:
            answer = self.account.answer(method, path.strip("/").split("/", 2)[2], query)
            if (method, path) == ("POST", "/fapi/v1/order"):
                print(f"Account {json.dumps(self.account.statement())}\n", end="", flush=True)
        return answer


def _trade_of(order):
    return {
        "id": order["orderId"],
        "orderId": order["orderId"],
        "symbol": order["symbol"],
        "side": order["side"],
        "price": order["avgPrice"],
        "qty": order["executedQty"],
        "quoteQty": order["cumQuote"],
        "commission": str(FEE * float(order["cumQuote"])),
        "commissionAsset": "USDT",
        "maker": False,
        "time": order["time"],
    }


def _texts(figures):
    return {name: f"{value:.8f}" for name, value in figures.items()}
