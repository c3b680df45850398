"""The FreqAI model."""

import json
from collections.abc import Sequence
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
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.groups import Features
from freqai_ppo.data.window import Fold
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.backtest.loader import Frames
from freqai_ppo.freqai.backtest.run import Analyse, Backtest
from freqai_ppo.freqai.bot.bot import Bot
from freqai_ppo.freqai.checks.strategy import StrategyChecks
from freqai_ppo.freqai.config import (
    folders_of,
    is_analysis,
    naming_of,
    stopping_freqtrade,
)
from freqai_ppo.freqai.setup import ModelCode, Setup
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.rewards import Reward
from freqai_ppo.storage.folders import locked_for_bot
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.repair import repair
from freqai_ppo.storage.store import Store
from freqai_ppo.threads import allow_cores
from freqai_ppo.training.selection import combine, validate
from freqai_ppo.training.trainer import Trainer
from freqai_ppo.walkforward.dictionary import window_of
from freqai_ppo.walkforward.hooks import Hook
from freqai_ppo.walkforward.loop import Fit, WalkForward, new_pool

BOT_NICENESS = 10  # a bot's workers give way to its trading loop


class PPOModel(BaseReinforcementLearningModel):
    """The FreqAI model, which trains several PPO members on each window and trades the best.

    A subclass may set the attributes below, and override `fit`.
    """

    # A function from a `Step` to its rewards. Without one, the reward is log return after costs.
    reward: ClassVar[Reward | None] = None
    # The columns of the strategy's frame that the reward reads from `step.columns`.
    reward_columns: ClassVar[Sequence[str]] = ()
    # A subclass of `MarketEnv` with its own `calculate_reward`, in place of `reward`.
    MyRLEnv = MarketEnv  # type: ignore[assignment]
    # SB3 callbacks. Each PPO run gets copies of its own, in its worker process.
    callbacks: ClassVar[Sequence[BaseCallback]] = ()
    # Functions that are called with each window's `Training`, once its agent is stored.
    hooks: ClassVar[Sequence[Hook]] = ()

    def __init__(self, **kwargs: Any) -> None:
        config = kwargs["config"]
        is_bot = config.get("runmode") in TRADE_MODES
        with stopping_freqtrade():
            folders = folders_of(config)
            setup = Setup(self, config)
            self._lock = locked_for_bot(folders) if is_bot else None
            self.folders = migrated(folders)
            repair(folders.models)
            super().__init__(**kwargs)
        self.live = is_bot
        settings = setup.settings
        # The workers have the cores. Idle BLAS threads of this process would spin on them.
        threadpool_limits(1, "blas")
        allow_cores(1 if is_bot else settings.cpu_count)

        # What an analysis books is no record, so it goes where the analysis deletes it.
        records = folders.models / "analysis" if is_analysis(config) else self.folders.records
        self.loop = new_loop(
            settings,
            setup,
            naming_of(config),
            Store(folders.models, bot=is_bot, records_root=records),
            setup.hooks,
            mode=config["runmode"].value if is_bot else "backtest",
        )
        self.trainer = self.loop.trainer
        self.frozen = setup.frozen
        if self.frozen:
            self.loop.features.trained_roles = self.frozen.roles

        console = error_console if settings.rl.progress_bar else None
        self._strategy_checks = StrategyChecks(self.loop, live=is_bot)
        self.bot = Bot(self, self._strategy_checks, console)
        self.backtest = Backtest(
            self.loop, self.fitter(), self.frozen, self._strategy_checks, console
        )

    def fit(self, data_dictionary: dict[str, Any], dk: FreqaiDataKitchen, **kwargs: Any) -> Agent:
        """Train one window, and return the agent that is then stored and traded.

        `data_dictionary` has FreqAI's usual keys, to be read but not changed. An override calls
        `super().fit`, and returns that agent or a copy of it.
        """
        window = window_of(data_dictionary)
        state = dk.data_dictionary["state"]  # an override may pass on a dictionary of its own
        members = self.trainer.train(window, data_dictionary["previous"], state)
        policy = combine(members, window)
        return validate(policy, window.scaling, members, window)

    def analyse_all(self, candles: Frames, strategy: IStrategy, analyse: Analyse) -> Frames:
        """Run a backtest's walk-forward on all pairs, and then `analyse`, which is freqtrade's."""
        if self.config.get("freqai_backtest_live_models") or not candles:
            return analyse(candles)
        assert isinstance(strategy, AgentStrategy)
        return self.backtest.run(candles, strategy, analyse)

    def start(self, dataframe: DataFrame, metadata: dict, strategy: IStrategy) -> DataFrame:
        """Return a pair's frame with its predictions, which are made by now."""
        pair = metadata["pair"]
        if self.live:
            return self.bot.frame_of(dataframe, pair, strategy)
        with stopping_freqtrade():
            self.check_strategy(strategy)
            if self.config.get("freqai_backtest_live_models"):  # FreqAI reads a bot's predictions
                return super().start(dataframe, metadata, strategy)
            return self.backtest.look_up(dataframe, pair, strategy)

    def untrained(self, candles: Frames, strategy: IStrategy) -> tuple[list[Fold], Frames]:
        """Return a backtest's folds, and its frames as if no agent predicted."""
        analyse = partial(IStrategy.advise_all_indicators, strategy)
        return self.backtest.rehearse(candles, strategy, analyse)

    def fitter(self) -> Fit:
        """Return `fit` as the loop calls it, with a data kitchen for each window."""

        def fit(data_dictionary: dict[str, Any]) -> Agent:
            window = data_dictionary["window"]
            dk = FreqaiDataKitchen(self.config, self.live, window.name)
            dk.data_dictionary = data_dictionary
            dk.training_features_list = list(window.training.pairs[0].names)
            return self.fit(data_dictionary, dk)

        return fit

    @classmethod
    def fitter_without_freqtrade(cls, loop: WalkForward) -> Fit:
        """Return this class's `fit` for a notebook, which has no config for FreqAI's `__init__`."""
        model = cls.__new__(cls)
        model.config = {
            "freqai": {"feature_parameters": {}},
            "exchange": {"pair_whitelist": []},
        }
        model.live = True  # only a bot's data kitchen can be made without a timerange
        model.loop = loop
        model.trainer = loop.trainer
        return model.fitter()

    def check_strategy(self, strategy: IStrategy) -> None:
        """Refuse a strategy that cannot trade an agent, before anything is trained."""
        self._strategy_checks.check(strategy)
        # FreqAI gives every model these, and a user's `fit` may read them.
        self.data_provider = strategy.dp
        self.can_short = strategy.can_short

    def shutdown(self) -> None:
        """Stop the bot's background work and the workers, and let another bot have the record."""
        try:
            self.bot.stop()
            self.trainer.close()
        finally:
            if self._lock:  # /reload_config starts the next bot in this same process
                self._lock.release()

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        """Store FreqAI's metadata atomically, where FreqAI would write the file in place."""
        write_atomically(self.dd.global_metadata_path, json.dumps(metadata).encode())
        self.metadata = metadata

    def unset_outlier_removal(self) -> None:
        """Leave the config as it is: our settings have already said what does not apply."""


def new_loop(
    settings: Settings,
    model_code: ModelCode,
    naming: Naming,
    store: Store,
    hooks: Sequence[Hook],
    mode: str = "backtest",
) -> WalkForward:
    """Assemble the walk-forward loop of a backtest, a bot or a notebook.

    `mode` is "backtest", "dry_run" or "live".
    """
    niceness = BOT_NICENESS if store.bot else 0
    tensorboard = store.root / "tensorboard" if settings.freqai.activate_tensorboard else None
    trainer = Trainer(
        partial(new_pool, settings, niceness),
        model_code.reward,
        model_code.callbacks,
        mode,
        tensorboard,
    )
    features = Features(settings.rl, naming, shared=settings.training.shared)
    return WalkForward(settings, features, trainer, store, hooks, model_code.code)
