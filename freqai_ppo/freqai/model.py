"""The FreqAI model."""

import gc
import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, ClassVar

from freqtrade.enums import TRADE_MODES
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from freqtrade.loggers import error_console
from freqtrade.strategy import IStrategy
from pandas import DataFrame
from stable_baselines3.common.callbacks import BaseCallback
from threadpoolctl import threadpool_limits

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.groups import Features
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.activity import Fill
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.analysis import Analysis, Frames
from freqai_ppo.freqai.backtest import Backtest
from freqai_ppo.freqai.config import (
    ends_with_process,
    folders_of,
    is_analysis,
    is_backtest,
    naming_of,
    stopping_freqtrade,
)
from freqai_ppo.freqai.correlated import Correlated
from freqai_ppo.freqai.early import started_pool
from freqai_ppo.freqai.features import feature_frame, unlabelled_frame
from freqai_ppo.freqai.fills import FORCED
from freqai_ppo.freqai.host import FreqtradeHost, stop_bot, with_true_dates
from freqai_ppo.freqai.rows import check_handed
from freqai_ppo.freqai.setup import Setup
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.freqai.vetting import Vetting, with_kept
from freqai_ppo.live.aside import Aside, NotYet
from freqai_ppo.live.narrator import keep_fill
from freqai_ppo.live.trader import Trader
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.rewards import Reward
from freqai_ppo.storage.bot_lock import locked_for_bot
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.prediction_log import bring_up_to_date, stored_predictions
from freqai_ppo.storage.repair import repair
from freqai_ppo.storage.store import Store
from freqai_ppo.threads import allow_cores
from freqai_ppo.training.selection import combine, validate
from freqai_ppo.training.trainer import Trainer
from freqai_ppo.walkforward.dictionary import window_of
from freqai_ppo.walkforward.hooks import Hook
from freqai_ppo.walkforward.loop import Fit, WalkForward, new_pool

BOT_NICENESS = 10
GRACE = 3  # seconds for which a bot that is stopping still fetches pages


class PPOModel(BaseReinforcementLearningModel):
    """Trains several PPO members on each window, and trades them if `trade_when` allows.

    docs/architecture.md says which of FreqAI's methods it replaces, and why.
    """

    # For a subclass to set, as is `fit`: see docs/customising.md.
    reward: ClassVar[Reward | None] = None
    reward_columns: ClassVar[Sequence[str]] = ()
    MyRLEnv = MarketEnv  # type: ignore[assignment]
    callbacks: ClassVar[Sequence[BaseCallback]] = ()
    hooks: ClassVar[Sequence[Hook]] = ()

    def __init__(self, **kwargs: Any) -> None:
        config = kwargs["config"]
        with stopping_freqtrade():
            folders = folders_of(config)
            setup = Setup(self, config)
            is_bot = config.get("runmode") in TRADE_MODES
            self._lock = locked_for_bot(folders) if is_bot else None
            self.folders = migrated(folders)
            repair(folders.models)
            if config.get("freqai_backtest_live_models"):
                bring_up_to_date(self.folders)
            super().__init__(**kwargs)
        # The workers have the cores. Idle BLAS threads of this process would spin on them.
        threadpool_limits(1, "blas")
        settings = setup.settings
        self.live = is_bot
        allow_cores(1 if self.live else settings.cpu_count)
        self.trainer = Trainer(
            lambda: started_pool(settings) or new_pool(settings, BOT_NICENESS * self.live),
            setup.reward,
            setup.callbacks,
            config["runmode"].value if self.live else "backtest",
            self.full_path / "tensorboard" if settings.freqai.activate_tensorboard else None,
            setup.device,
        )
        features = Features(settings.rl, naming_of(config), shared=settings.training.shared)
        features.trained_roles = setup.frozen.roles if setup.frozen else ()
        # What an analysis books is no record, so it goes where the analysis deletes it.
        records = folders.models / "analysis" if is_analysis(config) else self.folders.records
        store = Store(folders.models, bot=self.live, records_root=records)
        self.loop = WalkForward(settings, features, self.trainer, store, setup.hooks, setup.code)
        self.trader: Trader | None = None
        self._host: FreqtradeHost | None = None
        self.answers: Aside[tuple[DataFrame, DataFrame]] = Aside()
        self._console = error_console if settings.rl.progress_bar else None
        self.frozen, self._kept, self._correlated = setup.frozen, DataFrame(), Correlated()
        self._vetting = Vetting(self.loop, live=self.live)
        backtest = Backtest(self.loop, store, self._console)
        self._analysis = Analysis(self.loop, self.fitter(), self.frozen, backtest, self._vetting)
        if is_backtest(config) and ends_with_process():
            gc.freeze()  # walking all that has been imported would cost it seconds

    def fit(self, data_dictionary: dict[str, Any], dk: FreqaiDataKitchen, **kwargs: Any) -> Agent:
        """Train one window. What it returns is stored and traded."""
        window = window_of(data_dictionary)
        members = self.trainer.train(window, data_dictionary["previous"])
        policy = combine(members, window)
        return validate(policy, window.scaling, members, window)

    def start(self, dataframe: DataFrame, metadata: dict, strategy: IStrategy) -> DataFrame:
        """FreqAI calls one of the next two methods, and then drops every feature."""
        frame = super().start(dataframe, metadata, strategy)
        kept, self._kept = self._kept, DataFrame()
        return with_kept(frame, kept)

    def start_backtesting(
        self, dataframe: DataFrame, metadata: dict, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> FreqaiDataKitchen:
        with stopping_freqtrade():
            dk.return_dataframe, self._kept = self._analysis.of_pair(dataframe, dk, strategy)
        return dk

    def analyse_all(
        self, data: Frames, strategy: IStrategy, analyse: Callable[[Frames], Frames]
    ) -> Frames:
        """Around a backtest's analysis of all its pairs."""
        if self.config.get("freqai_backtest_live_models") or not data:
            return analyse(data)
        return self._analysis.of_all(data, strategy, analyse)

    def untrained(self, data: Frames, strategy: IStrategy) -> tuple[list[Fold], Frames]:
        """A backtest's folds, each panel's together, and its frames as if no agent predicted."""
        return self._analysis.untrained(partial(strategy.advise_all_indicators, data))

    def start_live(
        self, dataframe: DataFrame, metadata: dict, strategy: IStrategy, dk: FreqaiDataKitchen
    ) -> FreqaiDataKitchen:
        try:
            self.check_strategy(strategy)
            host = self._host = self._host or self._new_host(strategy)
            trader = self.trader = self.trader or self._new_trader(host)
            host.read_trades()
            with self.running_code(dk.pair, strategy):
                check_handed(strategy, dk.pair, dataframe)
                candles = with_true_dates(dataframe)
                gaps = host.gaps(candles, dk.pair)
                unlabelled = partial(unlabelled_frame, candles, dk, strategy)
                self._vetting.try_signals(unlabelled, dk.pair, strategy)
                frame = feature_frame(candles, dk, strategy, gaps, self._correlated)
            answer = partial(trader.answer, dk.pair, frame, gaps)
            candle = frame["date"].iat[-1]
            dk.return_dataframe, self._kept = self.answers.result(dk.pair, candle, answer)
        except UserError as error:
            stop_bot(error)
        except NotYet:
            if isinstance(strategy, AgentStrategy):
                raise
            raise ValueError("Its decision is not ready. The next loop asks again.") from None
        trader.scheduler.wake()  # only now, since that thread would compete for the interpreter
        return dk

    def fitter(self) -> Fit:
        """`fit` as the loop calls it. Windows overlap, so each gets a data kitchen of its own."""

        def fit(data_dictionary: dict[str, Any]) -> Agent:
            dk = FreqaiDataKitchen(self.config, self.live, data_dictionary["window"].name)
            dk.data_dictionary = data_dictionary
            dk.training_features_list = list(data_dictionary["window"].training.pairs[0].names)
            return self.fit(data_dictionary, dk)

        return fit

    def check_strategy(self, strategy: IStrategy) -> None:
        self._vetting.check(strategy)

    def running_code(self, pair: str, strategy: IStrategy) -> AbstractContextManager[None]:
        """Return the context in which a bot or a plot runs the strategy's code on a pair."""
        return self._vetting.running_code(pair, strategy)

    def filled(self, fill: Fill) -> None:
        """A bot's order. freqtrade can report one before the first candle."""
        if self.trader:
            self.trader.narrator.filled(fill, forced=fill.tag in FORCED)
        else:
            keep_fill(self.folders.records, fill, self.trainer.mode)

    def shutdown(self) -> None:
        try:
            self._stop_work()
        finally:
            if self._lock:  # /reload_config starts the next bot in this same process
                self._lock.release()

    def _stop_work(self) -> None:
        if not (self.trader and self._host):
            self.trainer.close()
            return
        self.trader.interrupt()
        self.trainer.close()
        # The track record's last candles may need a page of funding. A download is cut short.
        (cut := threading.Timer(GRACE, self._host.history.stop)).start()
        self.answers.close()
        self.trader.stop()
        cut.cancel()
        self._host.history.stop()
        with suppress(OSError):  # their log keeps them
            self._host.history.close()

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        write_atomically(self.dd.global_metadata_path, json.dumps(metadata).encode())
        self.metadata = metadata

    def unset_outlier_removal(self) -> None:
        """The settings have already said what does not apply, and why."""

    def _new_host(self, strategy: IStrategy) -> FreqtradeHost:
        return FreqtradeHost(strategy, self.loop, self.fitter(), self.folders.records)

    def _new_trader(self, host: FreqtradeHost) -> Trader:
        self.dd.historic_predictions = {}  # FreqAI has read its copy, which may be behind
        trader = Trader(self.loop, host, stored_predictions(self.folders), self.frozen)
        if "start_dry_live_date" not in self.metadata:
            self.update_metadata(self.metadata | {"start_dry_live_date": int(time.time())})
        trader.scheduler.start(self._console)
        return trader
