"""freqtrade's wallet, and what its backtester booked in it."""

from pathlib import Path

from freqtrade.data.btanalysis import load_backtest_stats
from freqtrade.enums import RunMode
from freqtrade.strategy import IStrategy
from freqtrade.util import get_dry_run_wallet
from pandas import DataFrame

from freqai_ppo.errors import DAMAGE
from freqai_ppo.evaluation.wallet import Wallet

_UNLIMITED_SLOTS = 10**6
_TRADE_COLUMNS = {
    "pair": str,
    "is_short": bool,
    "open_timestamp": int,  # Unix time in milliseconds
    "close_timestamp": int,
    "profit_abs": float,
    "leverage": float,
}


def wallet_of(strategy: IStrategy) -> Wallet:
    """Return the starting balance, the stake and the slots that freqtrade trades with."""
    config = strategy.config
    tradable = 1.0 if "available_capital" in config else config["tradable_balance_ratio"]
    if strategy.dp.runmode == RunMode.LIVE and strategy.wallets:
        balance = strategy.wallets.get_starting_balance() / tradable
    else:
        balance = get_dry_run_wallet(config)
    stake = config["stake_amount"]
    slots = strategy.max_open_trades  # -1 or infinity for no limit
    return Wallet(
        currency=config["stake_currency"],
        balance=float(balance),
        capital=float(config.get("available_capital", balance)),
        tradable=float(tradable),
        stake=None if stake == "unlimited" else float(stake),
        slots=int(slots) if 0 < slots < _UNLIMITED_SLOTS else _UNLIMITED_SLOTS,
        pairs=list(strategy.dp.current_whitelist()),
    )


def booked_trades(export: Path, strategy: str, during: float) -> DataFrame | None:
    """Return the trades of freqtrade's last stored result, in the columns of our own trades.

    Return None unless that result is of a backtest that was running at the Unix time `during`.
    """
    try:
        results = load_backtest_stats(export if export.is_dir() else export.parent)
        result = results["strategy"][strategy]
    except (OSError, *DAMAGE):
        return None
    if not result["backtest_run_start_ts"] <= int(during) <= result["backtest_run_end_ts"]:
        return None
    trades = DataFrame(result["trades"], columns=list(_TRADE_COLUMNS)).astype(_TRADE_COLUMNS)
    return DataFrame(
        {
            "pair": trades["pair"],
            "short": trades["is_short"],
            "opened": trades["open_timestamp"] // 1000,
            "closed": trades["close_timestamp"] // 1000,
            "profit": trades["profit_abs"],
            "leverage": trades["leverage"],
        }
    )
