"""A trained agent: all that it takes to turn a feature frame into an action table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.predictions import values_of
from freqai_ppo.agent.reasons import TOP, Explainer
from freqai_ppo.agent.record import VERDICTS, Record
from freqai_ppo.data.columns import in_roles
from freqai_ppo.data.pair import MarketSpec, feature_array
from freqai_ppo.data.reader import KEYS, PairRows, label_of, read_frame
from freqai_ppo.data.scaling import Scaling, complete_rows
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.ledger import simulate
from freqai_ppo.market.table import FLAT, Table, exposures, walk
from freqai_ppo.text import listed, printable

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
    market_closes: bool = False  # a frame of a few rows cannot show that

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
        table, confidence = self.policy.decide(inputs)
        return values_of(table, self.policy.levels, confidence, verdict, inputs.usable)

    def action_table(self, frame: DataFrame) -> Table:
        """For each row, the position to take if flat, if long and if short."""
        return self._by_pair(frame, lambda features: self.policy.table(self.inputs(features)))

    def observations(self, frame: DataFrame, position: int) -> NDArray:
        """For each row, what the stock PPO model takes, while it holds this position."""
        return self._by_pair(
            frame, lambda own: self.policy.observations(self.inputs(own).stacked, position)
        )

    def explain(self, frame: DataFrame, position: int | None = None) -> DataFrame:
        """For each row, its action and the three features that pushed most towards it.

        It follows its own positions from a flat start, unless `position` is held on every row.
        """
        positions = np.flatnonzero((exposures(self.policy.levels) >= 0) | (self.policy.actions > 2))
        if position is not None and position not in positions.tolist():
            raise UserError(
                f"position is {position!r}. This agent's are {positions.tolist()}: 0 is flat, 1 "
                "long and 2 short."
            )
        if not len(frame):
            raise UserError("The frame has no rows to explain.")
        found = self._by_pair(frame, lambda features: self._explained(features, position))
        table: dict[str, Any] = {}
        for name in reversed(KEYS):
            label = label_of(name, frame.columns)
            if label is not None:
                table[name] = frame[label]
        table |= {"held": found[:, 0].astype(int), "action": found[:, 1].astype(int)}
        names = np.array([*self.features, None], object)
        for rank, (columns, readings, shares) in enumerate(found[:, 2:].reshape(-1, 3, TOP).T, 1):
            table[f"feature_{rank}"] = names[columns.astype(int)]
            table |= {f"reading_{rank}": readings, f"share_{rank}": shares}
        return DataFrame({name: Series(own, frame.index) for name, own in table.items()})

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.policy, self.scaling, self.conv_width)

    def log_return(self, frame: DataFrame, funding: Series | None = None) -> float:
        """Return what it earns after costs on a frame that has prices too, from a flat start.

        `funding` is what a long pays for each coin (the rate times the mark price), by date. It
        takes the place of the frame's funding columns. With several pairs, the result is their
        mean, each at its own costs.
        """
        pairs = read_frame(frame, closes=self.market_closes)
        if funding is not None and len(pairs) > 1:
            raise UserError(
                "funding holds one pair's payments, and the frame has several pairs. Pass one "
                "pair's rows, or give the frame the funding columns of load_frames."
            )
        earned = []
        for rows in pairs:
            prices = rows.prices()
            if funding is not None:
                prices = replace(prices, funding=rows.funding_from(funding))
            table = self.policy.table(self.inputs(self.tradable_features(rows)))
            costs = self.record.costs_of(rows.pair or self.record.pair)
            earned.append(simulate(table, prices, costs, self.policy.levels).log_return)
        return float(np.mean(earned))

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
        moved = np.abs(self.scaling.rounded(last_row) - then) * self.scaling.gain > DRIFT
        return [self.features[column] for column in np.flatnonzero(moved)]

    def features_of(self, rows: PairRows) -> NDArray:
        """Return its features for each of a pair's candles, laid out as `feature_array`."""
        frame = rows.frame
        if self.record.pairs and rows.pair is not None:
            frame = in_roles(frame, self.features, rows.pair)
        if missing := [name for name in self.features if name not in frame]:
            raise UserError(f"{rows.name} lacks features of this agent: {listed(missing)}.")
        by_row = feature_array(frame, self.features, 1, self.scaling.precision)
        by_candle = rows.schedule.spread(by_row, np.nan)
        return np.pad(by_candle, ((self.conv_width - 1, 0), (0, 0)), constant_values=np.nan)

    def tradable_features(self, rows: PairRows) -> NDArray:
        """Return `features_of`, or refuse a pair that would only count as a zero in a mean."""
        features = self.features_of(rows)
        if not complete_rows(features).any():
            rarest = self.features[np.isfinite(features).sum(axis=0).argmin()]
            raise UserError(
                f"{rows.name} has no row with all the features of this agent, and lacks "
                f"{printable(rarest)} most often. Leave those rows out, or fill that column."
            )
        return features

    def _by_pair(self, frame: DataFrame, of: Callable[[NDArray], NDArray]) -> NDArray:
        """Apply a function of one pair's features, and return its rows in the frame's order."""
        pairs = read_frame(frame, closes=self.market_closes)
        results = [of(self.features_of(rows))[rows.schedule.candles] for rows in pairs]
        places = np.concatenate([rows.places for rows in pairs])
        return np.concatenate(results)[np.argsort(places)]

    def _explained(self, features: NDArray, position: int | None) -> NDArray:
        table = self.policy.table(self.inputs(features))
        rows = np.arange(len(table))
        held = np.append(FLAT, walk(table, self.policy.levels)[:-1])
        held = held if position is None else np.full(len(table), position, int)
        reasons = self.explainer.strongest(features, rows, held, actions := table[rows, held])
        return np.column_stack([held, actions, *reasons[:3]])
