"""Carrying out an agent's target exposures with freqtrade's stake callbacks."""

from datetime import datetime, timedelta

from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy

from freqai_ppo.agent.predictions import size_column
from freqai_ppo.errors import logger
from freqai_ppo.market.candles import seconds_of

_FULL_STAKE = "freqai_ppo_full_stake"  # a key of a trade's custom data


class Stakes:
    """Turn an agent's target exposures into stakes.

    An exposure is a trade's stake at cost, over the full stake that freqtrade proposed for it. It
    moves in `levels` equal steps.
    """

    def __init__(self, levels: int) -> None:
        self.levels = levels
        self._proposed: dict[str, float] = {}  # by pair, at its last entry
        self._warned = False

    def entry(self, strategy: IStrategy, pair: str, proposed: float, least: float | None) -> float:
        """Return a new trade's stake: at least one step, and at least the exchange's `least`."""
        self._proposed[pair] = proposed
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

    def _steps_of(self, exposure: float) -> int:
        """Return an exposure in steps. Only a signal closes a trade, so it is at least one."""
        return max(round(abs(exposure) * self.levels), 1)

    def _full_stake(self, strategy: IStrategy, trade: Trade) -> float:
        """Return the stake that freqtrade proposed for a trade. One that varies is stored in it."""
        configured = strategy.config["stake_amount"]
        if configured != "unlimited" and not strategy.config.get("amend_last_stake_amount"):
            return configured
        stake = trade.get_custom_data(_FULL_STAKE)
        if stake is None:
            stake = self._proposed.get(trade.pair, trade.stake_amount)
            trade.set_custom_data(_FULL_STAKE, stake)
        return stake
