"""Carrying out target exposures and a volatility target with freqtrade's stake callbacks."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy

from freqai_ppo.agent.predictions import VOLATILITY, size_column
from freqai_ppo.errors import logger
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.risk import stake_share

_FULL_STAKE = "freqai_ppo_full_stake"  # a key of a trade's custom data


class Stakes:
    """Turn an agent's target exposures into stakes, and shrink those of volatile pairs.

    An exposure is a trade's stake at cost, over its full stake: what freqtrade proposed, less what
    the volatility target took. It moves in `levels` equal steps.
    """

    def __init__(self, levels: int, volatility_target: float | None) -> None:
        self.levels = levels
        self.volatility_target = volatility_target
        self._full_stakes: dict[str, float] = {}  # by pair, at its last entry
        self._warned = False

    def entry(self, strategy: IStrategy, pair: str, proposed: float, least: float | None) -> float:
        """Return a new trade's stake: at least one step, and at least the exchange's `least`."""
        self._full_stakes[pair] = proposed
        if least and proposed / self.levels < least and not self._warned:
            self._warned = True
            logger.warning(
                "%s: a step of %.4g is below the exchange's least stake of %.4g, so sizes will "
                "differ from the agent's. Raise stake_amount, or lower rl_config.sizing.levels.",
                pair,
                proposed / self.levels,
                least,
            )
        frame, _ = strategy.dp.get_analyzed_dataframe(pair, strategy.timeframe)
        steps = self._steps_of(frame[size_column(0)].iat[-1])
        return max(proposed * steps / self.levels, least or 0)

    def by_risk(self, strategy: IStrategy) -> Callable[..., float]:
        """Return a strategy's `custom_stake_amount`, with the volatility target's share taken.

        An override would not do, since a user's need not call its base's.
        """
        callback = strategy.custom_stake_amount

        @wraps(callback)
        def custom_stake_amount(*by_place: Any, **arguments: Any) -> float:
            stake = callback(*by_place, **arguments)
            # freqtrade names every argument. Any other call is the user's own.
            if by_place or not stake or arguments["entry_tag"] == "force_entry":
                return stake
            pair = arguments["pair"]
            proposed = arguments["proposed_stake"]
            least = arguments["min_stake"] or 0.0
            # freqtrade refuses an order below the least, and with sizing each step is one.
            least_share = least * max(self.levels, 1) / proposed
            share = min(max(self._share(strategy, pair), least_share), 1.0)
            self._full_stakes[pair] = proposed * share
            return max(stake * share, min(stake, least))

        return custom_stake_amount

    def adjustment(self, strategy: IStrategy, trade: Trade, now: datetime) -> float | None:
        """Return the stake to add to a trade, or below zero to take from it.

        A trade is resized at most once for each candle, and never on one that closes it.
        """
        step = self._full_stake(strategy, trade) / self.levels
        frame, _ = strategy.dp.get_analyzed_dataframe(trade.pair, strategy.timeframe)
        if frame.empty or trade.has_open_orders:
            return None
        candle = timedelta(seconds=seconds_of(strategy.timeframe))
        decided_at = frame["date"].iat[-1] + candle
        last_fill = trade.date_last_filled_utc
        is_carried_out = last_fill is not None and last_fill >= decided_at
        is_outdated = now >= decided_at + candle
        is_leaving = frame["exit_short" if trade.is_short else "exit_long"].iat[-1]
        if is_leaving or is_carried_out or is_outdated:
            return None
        held = min(max(round(trade.stake_amount / step), 1), self.levels)
        wanted = self._steps_of(frame[size_column(-held if trade.is_short else held)].iat[-1])
        if wanted == held:
            return None
        return wanted * step - trade.stake_amount

    def _share(self, strategy: IStrategy, pair: str) -> float:
        """Return the share of a stake that the target leaves a pair on its last candle."""
        assert self.volatility_target
        frame, _ = strategy.dp.get_analyzed_dataframe(pair, strategy.timeframe)
        return float(stake_share(frame[VOLATILITY].iat[-1], self.volatility_target))

    def _steps_of(self, exposure: float) -> int:
        """Return an exposure in steps. Only a signal closes a trade, so it is at least one."""
        return max(round(abs(exposure) * self.levels), 1)

    def _full_stake(self, strategy: IStrategy, trade: Trade) -> float:
        """Return a trade's full stake. One that varies is stored in it."""
        configured = strategy.config["stake_amount"]
        is_fixed = configured != "unlimited" and not strategy.config.get("amend_last_stake_amount")
        if is_fixed and not self.volatility_target:
            return configured
        stake = trade.get_custom_data(_FULL_STAKE)
        if stake is None:
            stake = self._full_stakes.get(trade.pair, trade.stake_amount)
            trade.set_custom_data(_FULL_STAKE, stake)
        return stake
