"""The strategy in which a plain freqtrade strategy is one voter, and the vote trades."""

from dataclasses import replace
from typing import Any

from freqtrade.constants import DEFAULT_DATAFRAME_COLUMNS, Config
from freqtrade.strategy import IStrategy
from pandas import DataFrame, Series

from freqai_ppo.data.pair import prices_of
from freqai_ppo.freqai.checks.rows import check_indicators, check_rows, row_dates
from freqai_ppo.freqai.checks.strategy import with_kept
from freqai_ppo.freqai.config import stopping_freqtrade
from freqai_ppo.freqai.features.strategy_copy import Overlay
from freqai_ppo.freqai.market import spec_of, strategy_exits
from freqai_ppo.freqai.rule_memory import RULE_SIGNALS, RuleMemory
from freqai_ppo.freqai.slots import SIGNAL_COLUMNS, signal_table, signals_set
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.market.exits import Exits
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.sides import sides_held
from freqai_ppo.market.table import Table

RULE_SIDE = "rule_side"  # the column that the feature methods are given
RULE = "%-rule"  # the feature that they make of it


class RuleStrategy(AgentStrategy):
    """Let a plain strategy vote beside the agents. `freqai-ppo switch` writes its subclass.

    In `class Voting(Plain, RuleStrategy)`, the `populate_*` methods, the ROI table and the trailing
    stop of `Plain` are the rule. The side that it would hold is the column `rule_side`, which the
    feature methods are given beside the candles. The vote makes the entries and the exits.
    """

    # The rule is written for freqtrade's own defaults.
    can_short = False
    populate_indicators = IStrategy.populate_indicators
    populate_entry_trend = IStrategy.populate_entry_trend
    populate_exit_trend = IStrategy.populate_exit_trend

    rule_memory: RuleMemory | None = None  # in a bot

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._rule_exits: Exits | None = None
        self._rule_uses_exit_signal = True
        self._rule_costs: dict[str, Costs] = {}  # by pair

    def ft_bot_start(self, **kwargs: Any) -> None:
        """Give the strategy's exits to its rule, now that a config or hyperopt has set them."""
        if not self._has_started:
            with stopping_freqtrade():
                self._rule_exits = strategy_exits(self)
            self._rule_uses_exit_signal = self.use_exit_signal
            self._set("minimal_roi", dict)
            self._set("trailing_stop", lambda: False)
            self._set("use_exit_signal", lambda: True)
            self._set("exit_profit_only", lambda: False)
            self.rule_memory = RuleMemory() if self._is_bot() else None
        super().ft_bot_start(**kwargs)

    def advise_indicators(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Run the rule, and return its frame with the predictions."""
        pair = metadata["pair"]
        frame = self.with_rule_signals(dataframe, pair)
        frame[RULE_SIDE] = self._sides(frame, pair)
        # FreqAI copies every column that it gets once for each period.
        features = [name for name in frame if str(name).startswith("%-")]
        handed = frame[[*DEFAULT_DATAFRAME_COLUMNS, RULE_SIDE, *features]]
        started = self.freqai.start(handed, metadata, self)
        return with_kept(frame, started.set_axis(frame.index))

    def advise_entry(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        """Signal the vote's entries."""
        return AgentStrategy.populate_entry_trend(self, dataframe, metadata)

    def with_rule_signals(self, candles: DataFrame, pair: str) -> DataFrame:
        """Run the plain strategy. Its signals and tags get names such as `rule_enter_long`."""
        metadata = {"pair": pair}
        dates = row_dates(candles)
        frame = IStrategy.advise_indicators(self, candles, metadata)
        check_indicators(self, pair, dates, frame)
        dates = row_dates(frame)
        frame = IStrategy.advise_entry(self, frame.copy(), metadata)
        check_rows("populate_entry_trend", pair, dates, frame)
        frame = IStrategy.advise_exit(self, frame, metadata)
        check_rows("populate_exit_trend", pair, dates, frame)
        signals = DataFrame(signals_set(frame), frame.index, SIGNAL_COLUMNS, dtype=float)
        tags = {name: f"rule_{name}" for name in ("enter_tag", "exit_tag")}
        others = frame.drop(columns=signals.columns, errors="ignore").rename(columns=tags)
        return with_kept(others, signals.rename(columns=RULE_SIGNALS))

    def rule_signals(self, frame: DataFrame) -> Table:
        """Return `of_signals` for the rule's own signals in an analysed frame."""
        signals = frame[list(RULE_SIGNALS.values())].set_axis(list(RULE_SIGNALS), axis=1)
        as_written: Any = Overlay(self, use_exit_signal=self._rule_uses_exit_signal)
        return signal_table(signals, as_written)

    def rule_costs(self, pair: str) -> Costs:
        """Return a pair's costs, with the rule's ROI table and trailing stop."""
        if pair not in self._rule_costs:
            costs = spec_of(pair, self, self.freqai.loop.settings).costs
            self._rule_costs[pair] = replace(costs, exits=self._rule_exits)
        return self._rule_costs[pair]

    def _exit_signals(self, dataframe: DataFrame, metadata: dict) -> DataFrame:
        return AgentStrategy.populate_exit_trend(self, dataframe, metadata)

    def _sides(self, frame: DataFrame, pair: str) -> Series:
        """Return the side that the rule would hold after each of a frame's candles."""
        rows = self.rule_memory.extended(pair, frame) if self.rule_memory else frame
        sides = sides_held(self.rule_signals(rows), prices_of(rows), self.rule_costs(pair).booked)
        return frame["date"].map(Series(sides, rows["date"]))
