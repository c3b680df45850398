"""What a bot needs of freqtrade."""

import atexit
import logging
import os
import threading
from datetime import datetime
from typing import NoReturn

from freqtrade.exceptions import FreqtradeException
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy

from freqai_ppo.agent.record import Record
from freqai_ppo.data.pair import MarketSpec, PairData, pair_data
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.history import History
from freqai_ppo.freqai.market import spec_of
from freqai_ppo.market.table import FLAT, LONG, SHORT
from freqai_ppo.report.window_table import message
from freqai_ppo.walkforward.loop import Fit, WalkForward

logger = logging.getLogger("freqai_ppo")


class FreqtradeHost:
    def __init__(self, strategy: IStrategy, loop: WalkForward, fit: Fit) -> None:
        self._strategy, self._loop, self.fit = strategy, loop, fit
        self._history, self._loading = History(strategy), threading.Lock()

    def whitelist(self) -> list[str]:
        return self._strategy.dp.current_whitelist()

    def spec(self, pair: str) -> MarketSpec:
        return spec_of(pair, self._strategy, self._loop.settings)

    def position(self, pair: str) -> int:
        trades = Trade.get_trades_proxy(pair=pair, is_open=True)
        return FLAT if not trades else SHORT if trades[0].is_short else LONG

    def has_trades(self) -> bool:
        return Trade.get_open_trade_count() > 0

    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData:
        loop, dk = self._loop, FreqaiDataKitchen(self._strategy.config, True, spec.pair)
        try:
            with self._loading:
                frame = self._history.feature_frame(dk, start, end)
                funding = self._history.payments(spec.pair, start, end)
        except FreqtradeException as error:
            raise UserError(str(error)) from error
        names, width = loop.features.names(spec.pair, frame), loop.settings.training.conv_width
        return pair_data(frame, spec, names, width, funding, loop.trainer.reward.columns)

    def announce(self, record: Record) -> None:
        markdown = bool(self._strategy.config.get("telegram", {}).get("enabled"))
        text = message(record, self._loop.settings.rl.trade_when, markdown=markdown)
        self._strategy.dp.send_msg(text, always_send=True)


def stop_bot(error: UserError) -> NoReturn:
    """freqtrade turns any Exception into a warning on each candle, and SystemExit into status 0."""
    logger.error(error)
    atexit.register(os._exit, 2)
    atexit.register(logging.shutdown)  # the last to be registered runs first
    raise SystemExit
