"""The FreqAI model."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from freqtrade.enums import TRADE_MODES
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from freqtrade.strategy import IStrategy
from pandas import DataFrame, concat
from threadpoolctl import threadpool_limits

from freqai_ppo.agent.agent import Agent
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.backtest import Backtest
from freqai_ppo.freqai.bot.trading import Bot
from freqai_ppo.freqai.config import load_settings, naming_of, stopping_freqtrade
from freqai_ppo.freqai.features import Features
from freqai_ppo.freqai.frozen import Frozen
from freqai_ppo.freqai.market import unknown_rules
from freqai_ppo.freqai.own_code import load_hook, refuse_stock_strategy, shaping_of, user_file
from freqai_ppo.freqai.workshop import Order, Workshop
from freqai_ppo.market.env import MarketEnv
from freqai_ppo.market.rewards import Reward
from freqai_ppo.storage.repair import repair
from freqai_ppo.storage.store import Store
from freqai_ppo.walkforward.hooks import Hook, built_in_hooks

logger = logging.getLogger("freqai_ppo")


class PPOModel(BaseReinforcementLearningModel):
    """Trains several PPO agents on each window, and trades the best if its verdict allows.

    Both of FreqAI's loops are replaced, so the base class's `train` and `predict` are never called.
    """

    # For a subclass to set: see docs/rewards.md and docs/importance.md.
    reward: ClassVar[Reward | None] = None
    reward_columns: ClassVar[Sequence[str]] = ()
    MyRLEnv = MarketEnv  # type: ignore[assignment]
    hooks: ClassVar[Sequence[Hook]] = ()

    def __init__(self, **kwargs: Any) -> None:
        config = kwargs["config"]
        with stopping_freqtrade():
            shaping = shaping_of(type(self))
            self.settings = settings = load_settings(config, own_env=shaping.env is not MarketEnv)
            hooks = [*built_in_hooks(settings), *self.hooks]
            hooks += [load_hook(name, config) for name in settings.hooks]
            self.frozen = (
                Frozen(user_file(settings.frozen, config), settings) if settings.frozen else None
            )
            if self.frozen:
                self.frozen.check_market(
                    config["timeframe"], str(config.get("trading_mode", "spot"))
                )
            repair(Path(config["user_data_dir"]) / "models" / config["freqai"]["identifier"])
            super().__init__(**kwargs)
        # The workers have the cores. Idle BLAS threads of this process would spin on them.
        threadpool_limits(1, "blas")
        self.live = config.get("runmode") in TRADE_MODES
        self.features = Features(settings, naming_of(config))
        store = Store(self.full_path, bot=self.live)
        mode = config["runmode"].value if self.live else "backtest"
        self.workshop = Workshop(
            settings, shaping, self.features, store, hooks, mode, self.activate_tensorboard
        )
        self._backtest = Backtest(self)
        self._bot: Bot | None = None
        self._checked = False
        self._kept = DataFrame()

    def check_strategy(self, strategy: IStrategy) -> None:
        if not self._checked:
            refuse_stock_strategy(strategy)
            if warning := unknown_rules(strategy):
                logger.warning(warning)
            self._checked = True

    def fit(self, data_dictionary: dict[str, Any], dk: FreqaiDataKitchen, **kwargs: Any) -> Agent:
        order: Order = data_dictionary["order"]
        agent = self.workshop.best_agent(order)
        self.workshop.run_hooks(agent, order)
        return agent

    def start(self, dataframe: DataFrame, metadata: dict, strategy: IStrategy) -> DataFrame:
        frame = super().start(dataframe, metadata, strategy)
        kept, self._kept = self._kept, DataFrame()
        if kept.empty:
            return frame
        return concat([frame, kept.drop(columns=frame.columns, errors="ignore")], axis=1)

    def start_backtesting(
        self, dataframe: DataFrame, metadata: dict, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> FreqaiDataKitchen:
        with stopping_freqtrade():
            self.check_strategy(strategy)
            dk.return_dataframe, self._kept = self._backtest.predict(dataframe, dk, strategy)
        return dk

    def start_live(
        self, dataframe: DataFrame, metadata: dict, strategy: IStrategy, dk: FreqaiDataKitchen
    ) -> FreqaiDataKitchen:
        self._bot = self._bot or Bot(self, strategy)
        dk.return_dataframe, self._kept = self._bot.predict(dataframe, dk)
        return dk

    def shutdown(self) -> None:
        self.workshop.close()
        if self._bot:
            self._bot.stop()

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        write_atomically(self.dd.global_metadata_path, json.dumps(metadata).encode())
        self.metadata = metadata

    def unset_outlier_removal(self) -> None:
        """The settings have already said what does not apply, and why."""
