"""The FreqAI model."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import numpy as np
from freqtrade.enums import TRADE_MODES
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from freqtrade.loggers import error_console
from freqtrade.strategy import IStrategy
from pandas import DataFrame, DatetimeIndex, concat
from stable_baselines3.common.callbacks import BaseCallback
from threadpoolctl import threadpool_limits

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import prediction_columns, with_predictions
from freqai_ppo.config.keys import RECORD
from freqai_ppo.data.groups import Features
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.activity import Fill
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.backtest import Backtest
from freqai_ppo.freqai.config import models_folder, naming_of, stopping_freqtrade
from freqai_ppo.freqai.correlated import Correlated
from freqai_ppo.freqai.features import feature_frame, unlabelled_frame
from freqai_ppo.freqai.fills import FORCED
from freqai_ppo.freqai.host import FreqtradeHost, stop_bot, with_true_dates
from freqai_ppo.freqai.loading import Loader, check_trimming, first_signals, padded, splits_of
from freqai_ppo.freqai.market import READ_ONLY, check_warm_up, unknown_rules, whitelist_of
from freqai_ppo.freqai.offline import is_backtest
from freqai_ppo.freqai.series import frozen_informatives
from freqai_ppo.freqai.setup import Setup
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.freqai.trial import has_own_signals, stale_reads, try_signals
from freqai_ppo.live.aside import Aside, NotYet
from freqai_ppo.live.narrator import keep_fill
from freqai_ppo.live.trader import Trader
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.rewards import Reward
from freqai_ppo.storage.prediction_log import with_recent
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
Frames = dict[str, DataFrame]  # by pair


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
            folder, setup = models_folder(config), Setup(self, config)
            repair(folder)
            super().__init__(**kwargs)
            if config.get("freqai_backtest_live_models"):
                stored = self.dd.historic_predictions
                self.dd.historic_predictions = with_recent(self.full_path, stored)
        # The workers have the cores. Idle BLAS threads of this process would spin on them.
        threadpool_limits(1, "blas")
        settings, self.live = setup.settings, config.get("runmode") in TRADE_MODES
        allow_cores(1 if self.live else settings.cpu_count)
        self.trainer = Trainer(
            partial(new_pool, settings, BOT_NICENESS * self.live),
            setup.reward,
            setup.callbacks,
            config["runmode"].value if self.live else "backtest",
            self.full_path / "tensorboard" if settings.freqai.activate_tensorboard else None,
            setup.device,
        )
        features = Features(settings.rl, naming_of(config), shared=settings.training.shared)
        store = Store(self.full_path, bot=self.live)
        self.loop = WalkForward(settings, features, self.trainer, store, setup.hooks, setup.code)
        self.trader: Trader | None = None
        self._host: FreqtradeHost | None = None
        self.answers: Aside[tuple[DataFrame, DataFrame]] = Aside()
        self._console = error_console if settings.rl.progress_bar else None
        self._backtest = Backtest(self.loop, store, self._console)
        self.frozen, self._checked, self._kept = setup.frozen, False, DataFrame()
        self._gathered: list[Fold] | None = None
        self._loader: Loader | None = None
        self._tried, self._correlated = False, Correlated()
        # On a first run they load torch while freqtrade loads the candles.
        if is_backtest(config) and not (self.frozen or store.has_agents()):
            self.trainer.warm_up(settings.training.agents)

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
        return _with_kept(frame, kept)

    def start_backtesting(
        self, dataframe: DataFrame, metadata: dict, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> FreqaiDataKitchen:
        backtest, levels = self._backtest, self.loop.settings.training.levels
        if self._gathered is not None:
            return self._gather(self._gathered, dataframe, dk, strategy)
        with stopping_freqtrade(), backtest.one_pair(dk, strategy) as trains:
            self.check_strategy(strategy)
            frame, loader = dataframe, self._loader_for(strategy)
            # A shared agent has predicted for all pairs by the time that the second comes.
            if not (dk.pair in backtest.predicted and dk.pair in loader.bare):
                frame, data = loader.pair(dataframe, dk)
                self._kept = self.loop.features.kept(dk.pair, frame)
                self._try_signals(lambda: frame, dk.pair, strategy)
            frame = dk.remove_features_from_df(frame)
            if dk.pair not in backtest.predicted:
                splits = splits_of(dk, self.loop.settings)
                if trains:
                    panel = self.trainer.pool().share(loader.panel(data, splits))
                    self._trade([(panel, split) for split in splits])
                else:
                    backtest.show(data, splits, self.frozen, strategy)
            times = DatetimeIndex(frame["date"]).as_unit("s").asi8
            values = backtest.predicted.pop(dk.pair).reindex(times, fill_value=0.0)
        frame = with_predictions(frame, values.to_numpy(), levels)
        dk.return_dataframe = frame if trains else backtest.gated(frame)
        return dk

    def analyse_all(
        self, data: Frames, strategy: IStrategy, analyse: Callable[[Frames], Frames]
    ) -> Frames:
        """Around a backtest's analysis of all its pairs."""
        if self.config.get("freqai_backtest_live_models") or not data:
            return analyse(data)
        check_trimming(data, strategy)
        for gap in frozen_informatives(data, strategy):
            self.loop.lacks.frozen(gap)
        shared = self.loop.settings.training.shared
        self._backtest.firsts = first_signals(data, strategy, shared=shared)
        self._backtest.last = list(data)[-1]
        try:
            if self._gathered is None and not shared and self.trainer.takes_all_pairs:
                self._train_all(data, strategy, analyse)
            frames = {pair: self._backtest.gated(frame) for pair, frame in analyse(data).items()}
        finally:
            self._loader, self._backtest.last = None, ""
        return padded(frames, strategy) if shared else frames

    def untrained(self, data: Frames, strategy: IStrategy) -> tuple[list[Fold], Frames]:
        """A backtest's folds, each panel's together, and its frames as if no agent predicted."""
        return self._untrained(partial(strategy.advise_all_indicators, data))

    def start_live(
        self, dataframe: DataFrame, metadata: dict, strategy: IStrategy, dk: FreqaiDataKitchen
    ) -> FreqaiDataKitchen:
        try:
            self.check_strategy(strategy)
            host = self._host = self._host or self._new_host(strategy)
            trader = self.trader = self.trader or self._new_trader(host)
            host.read_trades()
            gaps = host.gaps(candles := with_true_dates(dataframe), dk.pair)
            self._try_signals(partial(unlabelled_frame, candles, dk, strategy), dk.pair, strategy)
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
        if not self._checked:
            if self.loop.settings.rl.trade_when == RECORD and not isinstance(
                strategy, AgentStrategy
            ):
                raise UserError(
                    'rl_config.trade_when is "record", which only an AgentStrategy carries out. '
                    f"Make {strategy.get_strategy_name()} a subclass of freqai_ppo.AgentStrategy, "
                    "as `freqai-ppo switch` does."
                )
            self.loop.features.also_traded(whitelist_of(strategy))
            if self.live:
                check_warm_up(strategy)
            for warning in filter(None, (unknown_rules(strategy), stale_reads(strategy))):
                logger.warning(warning)
            self._checked = True

    def filled(self, fill: Fill) -> None:
        """A bot's order. freqtrade can report one before the first candle."""
        if self.trader:
            self.trader.narrator.filled(fill, forced=fill.tag in FORCED)
        else:
            keep_fill(self.full_path, fill)

    def shutdown(self) -> None:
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

    def _loader_for(self, strategy: IStrategy) -> Loader:
        self._loader = self._loader or Loader(strategy, self.loop)
        return self._loader

    def _trade(self, folds: list[Fold]) -> None:
        self.loop.lacks.say()
        backtest = self._backtest
        if self.frozen:
            agents = backtest.frozen(self.frozen, folds[0][0], [split for _, split in folds])
        else:
            agents = self.loop.agents(folds, self.fitter(), backtest.progress)
        backtest.trade(agents, folds, record=True)

    def _train_all(
        self, data: Frames, strategy: IStrategy, analyse: Callable[[Frames], Frames]
    ) -> None:
        """As one queue. FreqAI would hand over the next pair only when the last has trained."""
        if self.frozen or strategy.dp.runmode in READ_ONLY:
            return
        with stopping_freqtrade(), self._backtest.stopping_workers():
            folds = self.trainer.pool().share(self._untrained(partial(analyse, data))[0])
            self._backtest.progress.windows = len(folds)
            self._trade(folds)

    def _untrained(self, analyse: Callable[[], Frames]) -> tuple[list[Fold], Frames]:
        found: list[Fold] = []
        self._gathered = found
        try:
            return found, analyse()
        finally:
            self._gathered = None

    def _gather(
        self, folds: list[Fold], candles: DataFrame, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> FreqaiDataKitchen:
        self.check_strategy(strategy)
        frame, data = (loader := self._loader_for(strategy)).pair(candles, dk)
        config, splits = self.loop.settings.training, splits_of(dk, self.loop.settings)
        if not (config.shared and folds):
            panel = loader.panel(data, splits)
            folds += [(panel, split) for split in splits]
        if is_backtest(self.config):
            self._try_signals(lambda: frame, dk.pair, strategy)
        self._kept = self.loop.features.kept(dk.pair, frame)
        dk.return_dataframe = self._idle(frame)
        return dk

    def _idle(self, frame: DataFrame) -> DataFrame:
        levels = self.loop.settings.training.levels
        return with_predictions(
            frame, np.zeros((len(frame), len(prediction_columns(levels)))), levels
        )

    def _try_signals(
        self, features: Callable[[], DataFrame], pair: str, strategy: IStrategy
    ) -> None:
        """Once, since a backtest comes to its signals only after every training."""
        if not self._tried and has_own_signals(strategy):
            frame, kept = features(), DataFrame()
            with suppress(UserError):  # in a bot, that is the mistake of this pair alone
                kept = self.loop.features.kept(pair, frame)
            try_signals(_with_kept(self._idle(frame), kept), pair, strategy)
        self._tried = True

    def _new_host(self, strategy: IStrategy) -> FreqtradeHost:
        return FreqtradeHost(strategy, self.loop, self.fitter(), self.full_path)

    def _new_trader(self, host: FreqtradeHost) -> Trader:
        trader = Trader(self.loop, host, self.dd.historic_predictions, self.frozen)
        self.dd.historic_predictions = {}
        if "start_dry_live_date" not in self.metadata:
            self.update_metadata(self.metadata | {"start_dry_live_date": int(time.time())})
        trader.scheduler.start(self._console)
        return trader


def _with_kept(frame: DataFrame, kept: DataFrame) -> DataFrame:
    if kept.empty:
        return frame
    return concat([frame, kept.drop(columns=frame.columns, errors="ignore")], axis=1)
