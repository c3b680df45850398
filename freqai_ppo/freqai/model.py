"""The FreqAI model."""

import logging
from typing import Any

import numpy as np
from freqtrade.enums import TRADE_MODES
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen
from freqtrade.freqai.RL.BaseReinforcementLearningModel import BaseReinforcementLearningModel
from freqtrade.strategy import IStrategy
from numpy.typing import NDArray
from pandas import DataFrame
from threadpoolctl import threadpool_limits

from freqai_ppo.errors import TrainingError
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.backtest import Backtest
from freqai_ppo.freqai.columns import LABELS, predictions
from freqai_ppo.freqai.config import load_settings, stopping_freqtrade
from freqai_ppo.freqai.hooks import Hook, Training, report_importance, run_hooks, write_record
from freqai_ppo.freqai.progress import progress
from freqai_ppo.report.text import moment
from freqai_ppo.store import Store, file_name, stamp
from freqai_ppo.training.agent import Agent
from freqai_ppo.training.plan import starvation
from freqai_ppo.training.pool import Pool
from freqai_ppo.training.trainer import Run, choose_best, start_run
from freqai_ppo.training.window import Window, feature_array

logger = logging.getLogger("freqai_ppo")


class PPOModel(BaseReinforcementLearningModel):
    """Trains several PPO agents on each window, and trades the best if its verdict allows."""

    def __init__(self, **kwargs: Any) -> None:
        config = kwargs["config"]
        with stopping_freqtrade():
            self.settings = load_settings(config)
        super().__init__(**kwargs)
        # The workers have the cores. Idle BLAS threads of this process would spin on them.
        threadpool_limits(1, "blas")
        self.live = config.get("runmode") in TRADE_MODES
        self.store = Store(self.full_path, bot=self.live)
        self._hooks: list[Hook] = [report_importance, write_record]
        self._pool: Pool | None = None
        self._warned = False
        self._backtest = Backtest(self)

    def fit(self, data_dictionary: dict[str, Any], dk: FreqaiDataKitchen, **kwargs: Any) -> Agent:
        window, label = data_dictionary["window"], data_dictionary["label"]
        run = data_dictionary.get("run") or self.queue(window)
        try:
            with progress(run, label, shown=self.settings.progress_bar) as watch:
                outcomes = run.outcomes(watch)
            agent, best_model = choose_best(run, outcomes, self._mode)
            write_atomically(self.store.path_of(agent.record), best_model)
        except (TrainingError, OSError) as error:
            failed = f"Training {window.terms.pair} up to {moment(window.end)} failed."
            raise TrainingError(f"{failed} {error}") from error
        self.run_hooks(agent, window, label)
        return agent

    def predict(
        self, unfiltered_df: DataFrame, dk: FreqaiDataKitchen, **kwargs: Any
    ) -> tuple[DataFrame, NDArray[np.int_]]:
        agent: Agent = self.model
        values = predictions(agent, feature_array(unfiltered_df, agent.features, agent.conv_width))
        return DataFrame(values[:, :-1], columns=LABELS), values[:, -1].astype(np.int_)

    def start_backtesting(
        self, dataframe: DataFrame, metadata: dict, dk: FreqaiDataKitchen, strategy: IStrategy
    ) -> FreqaiDataKitchen:
        with stopping_freqtrade():
            dk.return_dataframe = self._backtest.predict(dataframe, dk, strategy)
        return dk

    def queue(self, window: Window) -> Run:
        """Start a window's agents, or line them up behind those that are training."""
        self._pool = self._pool or Pool(self.settings.cpu_count)
        warning = starvation(self.settings.learning, int(window.training.usable.sum()))
        if warning and not self._warned:
            self._warned = True
            logger.warning(warning)
        coin = file_name(window.terms.pair.split("/")[0])
        logs = self.full_path / "tensorboard" / coin / f"{self._mode}_{stamp(window.end)}"
        return start_run(
            self._pool, window, self.settings.learning, logs if self.activate_tensorboard else None
        )

    def run_hooks(self, agent: Agent, window: Window, label: str) -> None:
        run_hooks(self._hooks, Training(agent, window, self.settings, self.store, label))

    def stop_workers(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    @property
    def _mode(self) -> str:
        return self.config["runmode"].value if self.live else "backtest"
