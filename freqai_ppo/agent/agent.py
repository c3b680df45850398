"""A trained agent: all that it takes to turn a feature frame into an action table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.predictions import values_of
from freqai_ppo.agent.record import VERDICTS, Record
from freqai_ppo.data.pair import MarketSpec, feature_array, prices_of
from freqai_ppo.data.scaling import Scaling
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.ledger import simulate
from freqai_ppo.market.table import Table
from freqai_ppo.text import listed

DRIFT = 0.05  # standard deviations


@dataclass(frozen=True)
class Agent:
    features: tuple[str, ...]
    conv_width: int
    scaling: Scaling
    policy: MlpPolicy
    record: Record
    members: tuple[MlpPolicy, ...]  # each PPO run's best checkpoint, best first
    last_row: NDArray  # the features of the window's last candle; if shared, a row for each pair
    before_refit: MlpPolicy | None = None

    @property
    def judged(self) -> MlpPolicy:
        """The policy that the verdict is of, which has not learnt from the validation rows."""
        return self.before_refit or self.policy

    @property
    def others(self) -> list[MlpPolicy]:
        """The members, but for one that was chosen."""
        return [member for member in self.members if member is not self.judged]

    def predict(self, features: NDArray) -> NDArray:
        """For each candle, its `prediction_columns`. `features` has the rows before, too."""
        inputs, verdict = self.inputs(features), VERDICTS.index(self.record.validation.verdict)
        table = self.policy.table(inputs)
        confidence = self.policy.confidence(inputs, table)
        return values_of(table, self.policy.levels, confidence, verdict, inputs.usable)

    def action_table(self, frame: DataFrame) -> Table:
        """For each row, the position to take if flat, if long and if short."""
        return self._by_pair(frame, self.policy.table)

    def observations(self, frame: DataFrame, position: int) -> NDArray:
        """For each row, what the stock PPO model takes, while it holds this position."""
        return self._by_pair(frame, lambda i: self.policy.observations(i.stacked, position))

    def log_return(self, frame: DataFrame, funding: Series | None = None) -> float:
        """What it earns after costs on a frame that has prices too, from a flat start.

        `funding` is what a long pays for each coin (the rate times the mark price), by date. With
        a `pair` column, it is the mean over the pairs, each at its own costs.
        """
        earned = []
        for pair, rows in self.rows_by_pair(frame).items():
            own, costs = frame.iloc[rows], self.record.costs_of(pair)
            table, prices = self.action_table(own), prices_of(own, funding)
            earned.append(simulate(table, prices, costs, self.policy.levels).log_return)
        return float(np.mean(earned))

    def rows_by_pair(self, frame: DataFrame) -> dict[Any, NDArray]:
        """A shared agent's frame may hold several pairs, named in its `pair` column."""
        if self.record.pairs and "pair" in frame:
            return frame.groupby("pair").indices
        return {self.record.pair: np.arange(len(frame))}

    def inputs(self, features: NDArray) -> Inputs:
        return self.scaling.inputs(features, self.conv_width)

    def misfit(self, spec: MarketSpec, names: tuple[str, ...], conv_width: int) -> str:
        """Why it cannot trade in this market, on these features, if it cannot."""
        sides = {2: "long only", 3: "long and short"}
        pairs = {
            "timeframe": (self.record.timeframe, spec.timeframe),
            "trading mode": (self.record.trading_mode, spec.trading_mode),
            "sides": (sides[self.policy.actions], sides[spec.actions]),
            "sizing.levels": (self.policy.levels or "unset", spec.levels or "unset"),
            "conv_width": (self.conv_width, conv_width),
        }
        found = [
            f"its {name} is {old}, not {new}" for name, (old, new) in pairs.items() if old != new
        ]
        known, given = set(self.features), set(names)
        if gone := [name for name in self.features if name not in given]:
            found.append(f"the strategy lacks its features {listed(gone)}")
        if added := [name for name in names if name not in known]:
            found.append(f"it has not seen the features {listed(added)}")
        return "; ".join(found)

    def drifted(self, pair: str, last_row: NDArray) -> list[str]:
        """The features that have other values than they had in training, on the same candle."""
        pairs = self.record.pairs or [pair]
        then = dict(zip(pairs, np.atleast_2d(self.last_row), strict=True)).get(pair, np.nan)
        moved = np.abs(last_row - then) * self.scaling.gain > DRIFT
        return [self.features[column] for column in np.flatnonzero(moved)]

    def _by_pair(self, frame: DataFrame, of: Callable[[Inputs], NDArray]) -> NDArray:
        groups = list(self.rows_by_pair(frame).values())
        found = np.concatenate([of(self._inputs(frame.iloc[rows])) for rows in groups])
        return found[np.argsort(np.concatenate(groups))]

    def _inputs(self, frame: DataFrame) -> Inputs:
        if missing := [name for name in self.features if name not in frame]:
            raise UserError(f"The frame lacks features of this agent: {listed(missing)}.")
        return self.inputs(feature_array(frame, self.features, self.conv_width))
