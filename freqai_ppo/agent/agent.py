"""A trained agent: all that it takes to turn a feature frame into an action table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.agent.policy import MlpPolicy
from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.agent.reasons import TOP, Explainer
from freqai_ppo.agent.record import VERDICTS, Record
from freqai_ppo.agent.trees import Trees
from freqai_ppo.agent.vote import Opinions, Solo, Vote, agents_opinion, side_of
from freqai_ppo.config.keys import AGENTS
from freqai_ppo.data.columns import in_roles
from freqai_ppo.data.pair import MarketSpec, PairData, feature_array
from freqai_ppo.data.reader import KEYS, PairRows, label_of, read_frame
from freqai_ppo.data.scaling import Scaling, complete_rows
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.ledger import simulate
from freqai_ppo.market.risk import recent_volatility
from freqai_ppo.market.table import FLAT, Table, holdable, signals_of, walk
from freqai_ppo.text import listed, printable

DRIFT = 0.05  # standard deviations, from which a feature has changed since the training
_TIE_BREAK = 0.001  # times the policy's own probability, which ranks equal majorities


@dataclass(frozen=True)
class Agent:
    """A trained policy, with the scaling of its features and the record of its training."""

    features: tuple[str, ...]  # the names of the columns that it reads, in the network's order
    conv_width: int  # the number of rows that each decision sees
    scaling: Scaling  # how the features are standardised
    policy: MlpPolicy  # the network that trades, alone or with the voters in its record
    record: Record  # its market, window, verdict and feature importance
    members: tuple[MlpPolicy, ...]  # each PPO run's best checkpoint, best first
    last_row: NDArray  # the features of the window's last candle; if shared, a row for each pair
    before_refit: MlpPolicy | None = None  # the policy that was validated, if it was then refitted
    market_closes: bool = False  # for nights or weekends, which a few rows cannot show
    trees: Trees | None = None  # LightGBM's, if it votes
    trees_before_refit: Trees | None = None  # those that gave it its weight, if they were refitted

    @property
    def judged(self) -> MlpPolicy:
        """The policy that the verdict is of, which has not learnt from the validation rows.

        It is `policy` itself, unless the agent was refitted.
        """
        return self.before_refit or self.policy

    @property
    def measured(self) -> MlpPolicy:
        """The policy that its window's importance is of: `judged`, unless it was trained anew."""
        return self.policy if self.record.restarted else self.judged

    @property
    def others(self) -> list[MlpPolicy]:
        """The members, but for one that is the measured policy."""
        return [member for member in self.members if member is not self.measured]

    @cached_property
    def vote(self) -> Vote | None:
        """The voters beside its policy, or None if that trades alone."""
        voters = self.record.voters
        if not voters:
            return None
        weights = {voter.name: voter.weight for voter in voters}
        rules = {each.name: self.features.index(each.feature) for each in voters if each.feature}
        return Vote(weights, rules, self.trees, self.policy.actions)

    def table(self, features: NDArray) -> Table:
        """Return the action table that it trades. `features` is laid out as `feature_array`."""
        inputs = self.inputs(features)
        table = self.policy.table(inputs)
        if not self.vote:
            return table
        return self.vote.table(self._opinions(features, table), inputs.usable)

    def predict(self, features: NDArray) -> Predictions:
        """Return each candle's predictions. `features` is laid out as `feature_array`."""
        inputs = self.inputs(features)
        table, confidence, conviction = self.policy.decide(inputs)
        if self.vote:
            opinions = self._opinions(features, table)
            voted = self.vote.table(opinions, inputs.usable)
            tie_break = _TIE_BREAK * confidence * (table[:, FLAT] == voted[:, FLAT])
            confidence = np.abs(self.vote.mean(opinions)) * inputs.usable
            conviction = (confidence + tie_break) * (voted[:, FLAT] != FLAT)
            table = voted
        return Predictions.of(
            table,
            self.policy.levels,
            confidence=confidence,
            conviction=conviction,
            verdict=VERDICTS.index(self.record.validation.verdict),
            do_predict=inputs.usable,
        )

    def predict_between(self, data: PairData, start: datetime, until: datetime) -> Predictions:
        """Return the predictions for a pair's candles of these dates, with their volatility."""
        predictions = self.predict(data.between(start, until).in_order(self.features).features)
        stop = data.before(until)
        volatility = recent_volatility(data.dates.asi8[:stop], data.prices.opens[:stop])
        predictions.volatility[:] = volatility[data.before(start) :]
        return predictions

    def solos(self, features: NDArray) -> dict[str, Solo]:
        """Return what each voter would do alone. With no voters, that is nothing."""
        if not self.vote:
            return {}
        inputs = self.inputs(features)
        table, _, conviction = self.policy.decide(inputs)
        solos = {
            voter: Solo.of(opinion, inputs.usable, self.policy.actions)
            for voter, opinion in self._opinions(features, table).items()
        }
        return solos | {AGENTS: Solo(signals_of(table), conviction.astype(np.float32))}

    def sides(self, features: NDArray) -> dict[str, NDArray]:
        """Return each voter's side on each candle, from -1 to 1, if there are voters."""
        if not self.vote:
            return {}
        inputs = self.inputs(features)
        opinions = self._opinions(features, self.policy.table(inputs))
        return {voter: side_of(opinion) * inputs.usable for voter, opinion in opinions.items()}

    def reasons(
        self, features: NDArray, rows: NDArray, held: NDArray, actions: NDArray
    ) -> tuple[NDArray, ...]:
        """Return `Explainer.strongest` for these decisions. Where outvoted, the policy has none."""
        columns, readings, shares, highs = self._explainer.strongest(features, rows, held, actions)
        if self.vote:
            is_outvoted = self.policy.table(self.inputs(features))[rows, held] != actions
            columns[is_outvoted] = -1
            readings[is_outvoted] = np.nan
            shares[is_outvoted] = np.nan
        return columns, readings, shares, highs

    def action_table(self, frame: DataFrame) -> Table:
        """Return, for each row of a feature frame, the position to take if flat, long or short.

        The result is (rows, 3), and holds 0 for flat, 1 for long and 2 for short. A sized agent's
        has a column for each size. A row that lacks a feature's value is flat.
        """
        return self._by_pair(frame, self.table)

    def observations(self, frame: DataFrame, position: int) -> NDArray:
        """Return, for each row, what the stock PPO model takes while it holds this position.

        `position` is 0 for flat, 1 for long and 2 for short.
        """

        def observe(features: NDArray) -> NDArray:
            return self.policy.observations(self.inputs(features).stacked, position)

        return self._by_pair(frame, observe)

    def explain(self, frame: DataFrame, position: int | None = None) -> DataFrame:
        """Return a frame of each row's action, and the three features that pushed most for it.

        Its columns are `held` and `action`, and for the strongest feature `feature_1`, `reading_1`
        and `share_1`, and so on. The agent follows its own positions from a flat start, unless
        `position` is held on every row. With voters, a column such as `vote_agents` has each one's
        side, and features are named only where the PPO agents voted for the action.
        """
        positions = holdable(self.policy.levels, self.policy.actions).tolist()
        if position is not None and position not in positions:
            raise UserError(
                f"position is {position!r}. This agent's are {positions}: 0 is flat, 1 "
                "long and 2 short."
            )
        if not len(frame):
            raise UserError("The frame has no rows to explain.")
        explained = self._by_pair(frame, lambda features: self._explained(features, position))
        held, actions = explained[:, :2].astype(int).T
        columns, readings, shares = np.split(explained[:, 2 : 2 + 3 * TOP], 3, axis=1)

        table: dict[str, Any] = {}
        for key in reversed(KEYS):
            label = label_of(key, frame.columns)
            if label is not None:
                table[key] = frame[label]
        table["held"] = held
        table["action"] = actions
        for voter, sides in zip(self.record.voters, explained.T[2 + 3 * TOP :], strict=True):
            table[f"vote_{voter.name}"] = sides
        names = np.array([*self.features, None], object)  # the column -1 means no reason
        for rank in range(TOP):
            table[f"feature_{rank + 1}"] = names[columns[:, rank].astype(int)]
            table[f"reading_{rank + 1}"] = readings[:, rank]
            table[f"share_{rank + 1}"] = shares[:, rank]
        return DataFrame({name: Series(values, frame.index) for name, values in table.items()})

    def log_return(self, frame: DataFrame, funding: Series | None = None) -> float:
        """Return its log return after costs, from a flat start, on a frame that has prices too.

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
            table = self.table(self.tradable_features(rows))
            costs = self.record.costs_of(rows.pair or self.record.pair)
            earned.append(simulate(table, prices, costs, self.policy.levels).log_return)
        return float(np.mean(earned))

    def inputs(self, features: NDArray) -> Inputs:
        """Return the scaled inputs for features that are laid out as `feature_array`."""
        return self.scaling.inputs(features, self.conv_width)

    def misfit(self, spec: MarketSpec, names: tuple[str, ...], conv_width: int) -> str:
        """Return why it cannot trade in this market on these features, or an empty text."""
        sides = {2: "long only", 3: "long and short"}
        trained_and_asked = {
            "timeframe": (self.record.timeframe, spec.timeframe),
            "trading mode": (self.record.trading_mode, spec.trading_mode),
            "sides": (sides[self.policy.actions], sides[spec.actions]),
            "sizing.levels": (self.policy.levels or "unset", spec.levels or "unset"),
            "conv_width": (self.conv_width, conv_width),
        }
        reasons = [
            f"its {name} is {trained}, not {asked}"
            for name, (trained, asked) in trained_and_asked.items()
            if trained != asked
        ]
        known = set(self.features)
        given = set(names)
        gone = [name for name in self.features if name not in given]
        if gone:
            reasons.append(f"the strategy lacks its features {listed(gone)}")
        added = [name for name in names if name not in known]
        if added:
            reasons.append(f"it has not seen the features {listed(added)}")
        return "; ".join(reasons)

    def drifted(self, pair: str, last_row: NDArray) -> list[str]:
        """Return the features whose values on the window's last candle have since changed."""
        pairs = self.record.pairs or [pair]
        then = dict(zip(pairs, np.atleast_2d(self.last_row), strict=True)).get(pair, np.nan)
        moved = np.abs(self.scaling.rounded(last_row) - then) * self.scaling.gain > DRIFT
        return [self.features[column] for column in np.flatnonzero(moved)]

    def features_of(self, rows: PairRows) -> NDArray:
        """Return its features for each of a pair's candles, laid out as `feature_array`."""
        frame = rows.frame
        if self.record.pairs and rows.pair is not None:
            frame = in_roles(frame, self.features, rows.pair)
        missing = [name for name in self.features if name not in frame]
        if missing:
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

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.policy, self.scaling, self.conv_width)

    def _opinions(self, features: NDArray, table: Table) -> Opinions:
        """Return what each voter says, given the policy's table. The others see no earlier row."""
        active, vote = self._pruned_vote
        readings = self.scaling.rounded(features[self.conv_width - 1 :, active])
        return agents_opinion(table) | vote.opinions(readings.T)

    @cached_property
    def _pruned_vote(self) -> tuple[NDArray, Vote]:
        """The columns that the other voters read, and the vote for readings of those alone."""
        assert self.vote
        active = self.vote.active
        return active, self.vote.only(active)

    def _by_pair(self, frame: DataFrame, function: Callable[[NDArray], NDArray]) -> NDArray:
        """Apply a function of one pair's features, and return its rows in the frame's order."""
        pairs = read_frame(frame, closes=self.market_closes)
        results = [function(self.features_of(rows))[rows.schedule.candles] for rows in pairs]
        places = np.concatenate([rows.places for rows in pairs])
        return np.concatenate(results)[np.argsort(places)]

    def _explained(self, features: NDArray, position: int | None) -> NDArray:
        """Return, by candle: the position, the action, its reasons, and each voter's side."""
        table = self.table(features)
        rows = np.arange(len(table))
        if position is None:
            held = np.append(FLAT, walk(table, self.policy.levels)[:-1])
        else:
            held = np.full(len(table), position, int)
        actions = table[rows, held]
        columns, readings, shares, _ = self.reasons(features, rows, held, actions)
        sides = self.sides(features).values()
        return np.column_stack([held, actions, columns, readings, shares, *sides])
