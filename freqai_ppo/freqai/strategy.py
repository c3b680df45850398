"""The strategy that carries out an agent's action table."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from freqtrade.constants import Config
from freqtrade.enums import TRADE_MODES
from freqtrade.exceptions import OperationalException
from freqtrade.persistence import Trade
from freqtrade.resolvers.freqaimodel_resolver import FreqaiModelResolver
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.agent.predictions import (
    ACTIONS,
    CONFIDENCE,
    GATE,
    VERDICT,
    allowed,
    labels,
    size_column,
)
from freqai_ppo.agent.record import VERDICTS
from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import RECORD, RLConfig
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.bot.fills import noting_fills
from freqai_ppo.freqai.bot.loop_state import Watch
from freqai_ppo.freqai.checks.rows import check_indicators, check_started, row_dates
from freqai_ppo.freqai.config import (
    as_written,
    check_early,
    folders_of,
    market_sides,
    stopping_freqtrade,
)
from freqai_ppo.freqai.deletion import before_deletion
from freqai_ppo.freqai.sizing import Stakes
from freqai_ppo.live.background import NotYet
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, LONG, SHORT, Table, settle
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.prediction_log import bring_up_to_date
from freqai_ppo.text import moment

NO_PREDICTION = "no_prediction"
LATEST_ENTRY = 300  # seconds into a candle


class AgentStrategy(IStrategy):
    """A subclass that defines only `feature_engineering_*` methods is a complete strategy."""

    INTERFACE_VERSION = 3
    can_short = True  # on futures
    stoploss = -0.2  # an emergency brake: the agent makes its own exits
    minimal_roi: dict = {}  # noqa: RUF012
    startup_candle_count = 200
    ignore_buying_expired_candle_after: int = 0  # unless set, it follows from the timeframe
    # The backtester fills limit orders that a bot would wait on.
    order_types = {  # noqa: RUF012
        "entry": "market",
        "exit": "market",
        "stoploss": "market",
        "stoploss_on_exchange": False,
    }
    plot_config = {  # noqa: RUF012
        "main_plot": {},
        "subplots": {
            "Action if flat (1 long, 2 short)": {ACTIONS[FLAT]: {"color": "#1f63b5"}},
            "Confidence": {CONFIDENCE: {"color": "#8e5cc4"}},
            "Validation (1 promising, 2 edge)": {
                VERDICT: {"color": "#1b8a5a"},
                "do_predict": {"color": "#9aa3ad"},
            },
        },
    }

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Run as a strategy's file is imported: the last moment before an analysis deletes."""
        super().__init_subclass__(**kwargs)
        before_deletion()

    def __init__(self, config: Config) -> None:
        if "timeframe" in config:  # freqtrade reads it for @informative before it sets it
            self._set("timeframe", lambda: config["timeframe"])
        super().__init__(config)
        futures = config.get("trading_mode", "spot") != "spot"
        self._set("can_short", lambda: self.can_short and futures)
        # freqtrade's cache does not notice new candles or an edited model, and its default on the
        # command line overrides the config. Agents are reused by their fingerprints instead.
        config["backtest_cache"] = "none"
        self._watch = Watch()
        self._follow(_rl_config(config))
        if self._stakes.levels:
            self._set("position_adjustment_enable", lambda: True)
            self._also_plot("Size if flat", size_column(0))
        if self._trade_when == RECORD:
            self._also_plot("Gate (1 open)", GATE)
        with stopping_freqtrade():  # freqtrade takes its timerange and candles before the model
            check_early(config)
            if config.get("freqai_backtest_live_models") and lookup(config, "freqai.identifier"):
                bring_up_to_date(migrated(folders_of(config)))

    def ft_set_special_params_from_file(self) -> None:
        """Between a subclass's `__init__` and freqtrade's check of the config."""
        super().ft_set_special_params_from_file()
        fixed = isinstance(type(self).order_types, property)
        orders = self.order_types if fixed else self.config.get("order_types", self.order_types)
        if changed := market_sides(self.config, orders):
            for block in changed:
                self.config[block]["price_side"] = "other"
            logger.info(
                'price_side is now "other" in %s, as market orders need.', " and ".join(changed)
            )

    def load_freqAI_model(self) -> None:
        """Without FreqAI's download, during which a bot checks no stop-loss. The model has one."""
        if self.config.get("runmode") in TRADE_MODES and lookup(self.config, "freqai.enabled"):
            self.freqai = FreqaiModelResolver.load_freqaimodel(self.config)
            self.freqai_info = self.config["freqai"]
        else:
            super().load_freqAI_model()

    def ft_bot_start(self, **kwargs: Any) -> None:
        # A bot reads a signal all through the candle, and a late entry is not the backtest's.
        usual = min(seconds_of(self.timeframe) // 2, LATEST_ENTRY)
        name = "ignore_buying_expired_candle_after"
        self._set(name, lambda: getattr(self, name) or usual)
        super().ft_bot_start(**kwargs)
        if not hasattr(self.freqai, "check_strategy"):
            raise OperationalException(
                f"{self.get_strategy_name()} is an AgentStrategy, which needs freqai.enabled and "
                "--freqaimodel PPOMultiproc, or another subclass of freqai_ppo.PPOModel."
            )
        with stopping_freqtrade():
            self.freqai.check_strategy(self)
        self._follow(self.freqai.loop.settings.rl)  # a subclass may have changed the config since
        if self.config.get("runmode") in TRADE_MODES:
            self._set(
                "order_filled", lambda: noting_fills(self.order_filled, self.freqai.bot.filled)
            )

    def advise_all_indicators(self, data: dict[str, DataFrame]) -> dict[str, DataFrame]:
        """Only here does a backtest show all of its pairs at once."""
        with stopping_freqtrade():
            return self.freqai.analyse_all(data, self, super().advise_all_indicators)

    def advise_indicators(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Run `populate_indicators`, and check that it returns the candles with predictions."""
        dates = row_dates(dataframe)
        frame = super().advise_indicators(dataframe, metadata)
        check_indicators(self, metadata["pair"], dates, frame)
        check_started(self, metadata["pair"], frame)
        return frame

    def analyze_ticker(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Analyse one pair, for a bot or a plot."""
        with self.freqai.running_code(metadata["pair"], self):
            return super().analyze_ticker(dataframe, metadata)

    def analyze(self, pairs: list[str]) -> None:
        """Once in each of a bot's loops, after its pair list is made and before any exit."""
        self._watch.begin_loop()
        super().analyze(pairs)
        self._watch.end_analysis(self)

    def analyze_pair(self, pair: str) -> None:
        try:
            super().analyze_pair(pair)
        except NotYet:
            self._watch.put_off.add(pair)

    def get_entry_signal(self, pair: str, *args: Any, **kwargs: Any) -> tuple[Any, str | None]:
        """A reversal enters in the loop after its exit, if the pair is then still listed.

        Not in `confirm_trade_entry`, which a subclass may replace.
        """
        if pair in self._watch.held or pair in self._watch.put_off:
            return None, None
        return super().get_entry_signal(pair, *args, **kwargs)

    def get_exit_signal(
        self, pair: str, *args: Any, **kwargs: Any
    ) -> tuple[bool, bool, str | None]:
        if pair in self._watch.put_off:
            return False, False, None
        return super().get_exit_signal(pair, *args, **kwargs)

    def set_freqai_targets(self, dataframe: DataFrame, metadata: dict, **kwargs: Any) -> DataFrame:
        return dataframe.assign(**dict.fromkeys(labels(self._stakes.levels), 0.0))

    def populate_indicators(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        return self.freqai.start(dataframe, metadata, self)

    def populate_entry_trend(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        if_flat = self._table(dataframe)[:, FLAT]
        verdicts = np.array(VERDICTS)[dataframe[VERDICT].fillna(0).to_numpy(int)]
        dataframe["enter_long"] = (if_flat == LONG).astype(int)
        dataframe["enter_short"] = (if_flat == SHORT).astype(int)
        dataframe["enter_tag"] = np.where(if_flat != FLAT, verdicts, "")
        return dataframe

    def populate_exit_trend(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        table = self._table(dataframe)
        dataframe["exit_long"] = (table[:, LONG] != LONG).astype(int)
        dataframe["exit_short"] = (table[:, SHORT] != SHORT).astype(int)
        forbidder = "gate" if self._trade_when == RECORD else "verdict"
        dataframe["exit_tag"] = np.select(
            [dataframe["do_predict"] != 1, ~self._allowed(dataframe), table[:, FLAT] != FLAT],
            [NO_PREDICTION, forbidder, "reversal"],
            "agent_flat",
        )
        return dataframe

    def confirm_trade_exit(
        self,
        pair: str,
        trade: Trade,
        order_type: str,
        amount: float,
        rate: float,
        time_in_force: str,
        exit_reason: str,
        current_time: datetime,
        **kwargs: Any,
    ) -> bool:
        if exit_reason == NO_PREDICTION:
            text = "%s: closing the trade at %s, as the last candle has no prediction."
            logger.info(text, pair, moment(current_time))
        return True

    def custom_stake_amount(
        self,
        pair: str,
        current_time: datetime,
        current_rate: float,
        proposed_stake: float,
        min_stake: float | None,
        *args: Any,
        **kwargs: Any,
    ) -> float:
        if not self._stakes.levels:
            return proposed_stake
        return self._stakes.entry(self, pair, proposed_stake, min_stake)

    def adjust_trade_position(
        self, trade: Trade, current_time: datetime, *args: Any, **kwargs: Any
    ) -> float | tuple[float | None, str | None] | None:
        return self._stakes.adjustment(self, trade, current_time) if self._stakes.levels else None

    def _set(self, name: str, value: Callable[[], object]) -> None:
        """As in freqtrade, a strategy's property stands. It may not even be readable yet."""
        if not isinstance(getattr(type(self), name, None), property | cached_property):
            setattr(self, name, value())

    def _also_plot(self, title: str, column: str) -> None:
        def plots() -> dict:
            added = {title: {column: {"color": "#1f63b5"}}}
            return self.plot_config | {"subplots": self.plot_config.get("subplots", {}) | added}

        self._set("plot_config", plots)

    def _follow(self, settings: RLConfig) -> None:
        """Keep what the signals and stakes need. In hyperopt's workers there is no model to ask."""
        self._trade_when = settings.trade_when
        self._stakes = Stakes(settings.sizing.levels if settings.sizing else 0)

    def _allowed(self, dataframe: DataFrame) -> np.ndarray:
        return allowed(self._trade_when, lambda name: dataframe[name].to_numpy())

    def _table(self, dataframe: DataFrame) -> Table:
        trades = self._allowed(dataframe) & (dataframe["do_predict"].to_numpy() == 1)
        return settle(np.where(trades[:, None], dataframe[ACTIONS].fillna(0).to_numpy(), FLAT))


def _rl_config(config: Config) -> RLConfig:
    """Read `rl_config` as the model will. freqtrade needs the strategy before it makes one."""
    if lookup(config, "freqai"):
        with suppress(UserError):  # the model is about to list the mistakes
            return read_settings(as_written(config)).rl
    return RLConfig()
