"""The model's part in a running bot."""

import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.strategy import IStrategy
from pandas import DataFrame
from rich.console import Console

from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.activity import Fill
from freqai_ppo.freqai.bot.fills import FORCED
from freqai_ppo.freqai.bot.host import FreqtradeHost, stop_bot, with_true_dates
from freqai_ppo.freqai.checks.rows import check_handed
from freqai_ppo.freqai.checks.strategy import Vetting
from freqai_ppo.freqai.features.correlated import Correlated
from freqai_ppo.freqai.features.frame import feature_frame, unlabelled_frame
from freqai_ppo.live.background import Aside
from freqai_ppo.live.narrator import keep_fill
from freqai_ppo.live.trader import Trader
from freqai_ppo.storage.prediction_log import stored_predictions

GRACE = 3  # seconds for which a bot that is stopping still fetches pages


class Bot:
    """Answer freqtrade's trading loop with each pair's predictions."""

    def __init__(self, model: Any, vetting: Vetting, console: Console | None) -> None:
        self._model = model
        self._vetting = vetting
        self._console = console
        self._correlated = Correlated()
        self._host: FreqtradeHost | None = None
        self.trader: Trader | None = None
        self.answers: Aside[tuple[DataFrame, DataFrame]] = Aside()

    def look_up(
        self, dataframe: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> tuple[DataFrame, DataFrame]:
        """Return a pair's frame with its predictions, and the features that are to stay in it."""
        model = self._model
        try:
            self._vetting.check(strategy)
            self._host = self._host or FreqtradeHost(
                strategy, model.loop, model.fitter(), model.folders.records
            )
            self.trader = self.trader or self._new_trader(self._host)
            self._host.read_trades()
            with self._vetting.running_code(dk.pair, strategy):
                check_handed(strategy, dk.pair, dataframe)
                candles = with_true_dates(dataframe)
                gaps = self._host.gaps(candles, dk.pair)
                unlabelled = partial(unlabelled_frame, candles, dk, strategy)
                self._vetting.try_signals(unlabelled, dk.pair, strategy)
                frame = feature_frame(candles, dk, strategy, gaps, self._correlated)
            answer = partial(self.trader.answer, dk.pair, frame, gaps)
            frames = self.answers.result(dk.pair, frame["date"].iat[-1], answer)
        except UserError as error:
            stop_bot(error)
        self.trader.scheduler.wake()  # only now: that thread would compete for the interpreter
        return frames

    def filled(self, fill: Fill) -> None:
        """Note a filled order. freqtrade can report one before the first candle."""
        if self.trader:
            self.trader.narrator.filled(fill, forced=fill.tag in FORCED)
        else:
            keep_fill(self._model.folders.records, fill, self._model.trainer.mode)

    def stop(self) -> None:
        """End the trainings and downloads, and store what is not yet stored."""
        if not (self.trader and self._host):
            return
        self.trader.interrupt()
        self._model.trainer.close()
        # The track record's last candles may need a page of funding. A download is cut short.
        cut = threading.Timer(GRACE, self._host.history.stop)
        cut.start()
        self.answers.close()
        self.trader.stop()
        cut.cancel()
        self._host.history.stop()
        with suppress(OSError):  # their log keeps them
            self._host.history.close()

    def _new_trader(self, host: FreqtradeHost) -> Trader:
        model = self._model
        model.dd.historic_predictions = {}  # FreqAI has read its copy, which may be behind
        trader = Trader(model.loop, host, stored_predictions(model.folders), model.frozen)
        if "start_dry_live_date" not in model.metadata:
            model.update_metadata(model.metadata | {"start_dry_live_date": int(time.time())})
        trader.scheduler.start(self._console)
        return trader
