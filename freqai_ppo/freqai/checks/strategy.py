"""What the model checks of its strategy, once, before anything is trained."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from freqtrade.exceptions import OperationalException
from freqtrade.strategy import IStrategy
from pandas import DataFrame, concat

from freqai_ppo.agent.predictions import prediction_columns, with_predictions
from freqai_ppo.config.keys import RECORD
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.bot.host import stop_bot
from freqai_ppo.freqai.bot.loop_state import open_trades
from freqai_ppo.freqai.checks.rows import StrategyCodeError
from freqai_ppo.freqai.checks.signals import has_own_signals, stale_reads, try_signals
from freqai_ppo.freqai.features.frame import columns_made
from freqai_ppo.freqai.market import check_warm_up, unknown_rules, whitelist_of
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.walkforward.loop import WalkForward


class Vetting:
    def __init__(self, loop: WalkForward, *, live: bool) -> None:
        self._loop, self._live = loop, live
        self._checked = self._tried = False
        self._faulty: set[str] = set()  # the pairs on which the strategy's code last failed

    def check(self, strategy: IStrategy) -> None:
        if self._checked:
            return
        if self._loop.settings.rl.trade_when == RECORD and not isinstance(strategy, AgentStrategy):
            raise UserError(
                'rl_config.trade_when is "record", which only an AgentStrategy carries out. '
                f"Make {strategy.get_strategy_name()} a subclass of freqai_ppo.AgentStrategy, "
                "as `freqai-ppo switch` does."
            )
        self._loop.features.also_traded(whitelist_of(strategy), partial(columns_made, strategy))
        if self._live:
            check_warm_up(strategy)
        for warning in filter(None, (unknown_rules(strategy), stale_reads(strategy))):
            logger.warning(warning)
        self._checked = True

    @contextmanager
    def running_code(self, pair: str, strategy: IStrategy) -> Iterator[None]:
        """Stop freqtrade for a fault of the strategy's code, unless a bot has other work.

        Its other pairs go on, and so do the stop-losses of its open trades.
        """
        try:
            yield
        except StrategyCodeError as error:
            if not self._live:
                raise OperationalException(str(error)) from error
            self._faulty.add(pair)
            if self._faulty.issuperset(whitelist_of(strategy)) and not open_trades():
                stop_bot(error)
            raise ValueError(str(error)) from None  # freqtrade logs it, and tries again
        self._faulty.discard(pair)

    def try_signals(
        self, features: Callable[[], DataFrame], pair: str, strategy: IStrategy
    ) -> None:
        """A backtest would come to them only after every training."""
        if not self._tried and has_own_signals(strategy):
            frame, kept = features(), DataFrame()
            with suppress(UserError):  # in a bot, that is the mistake of this pair alone
                kept = self._loop.features.kept(pair, frame)
            levels = self._loop.settings.training.levels
            try_signals(with_kept(idle(frame, levels), kept), pair, strategy)
        self._tried = True


def idle(frame: DataFrame, levels: int) -> DataFrame:
    """With the predictions of no agent."""
    return with_predictions(frame, np.zeros((len(frame), len(prediction_columns(levels)))), levels)


def with_kept(frame: DataFrame, kept: DataFrame) -> DataFrame:
    if kept.empty:
        return frame
    return concat([frame, kept.drop(columns=frame.columns, errors="ignore")], axis=1)
