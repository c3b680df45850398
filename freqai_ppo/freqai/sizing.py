"""Carrying out an agent's target exposures with freqtrade's stake callbacks."""

from datetime import datetime, timedelta

from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy

from freqai_ppo.agent.predictions import size_column
from freqai_ppo.errors import logger
from freqai_ppo.market.candles import seconds_of

_FULL_STAKE = "freqai_ppo_full_stake"


class Stakes:
    """An exposure is a trade's stake at cost, over the stake that freqtrade proposed for it."""

    def __init__(self, levels: int) -> None:
        self.levels = levels
        self._proposed: dict[str, float] = {}  # by pair, at its last entry
        self._warned = False

    def entry(self, strategy: IStrategy, pair: str, proposed: float, least: float | None) -> float:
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
        steps = max(round(abs(frame[size_column(0)].iat[-1]) * self.levels), 1)
        return max(proposed * steps / self.levels, least or 0)

    def adjustment(self, strategy: IStrategy, trade: Trade, now: datetime) -> float | None:
        """Once for each candle, and never on one that closes the trade."""
        step = self._full_stake(strategy, trade) / self.levels
        frame, _ = strategy.dp.get_analyzed_dataframe(trade.pair, strategy.timeframe)
        if frame.empty or trade.has_open_orders:
            return None
        candle = timedelta(seconds=seconds_of(strategy.timeframe))
        opened, filled = frame["date"].iat[-1] + candle, trade.date_last_filled_utc
        leaving = frame["exit_short" if trade.is_short else "exit_long"].iat[-1]
        if leaving or (filled and filled >= opened) or now >= opened + candle:
            return None
        held = min(max(round(trade.stake_amount / step), 1), self.levels)
        target = frame[size_column(-held if trade.is_short else held)].iat[-1]
        wanted = max(round(abs(target) * self.levels), 1)
        return None if wanted == held else wanted * step - trade.stake_amount

    def _full_stake(self, strategy: IStrategy, trade: Trade) -> float:
        fixed = strategy.config["stake_amount"]
        if fixed != "unlimited" and not strategy.config.get("amend_last_stake_amount"):
            return fixed
        if (stake := trade.get_custom_data(_FULL_STAKE)) is None:
            stake = self._proposed.get(trade.pair, trade.stake_amount)
            trade.set_custom_data(_FULL_STAKE, stake)
        return stake
