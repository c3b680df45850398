"""What the model checks of its strategy, once, before anything is trained."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from freqtrade.strategy import IStrategy
from pandas import DataFrame, concat

from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.checks.signals import (
    has_custom_signals,
    not_an_agent_strategy,
    stale_reads,
    try_signals,
)
from freqai_ppo.freqai.features.maker import columns_made
from freqai_ppo.freqai.market import check_warm_up, whitelist_of
from freqai_ppo.freqai.rules import unknown_rules
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.walkforward.loop import WalkForward


class StrategyChecks:
    """Make each check of a strategy once, however many pairs and candles it analyses."""

    def __init__(self, loop: WalkForward, *, live: bool) -> None:
        self._loop = loop
        self._live = live
        self._checked = False
        self._tried_signals = False

    def check(self, strategy: IStrategy) -> None:
        """Refuse a strategy that cannot carry out an agent's decisions, and warn of its rules."""
        if self._checked:
            return
        if not isinstance(strategy, AgentStrategy):
            raise UserError(not_an_agent_strategy(strategy))
        self._loop.features.also_traded(whitelist_of(strategy), partial(columns_made, strategy))
        if self._live:
            check_warm_up(strategy)
        for warning in filter(None, (unknown_rules(strategy), stale_reads(strategy))):
            logger.warning(warning)
        self._checked = True

    def try_signals(
        self, features: Callable[[], DataFrame], pair: str, strategy: IStrategy
    ) -> None:
        """Run a strategy's own signals on the first pair's feature frame, with no predictions."""
        if not self._tried_signals and has_custom_signals(strategy):
            frame = features()
            kept = DataFrame()
            with suppress(UserError):  # in a bot, that is the mistake of this pair alone
                kept = self._loop.features.kept(pair, frame)
            idle = Predictions.idle(len(frame), self._loop.settings.training.levels)
            try_signals(with_kept(idle.added_to(frame), kept), pair, strategy)
        self._tried_signals = True


def with_kept(frame: DataFrame, kept: DataFrame) -> DataFrame:
    """Return a frame with those of the kept features that it lacks."""
    if kept.empty:
        return frame
    return concat([frame, kept.drop(columns=frame.columns, errors="ignore")], axis=1)
