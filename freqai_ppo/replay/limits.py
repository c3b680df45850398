"""What history each exchange serves. docs/bot.md has the same table, with its sources."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Limits:
    """How much history an exchange serves. None stands for all of it."""

    page: int = 1000  # candles in one answer
    candles: int | None = None  # how far back it goes, in candles of any timeframe
    funding_page: int = 1000
    funding_days: int | None = None
    refuses: bool = False  # whether asking for more is an error, and not an empty answer


LIMITS = {
    "binance": Limits(),
    "bitget": Limits(page=200, funding_page=100, funding_days=33),
    "bybit": Limits(funding_page=200),
    "gate": Limits(candles=10_000, funding_page=90, funding_days=180, refuses=True),
    # A payment needs a mark price, which there is one of the last 5,000 hourly candles.
    "hyperliquid": Limits(page=5000, candles=5000, funding_page=500, funding_days=208),
    "kraken": Limits(page=720, candles=720),
    "okx": Limits(page=300, funding_page=100, funding_days=90),
}
_ALIASES = {"gateio": "gate", "gateeu": "gate", "myokx": "okx", "okxus": "okx"}


def limits_of(config: Mapping[str, Any]) -> Limits:
    """Return the limits of a config's exchange. One that is not listed gets Binance's."""
    name = str(config["exchange"]["name"]).lower()
    return LIMITS.get(_ALIASES.get(name, name), Limits())
