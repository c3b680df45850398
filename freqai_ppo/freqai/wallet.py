"""freqtrade's wallet, and the trades that it booked there."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from freqtrade.constants import Config
from freqtrade.enums import TRADE_MODES, ExitType, RunMode
from freqtrade.persistence import LocalTrade, Order
from freqtrade.strategy import IStrategy
from freqtrade.util import get_dry_run_wallet

from freqai_ppo.config.fields import lookup
from freqai_ppo.evaluation.booked import (
    BY_CUSTOM_EXIT,
    BY_ROI,
    BY_TRAILING_STOP,
    BookedOrder,
    BookedTrade,
)
from freqai_ppo.freqai.internals import exchange_of
from freqai_ppo.freqai.users_code import is_users
from freqai_ppo.market.wallet import UNLIMITED_SLOTS, LeastOrder, Wallet, next_stake

_FREQTRADES_REASONS = {kind.value for kind in ExitType if kind != ExitType.CUSTOM_EXIT}
_BACKTESTS_RESERVE = -0.05  # the stop-loss that the backtester's least stake allows for
_HUGE_PRICE = 1e15  # at which only the limit on the number of coins counts


class Money(NamedTuple):
    """What a wallet has for a new trade."""

    stake: float  # that freqtrade would propose, or 0 if too little is left
    free: float  # all that no trade ties up


def wallet_of(strategy: IStrategy) -> Wallet:
    """Return the starting balance, the stake and the slots that freqtrade trades with."""
    config = strategy.config
    tradable = _tradable(config)
    if strategy.dp.runmode == RunMode.LIVE and strategy.wallets:
        balance = strategy.wallets.get_starting_balance() / tradable
    else:
        balance = get_dry_run_wallet(config)
    pairs = list(strategy.dp.current_whitelist())
    target = lookup(config, "freqai.rl_config.volatility_target")
    return Wallet(
        currency=config["stake_currency"],
        balance=float(balance),
        capital=float(config.get("available_capital", balance)),
        tradable=tradable,
        stake=_fixed_stake(config),
        slots=slots_of(strategy),
        pairs=pairs,
        least_last_stake=_least_last_stake(config),
        volatility_target=float(target) if target else None,
        least_orders={pair: _least_order(pair, strategy) for pair in pairs} if target else {},
    )


def slots_of(strategy: IStrategy) -> int:
    """Return how many trades may be open at once."""
    slots = strategy.max_open_trades  # -1 or infinity for no limit
    return int(slots) if 0 < slots < UNLIMITED_SLOTS else UNLIMITED_SLOTS


def money_before(ended: Sequence[LocalTrade], strategy: IStrategy) -> Money:
    """Return what the wallet would have for a new trade, if these trades were still open."""
    assert strategy.wallets
    config = strategy.config
    profit = _tradable(config) * sum(trade.close_profit_abs or 0 for trade in ended)
    margin = sum(trade.stake_amount for trade in ended)
    total = strategy.wallets.get_total_stake_amount() - profit
    free = strategy.wallets.get_available_stake_amount() - profit - margin
    fixed = _fixed_stake(config) or 0.0
    stake = next_stake(total, free, fixed, slots_of(strategy), _least_last_stake(config))
    return Money(max(stake, 0.0), free)


def _tradable(config: Config) -> float:
    return 1.0 if "available_capital" in config else float(config["tradable_balance_ratio"])


def _fixed_stake(config: Config) -> float | None:
    return None if config["stake_amount"] == "unlimited" else float(config["stake_amount"])


def _least_last_stake(config: Config) -> float:
    amends = config.get("amend_last_stake_amount")
    return float(config["last_stake_amount_min_ratio"]) if amends else 1.0


def _least_order(pair: str, strategy: IStrategy) -> LeastOrder:
    """Return the exchange's smallest order on a pair, with the reserves that freqtrade adds."""
    stoploss = strategy.stoploss if strategy.dp.runmode in TRADE_MODES else _BACKTESTS_RESERVE

    def least_at(price: float) -> float:
        return exchange_of(strategy).get_min_pair_stake_amount(pair, price, stoploss) or 0.0

    return LeastOrder(value=least_at(0.0), coins=least_at(_HUGE_PRICE) / _HUGE_PRICE)


def booked_trade(trade: LocalTrade, strategy: IStrategy) -> BookedTrade | None:
    """Describe a trade of the backtester's or a bot's, or return None if no order has filled."""
    orders = [_booked_order(order, trade) for order in trade.select_filled_orders()]
    if not orders:
        return None
    # The backtester dates its last exits by a candle's open, which a finer candle's entry follows.
    times = accumulate((order.time for order in orders), max)
    orders = [replace(order, time=time) for order, time in zip(orders, times, strict=True)]
    leverage = float(trade.leverage or 1)
    funding = float(trade.funding_fees or 0)
    if trade.is_open:
        return BookedTrade(trade.pair, orders, leverage, funding)
    reason = trade.exit_reason or ""
    profit = float(trade.close_profit_abs or 0)
    ratio = float(trade.close_profit or 0)
    rule = _rule_of(reason, strategy)
    return BookedTrade(trade.pair, orders, leverage, funding, profit, ratio, reason, rule)


def _booked_order(order: Order, trade: LocalTrade) -> BookedOrder:
    adds = order.ft_order_side == trade.entry_side
    buys = adds != bool(trade.is_short)
    coins = float(order.safe_amount_after_fee)
    price = float(order.safe_price)
    fee_rate = trade.fee_open if adds else trade.fee_close
    return BookedOrder(
        time=int((order.order_filled_utc or order.order_date_utc).timestamp()),
        coins=coins if buys else -coins,
        price=price,
        fee=coins * price * float(fee_rate or 0),
    )


def _rule_of(reason: str, strategy: Any) -> str:
    """Return the rule of the strategy's own that gives this exit reason, or "" if none does."""
    if reason == ExitType.ROI.value:
        return BY_ROI
    # A stop that has followed a sized trade's mean price has this reason too.
    trails = strategy.trailing_stop or strategy.use_custom_stoploss
    if reason == ExitType.TRAILING_STOP_LOSS.value and trails:
        return BY_TRAILING_STOP
    is_known = reason in _FREQTRADES_REASONS or reason in strategy.exit_tags_seen
    if not is_known and is_users(strategy.custom_exit):
        return BY_CUSTOM_EXIT
    return ""
