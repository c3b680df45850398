"""The FreqAI model."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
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
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.backtest.analysis import Analysis, Frames
from freqai_ppo.freqai.backtest.run import Backtest
from freqai_ppo.freqai.bot.bot import Bot
from freqai_ppo.freqai.checks.strategy import Vetting, with_kept
from freqai_ppo.freqai.config import (
    folders_of,
    is_analysis,
    naming_of,
    stopping_freqtrade,
)
from freqai_ppo.freqai.setup import Setup
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.rewards import Reward
from freqai_ppo.storage.bot_lock import locked_for_bot
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.prediction_log import bring_up_to_date
from freqai_ppo.storage.repair import repair
from freqai_ppo.storage.store import Store
from freqai_ppo.threads import allow_cores
from freqai_ppo.training.selection import combine, validate
from freqai_ppo.training.trainer import Trainer
from freqai_ppo.walkforward.dictionary import window_of
from freqai_ppo.walkforward.hooks import Hook
from freqai_ppo.walkforward.loop import Fit, WalkForward, new_pool

BOT_NICENESS = 10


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
            lambda: new_pool(settings, BOT_NICENESS * self.live),
            setup.reward,
            setup.callbacks,
            config["runmode"].value if self.live else "backtest",
            self.full_path / "tensorboard" if settings.freqai.activate_tensorboard else None,
        )
        features = Features(settings.rl, naming_of(config), shared=settings.training.shared)
        features.trained_roles = setup.frozen.roles if setup.frozen else ()
        # What an analysis books is no record, so it goes where the analysis deletes it.
        records = folders.models / "analysis" if is_analysis(config) else self.folders.records
        store = Store(folders.models, bot=self.live, records_root=records)
        self.loop = WalkForward(settings, features, self.trainer, store, setup.hooks, setup.code)
        self._console = error_console if settings.rl.progress_bar else None
        self.frozen = setup.frozen
        self._kept = DataFrame()
        self._vetting = Vetting(self.loop, live=self.live)
        self.bot = Bot(self, self._vetting, self._console)
        backtest = Backtest(self.loop, store, self._console)
        self._analysis = Analysis(self.loop, self.fitter(), self.frozen, backtest, self._vetting)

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
        dk.return_dataframe, self._kept = self.bot.look_up(dataframe, dk, strategy)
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

    def shutdown(self) -> None:
        try:
            self.bot.stop()
            self.trainer.close()
        finally:
            if self._lock:  # /reload_config starts the next bot in this same process
                self._lock.release()

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        write_atomically(self.dd.global_metadata_path, json.dumps(metadata).encode())
        self.metadata = metadata

    def unset_outlier_removal(self) -> None:
        """The settings have already said what does not apply, and why."""
