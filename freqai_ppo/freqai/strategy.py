"""The strategy that carries out an agent's action table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from freqtrade.constants import Config
from freqtrade.enums import OPTIMIZE_MODES, TRADE_MODES, ExitCheckTuple, ExitType
from freqtrade.exceptions import OperationalException
from freqtrade.persistence import Trade
from freqtrade.resolvers.freqaimodel_resolver import FreqaiModelResolver
from freqtrade.strategy import IStrategy
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.predictions import (
    ACTIONS,
    AGENT_FLAT,
    BY_GATE,
    BY_VERDICT,
    CONFIDENCE,
    DO_PREDICT,
    EXIT_TAGS,
    GATE,
    NO_PREDICTION,
    PREDICTED,
    REVERSAL,
    VERDICT,
    labels,
    may_trade,
    size_column,
)
from freqai_ppo.agent.record import VERDICTS
from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import RECORD, RLConfig
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.backtest.trimming import dropped_candles
from freqai_ppo.freqai.bot.fills import noting_fills
from freqai_ppo.freqai.checks.rows import check_indicators, check_started, row_dates
from freqai_ppo.freqai.config import (
    as_written,
    check_early,
    folders_of,
    market_sides,
    stopping_freqtrade,
)
from freqai_ppo.freqai.deletion import before_deletion
from freqai_ppo.freqai.features.strategy_copy import detach_containers, with_provider
from freqai_ppo.freqai.rules import WrittenRules
from freqai_ppo.freqai.sizing import Stakes
from freqai_ppo.freqai.slots import BacktestSlots, signal_table
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, LONG, SHORT, Table, settle
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.prediction_log import bring_up_to_date
from freqai_ppo.text import moment

LATEST_ENTRY = 300  # seconds into a candle


class AgentStrategy(IStrategy):
    """Turn an agent's predictions into freqtrade's signals and stakes.

    A subclass that defines only `feature_engineering_*` methods is a complete strategy.
    """

    INTERFACE_VERSION = 3
    can_short = True  # on futures
    stoploss = -0.2  # an emergency brake: the agent makes its own exits
    minimal_roi: dict = {}  # noqa: RUF012
    startup_candle_count = 200
    ignore_buying_expired_candle_after: int = 0  # unless set, it follows from the timeframe
    # Who votes beside the agents, unless the config has `rl_config.voters` or `sizing`.
    voters: Sequence[str] = ()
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
                DO_PREDICT: {"color": "#9aa3ad"},
            },
        },
    }

    # A backtest judges its gate only as it trades. Its signals then ignore the gate, and it tells
    # `should_exit` on each day.
    signals_ignore_trade_when = False
    gate_forces_exit = False
    rules_digest = ""  # of its own signals and callbacks, once it has started
    exit_tags_seen = frozenset(EXIT_TAGS)  # in its signals

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Save what an analysis is about to delete, as a strategy's file is imported."""
        super().__init_subclass__(**kwargs)
        before_deletion()

    def __init__(self, config: Config) -> None:
        if "timeframe" in config:  # freqtrade reads it for @informative before it sets it
            self._set("timeframe", lambda: config["timeframe"])
        super().__init__(config)
        is_futures = config.get("trading_mode", "spot") != "spot"
        self._set("can_short", lambda: self.can_short and is_futures)
        # freqtrade's cache does not notice new candles or an edited model, and its default on the
        # command line overrides the config. Agents are reused by their fingerprints instead.
        config["backtest_cache"] = "none"
        self._has_started = False
        self._backtest_slots: BacktestSlots | None = None
        _default_voters(config, self.voters)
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
        """Set the price sides that market orders need, before freqtrade checks the config.

        It calls this after a subclass's `__init__`, which may have changed the order types.
        """
        super().ft_set_special_params_from_file()
        order_types = self.order_types
        if not isinstance(type(self).order_types, property):  # which no config overrides
            order_types = self.config.get("order_types", order_types)
        blocks = market_sides(self.config, order_types)
        for block in blocks:
            self.config[block]["price_side"] = "other"
        if blocks:
            text = 'price_side is now "other" in %s, as market orders need.'
            logger.info(text, " and ".join(blocks))

    def load_freqAI_model(self) -> None:
        """Load the model. A bot skips FreqAI's download, during which no stop-loss is checked."""
        if self._is_bot() and lookup(self.config, "freqai.enabled"):
            self.freqai = FreqaiModelResolver.load_freqaimodel(self.config)
            self.freqai_info = self.config["freqai"]
        else:
            super().load_freqAI_model()

    def ft_bot_start(self, **kwargs: Any) -> None:
        """Load the model, and have it check this strategy. Every mode of freqtrade calls this."""
        # A bot reads a signal all through the candle, and a late entry is not the backtest's.
        latest_entry = min(seconds_of(self.timeframe) // 2, LATEST_ENTRY)
        self._set(
            "ignore_buying_expired_candle_after",
            lambda: self.ignore_buying_expired_candle_after or latest_entry,
        )
        written_rules = WrittenRules(self)
        super().ft_bot_start(**kwargs)
        if not hasattr(self.freqai, "check_strategy"):
            raise OperationalException(
                f"{self.get_strategy_name()} is an AgentStrategy, which needs freqai.enabled and "
                "--freqaimodel PPOMultiproc, or another subclass of freqai_ppo.PPOModel."
            )
        with stopping_freqtrade():
            self.freqai.check_strategy(self)
        self.rules_digest = written_rules.digest()
        if not self._has_started:
            self._has_started = True
            self._follow(self.freqai.loop.settings.rl)  # a subclass may have changed the config
            self._wrap_callbacks()

    def _wrap_callbacks(self) -> None:
        """Put our own work around the callbacks. A user's override need not call its base's."""
        if self._stakes.volatility_target:
            self._set("custom_stake_amount", lambda: self._stakes.by_risk(self))
        if self._is_bot():
            note = self.freqai.bot.filled
            self._set("order_filled", lambda: noting_fills(self.order_filled, note))
        elif self.dp.runmode in OPTIMIZE_MODES:
            self._backtest_slots = BacktestSlots()
            self._backtest_slots.follow_backtester(self)

    def advise_all_indicators(self, data: dict[str, DataFrame]) -> dict[str, DataFrame]:
        """Train and predict for all of a backtest's pairs, and then let freqtrade analyse each."""
        with stopping_freqtrade():
            return self.freqai.analyse_all(data, self, super().advise_all_indicators)

    def analyze(self, pairs: list[str]) -> None:
        """Decide for all of a bot's pairs, and then let freqtrade analyse those that are ready.

        freqtrade calls this once in each loop, after its pair list is made and before any exit.
        """
        bot = self.freqai.bot
        bot.loop_state.begin_loop(pairs)
        outcome = bot.decide(pairs, self)
        bot.loop_state.put_off = outcome.put_off
        super().analyze(outcome.ready)
        bot.end_analysis(self)
        bot.loop_state.end_analysis(self)
        bot.loop_state.rank_entries(pairs, self)

    def analyze_ticker(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Analyse one pair, for a bot or a plot. A fault stops a plot, and costs a bot the pair."""
        pair = metadata["pair"]
        with self.freqai.bot.analysing(pair) if self._is_bot() else stopping_freqtrade():
            frame = self.advise_indicators(dataframe, metadata)
            if not self._is_bot():
                return self.ft_advise_signals(frame, metadata)
            self.freqai.bot.note_signals(frame, pair, self)
            frame = self.ft_advise_signals(frame, metadata)
            self.freqai.bot.loop_state.signals.note(pair, frame.tail(1), self)
            return frame

    def ft_advise_signals(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Run both signal methods, and keep those signals that the backtester will read."""
        frame = super().ft_advise_signals(dataframe, metadata)
        if self._backtest_slots:
            read = frame.iloc[dropped_candles(self) : -1]
            self._backtest_slots.signals.note(metadata["pair"], read, self)
        return frame

    def advise_indicators(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Run `populate_indicators`, and check that it returns the candles with predictions."""
        dates = row_dates(dataframe)
        frame = super().advise_indicators(dataframe, metadata)
        check_indicators(self, metadata["pair"], dates, frame)
        check_started(self, metadata["pair"], frame)
        return frame

    def advise_exit(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Run `populate_exit_trend`, and let a closed gate overrule a subclass's own signals."""
        frame = self._exit_signals(dataframe, metadata)
        if self._trade_when != RECORD:
            return frame
        is_closed = ~self._may_trade(frame)
        keeps_tag = ~is_closed | (frame["exit_tag"] == NO_PREDICTION)
        frame["exit_tag"] = frame["exit_tag"].where(keeps_tag, BY_GATE)
        for side in ("long", "short"):
            frame[f"enter_{side}"] = np.where(is_closed, 0, frame.get(f"enter_{side}", 0))
            frame[f"exit_{side}"] = np.where(is_closed, 1, frame.get(f"exit_{side}", 0))
        return frame

    def paper_signals(self, frame: DataFrame, pair: str) -> Table:
        """Return `of_signals` for an analysed frame, as if the agent could always trade.

        The signal methods run on a copy of the strategy, and on a copy of the frame.
        """
        strategy_copy = with_provider(self)
        detach_containers(strategy_copy)
        strategy_copy.signals_ignore_trade_when = True
        allowed = frame.assign(**{GATE: 1.0}) if self._trade_when == RECORD else frame.copy()
        signals = strategy_copy.ft_advise_signals(allowed, {"pair": pair})
        self.exit_tags_seen |= set(signals["exit_tag"].dropna().unique())
        return signal_table(signals, self)

    def should_exit(
        self, trade: Trade, *args: Any, enter: bool, exit_: bool, **kwargs: Any
    ) -> list[ExitCheckTuple]:
        """Return the ways in which a trade ends. In a backtest, a closed gate is an exit signal."""
        if not self.gate_forces_exit:
            return super().should_exit(trade, *args, enter=enter, exit_=exit_, **kwargs)
        exits = super().should_exit(trade, *args, enter=False, exit_=True, **kwargs)
        # The backtester would name a signal by the candle's own tag.
        by_gate = ExitCheckTuple(ExitType.CUSTOM_EXIT, BY_GATE)
        return [by_gate if each.exit_type == ExitType.EXIT_SIGNAL else each for each in exits]

    def get_entry_signal(self, pair: str, *args: Any, **kwargs: Any) -> tuple[Any, str | None]:
        """Return a bot's entry signal, unless the pair awaits its decision or has just had a trade.

        So a reversal enters in the loop after its exit, if the pair is then still listed and not
        outranked, and no other pair takes its slot meanwhile. This is not left to
        `confirm_trade_entry`, which a subclass may replace.
        """
        state = self.freqai.bot.loop_state
        if pair in state.held or pair in state.put_off:
            return None, None
        side, tag = super().get_entry_signal(pair, *args, **kwargs)
        if side and not state.may_take_slot(pair, self):
            return None, None
        return side, tag

    def get_exit_signal(
        self, pair: str, *args: Any, **kwargs: Any
    ) -> tuple[bool, bool, str | None]:
        """Return a bot's exit signal, unless the pair awaits its decision."""
        if pair in self.freqai.bot.loop_state.put_off:
            return False, False, None
        return super().get_exit_signal(pair, *args, **kwargs)

    def set_freqai_targets(self, dataframe: DataFrame, metadata: dict, **kwargs: Any) -> DataFrame:
        """Name the prediction columns to FreqAI. An agent learns from no target."""
        return dataframe.assign(**dict.fromkeys(labels(self._stakes.levels), 0.0))

    def populate_indicators(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Return the candles with the agent's predictions."""
        return self.freqai.start(dataframe, metadata, self)

    def populate_entry_trend(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Signal an entry where the agent would leave flat. The tag is its verdict."""
        if_flat = self._followed_table(dataframe)[:, FLAT]
        verdicts = np.array(VERDICTS)[dataframe[VERDICT].fillna(0).to_numpy(int)]
        dataframe["enter_long"] = (if_flat == LONG).astype(int)
        dataframe["enter_short"] = (if_flat == SHORT).astype(int)
        dataframe["enter_tag"] = np.where(if_flat != FLAT, verdicts, "")
        return dataframe

    def populate_exit_trend(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Signal an exit where the agent would leave a side, or may not trade. The tag says why."""
        table = self._followed_table(dataframe)
        dataframe["exit_long"] = (table[:, LONG] != LONG).astype(int)
        dataframe["exit_short"] = (table[:, SHORT] != SHORT).astype(int)
        causes = {  # the first that holds gives the tag
            NO_PREDICTION: dataframe[DO_PREDICT] != PREDICTED,
            BY_GATE if self._trade_when == RECORD else BY_VERDICT: ~self._may_trade(dataframe),
            REVERSAL: table[:, FLAT] != FLAT,
        }
        dataframe["exit_tag"] = np.select(list(causes.values()), list(causes), AGENT_FLAT)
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
        """Allow every exit, and log one that the lack of a prediction forces."""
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
        """Return the proposed stake, or with sizing the share of it that the agent chooses."""
        if not self._stakes.levels:
            return proposed_stake
        return self._stakes.entry(self, pair, proposed_stake, min_stake)

    def adjust_trade_position(
        self, trade: Trade, current_time: datetime, *args: Any, **kwargs: Any
    ) -> float | tuple[float | None, str | None] | None:
        """With sizing, return the stake to add to a trade, or below zero to take from it."""
        if not self._stakes.levels:
            return None
        return self._stakes.adjustment(self, trade, current_time)

    def _exit_signals(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        return super().advise_exit(dataframe, metadata)

    def _is_bot(self) -> bool:
        return self.config.get("runmode") in TRADE_MODES

    def _set(self, name: str, value: Callable[[], object]) -> None:
        """Set an attribute, unless a subclass makes it a property, which freqtrade too lets stand.

        `value` is a function, since such a property may not even be readable yet.
        """
        if not isinstance(getattr(type(self), name, None), property | cached_property):
            setattr(self, name, value())

    def _also_plot(self, title: str, column: str) -> None:
        """Add a subplot of one column to `plot_config`."""

        def plots() -> dict:
            added = {title: {column: {"color": "#1f63b5"}}}
            return self.plot_config | {"subplots": self.plot_config.get("subplots", {}) | added}

        self._set("plot_config", plots)

    def _follow(self, settings: RLConfig) -> None:
        """Keep what the signals and stakes need. In hyperopt's workers there is no model to ask."""
        self._trade_when = settings.trade_when
        levels = settings.sizing.levels if settings.sizing else 0
        self._stakes = Stakes(levels, settings.volatility_target)

    def _may_trade(self, dataframe: DataFrame) -> NDArray:
        """Return for each candle whether `trade_when` lets the agent trade."""
        if self.signals_ignore_trade_when:
            return np.ones(len(dataframe), bool)
        # A frame of a bot's stored predictions may be older than the gate's column.
        return may_trade(self._trade_when, dataframe[VERDICT], dataframe.get(GATE, False))

    def _followed_table(self, dataframe: DataFrame) -> Table:
        """Return the action table that the signals carry out: flat where it may not trade."""
        trades = self._may_trade(dataframe) & (dataframe[DO_PREDICT].to_numpy() == PREDICTED)
        return settle(np.where(trades[:, None], dataframe[ACTIONS].fillna(0).to_numpy(), FLAT))


def _default_voters(config: Config, voters: Sequence[str]) -> None:
    """Put a strategy's voters into the config, as freqtrade does with its other settings."""
    if not (voters and lookup(config, "freqai")):
        return
    rl_config = config["freqai"].get("rl_config") or {}
    if rl_config.get("voters") is None and rl_config.get("sizing") is None:
        given = voters if isinstance(voters, str) else list(voters)  # a text gets the usual error
        config["freqai"]["rl_config"] = rl_config | {"voters": given}


def _rl_config(config: Config) -> RLConfig:
    """Read `rl_config` as the model will. freqtrade needs the strategy before it makes one."""
    if lookup(config, "freqai"):
        with suppress(UserError):  # the model is about to list the mistakes
            return read_settings(as_written(config)).rl
    return RLConfig()
