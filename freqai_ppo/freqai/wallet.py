"""freqtrade's wallet, and what its backtester booked in it."""

from pathlib import Path

from freqtrade.data.btanalysis import load_backtest_stats
from freqtrade.enums import RunMode
from freqtrade.strategy import IStrategy
from freqtrade.util import get_dry_run_wallet
from pandas import DataFrame

from freqai_ppo.errors import DAMAGE
from freqai_ppo.evaluation.wallet import Wallet

_ANY_NUMBER = 10**6  # of slots
_BOOKED = {
    "pair": "pair",
    "is_short": "short",
    "open_timestamp": "opened",
    "close_timestamp": "closed",
    "profit_abs": "profit",
    "leverage": "leverage",
}


def wallet_of(strategy: IStrategy) -> Wallet:
    config, stake, slots = (
        strategy.config,
        strategy.config["stake_amount"],
        strategy.max_open_trades,
    )
    tradable = 1.0 if "available_capital" in config else config["tradable_balance_ratio"]
    balance = get_dry_run_wallet(config)
    if strategy.dp.runmode == RunMode.LIVE and strategy.wallets:
        balance = strategy.wallets.get_starting_balance() / tradable
    return Wallet(
        currency=config["stake_currency"],
        balance=float(balance),
        capital=float(config.get("available_capital", balance)),
        tradable=float(tradable),
        stake=None if stake == "unlimited" else float(stake),
        slots=int(slots) if 0 < slots < _ANY_NUMBER else _ANY_NUMBER,
        pairs=list(strategy.dp.current_whitelist()),
    )


def booked_trades(export: Path, strategy: str, during: float) -> DataFrame | None:
    """As `Account.trades`, if the last stored result is of a backtest that ran at this time."""
    try:
        result = load_backtest_stats(export if export.is_dir() else export.parent)
        own = result["strategy"][strategy]
    except (OSError, *DAMAGE):
        return None
    if not own["backtest_run_start_ts"] <= int(during) <= own["backtest_run_end_ts"]:
        return None
    trades = DataFrame(own["trades"], columns=list(_BOOKED)).rename(columns=_BOOKED)
    trades = trades.astype(
        {
            "pair": str,
            "short": bool,
            "opened": int,
            "closed": int,
            "profit": float,
            "leverage": float,
        }
    )
    return trades.assign(opened=trades["opened"] // 1000, closed=trades["closed"] // 1000)
