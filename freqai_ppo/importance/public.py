"""`feature_importance`, for notebooks."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import DataFrame, Series

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Importance
from freqai_ppo.config.fields import between, check, number, one_of, whole
from freqai_ppo.config.limits import MOST_REPEATS
from freqai_ppo.data.reader import PairRows, label_of, read_frame, without_keys
from freqai_ppo.errors import UserError
from freqai_ppo.importance.black_box import BlackBox
from freqai_ppo.importance.dataset import dataset_importance
from freqai_ppo.importance.engine import PolicyOnRows, by_evidence, measure, with_significance
from freqai_ppo.importance.panel import PanelPolicy, PrunedPolicy
from freqai_ppo.importance.perturbations import BY_NAME, Perturbation
from freqai_ppo.market.candles import numbered
from freqai_ppo.market.prices import Costs
from freqai_ppo.text import listed

_MIN_ROWS = 10
# The columns of the result
_ALWAYS = ["reliance", "direction"]
_WITH_PRICES = ["value", "value_low", "value_high", "significant", "gross", "fees"]


def feature_importance(
    policy: Any,
    frame: Any,
    *,
    prices: ArrayLike | DataFrame | str | None = None,
    fee: float | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    repeats: int = 5,
    fraction: float = 1.0,
    seed: int = 0,
    n_jobs: int = 1,
    perturbation: str | Perturbation = "circular_shift",
) -> DataFrame:
    """Measure what a policy relies on, and with prices what each feature is worth to it.

    policy: an agent from `load_agent`, an SB3 model, or a function from the frame to an action for
        each row. Whole numbers are discrete actions, and floats continuous ones. A function gets
        one pair's rows at a time, in order of time.
    frame: features, as a DataFrame, an array or a Ray Dataset. With a `date` column or index, its
        rows may come in any order, and with a `pair` column it may hold several pairs.
    prices: each row's opening price, the name of the frame's column that holds it, or a frame with
        `open`, `high` and `low`. An action fills at the next row's open.
    fee: by default an agent's own, and otherwise 0.
    groups: by name, columns to perturb together. By default each stands alone.
    repeats: how many times each feature or group is perturbed.
    fraction: the share of the rows to use: the last ones.
    seed: of the perturbations.
    n_jobs: threads. They change no result.
    perturbation: "circular_shift", "block_shuffle", "shuffle", or a function of a group's values,
        (rows, columns), and a NumPy generator.

    Returns a row for each feature or group: `reliance` and `direction`, and with prices `value`,
    `value_low`, `value_high`, `significant`, `gross` and `fees`. Its `attrs["repeats"]` holds
    each repeat's reliance and value, by feature.
    """
    repeats = check("repeats", repeats, whole(1, MOST_REPEATS))
    seed = int(seed)
    fraction = check("fraction", fraction, number("above 0, and 1 at most", gt=0, le=1))
    if not callable(perturbation):
        perturbation = BY_NAME[check("perturbation", perturbation, one_of(*BY_NAME))]
    fee = None if fee is None else check("fee", float(fee), between(0, 0.1))
    request = _Request(policy, fee, groups, repeats, fraction, n_jobs, perturbation)

    if _is_ray_dataset(frame):
        entries = dataset_importance(request.measure, frame, prices, seed, fraction)
    else:
        entries = request.measure(_as_frame(frame, prices), prices, seed)
    entries = by_evidence(with_significance(entries))
    figures = _ALWAYS if prices is None else _ALWAYS + _WITH_PRICES
    table = DataFrame(map(vars, entries)).set_index("feature")[figures]
    table.attrs["repeats"] = {
        figure: {entry.feature: entry.repeats.get(figure, [0.0] * repeats) for entry in entries}
        for figure in table.columns.intersection(["reliance", "value"])
    }
    return table


@dataclass(frozen=True)
class _Request:
    """The checked arguments of `feature_importance`, to be applied to a frame or to each block."""

    policy: Any
    fee: float | None
    groups: Mapping[str, Sequence[str]] | None
    repeats: int
    fraction: float
    n_jobs: int
    perturb: Perturbation

    def measure(self, frame: DataFrame, prices: Any, seed: int) -> list[Importance]:
        """Return an entry for each group, with its value if there are prices."""
        pairs = self._read(frame, prices)
        columns = pairs[0].frame.columns.tolist()
        if isinstance(self.policy, Agent):
            names = list(self.policy.features)
            features = names
        else:
            names = columns
            features = without_keys(columns)
        groups = self.groups or {name: [name] for name in features}
        if not groups:
            raise UserError("The frame has no features: only dates, pairs or prices.")
        _require([name for members in groups.values() for name in members], names)
        index = {name: column for column, name in enumerate(names)}
        tasks = [(name, [index[member] for member in members]) for name, members in groups.items()]

        def work(share: Sequence[tuple[str, list[int]]]) -> list[Importance]:
            subject, draws = self._subject(pairs, priced=prices is not None)
            return [
                replace(measure(subject, members, draws, seed), feature=name, columns=len(members))
                for name, members in share
            ]

        size = math.ceil(len(tasks) / joblib.effective_n_jobs(self.n_jobs))
        shares = [tasks[first : first + size] for first in range(0, len(tasks), size)]
        done = joblib.Parallel(self.n_jobs, prefer="threads")(map(joblib.delayed(work), shares))
        return [entry for share in done for entry in share]

    def _read(self, frame: DataFrame, prices: Any) -> list[PairRows]:
        """Return each pair's rows that are to be measured, without the column of prices."""
        if len(frame) * self.fraction <= _MIN_ROWS - 1 or frame.columns.has_duplicates:
            raise UserError(f"The frame needs {_MIN_ROWS} rows or more, and no name twice.")
        closes = isinstance(self.policy, Agent) and self.policy.market_closes
        if isinstance(prices, str):
            _require([prices], frame.columns.tolist())
            # The frame's highs, lows and funding belong to its opens, and to no other column.
            is_open = prices == label_of("open", frame.columns)
            opens = None if is_open else frame[prices].to_numpy()
            pairs = read_frame(frame, prices=opens, closes=closes)
            pairs = [replace(rows, frame=rows.frame.drop(columns=prices)) for rows in pairs]
        else:
            pairs = read_frame(frame, prices=prices, closes=closes)
        for rows in pairs:
            if len(rows.frame) * self.fraction <= _MIN_ROWS - 1:
                raise UserError(f"{rows.name} needs {_MIN_ROWS} rows or more. Leave that pair out.")
        if prices is not None:
            if len(pairs) > 1 and pairs[0].dates is None:
                raise UserError("The frame has several pairs, so it needs a `date` column too.")
            for rows in pairs:
                rows.prices()  # a bad one is refused outside the fraction too
        return [rows.last(math.ceil(self.fraction * len(rows.frame))) for rows in pairs]

    def _subject(self, pairs: Sequence[PairRows], *, priced: bool) -> tuple[PolicyOnRows, list]:
        """Return the policy on these rows, and a draw for each repeat."""
        agent = self.policy
        if not isinstance(agent, Agent):
            costs = Costs(self.fee or 0.0) if priced else None
            black_box = BlackBox(self.policy, pairs, pairs[0].frame.columns.tolist(), costs)
            return black_box, [self._draw] * self.repeats
        panel = PanelPolicy(
            [PrunedPolicy(agent, agent.policy, agent.tradable_features(rows)) for rows in pairs]
        )
        if priced:
            markets = [(rows.prices(), self._costs(agent, rows)) for rows in pairs]
            panel = panel.priced(markets, numbered([rows.schedule.times for rows in pairs]))
        return panel, panel.turned([[self._draw] * len(pairs)] * self.repeats)

    def _costs(self, agent: Agent, rows: PairRows) -> Costs:
        """Return the agent's costs for this pair, with the fee that was asked for."""
        costs = agent.record.costs_of(rows.pair or agent.record.pair)
        return costs if self.fee is None else replace(costs, fee=self.fee)

    def _draw(self, values: NDArray, rng: np.random.Generator) -> NDArray:
        """Apply the perturbation to a copy of the values, and check its shape."""
        other = np.asarray(self.perturb(values.copy(), rng))
        if other.shape != values.shape:
            raise UserError(f"The perturbation gave the shape {other.shape}, for {values.shape}.")
        return other


def _is_ray_dataset(frame: Any) -> bool:
    ray_data = sys.modules.get("ray.data")  # Ray is optional, and slow to import
    return ray_data is not None and isinstance(frame, ray_data.Dataset)


def _as_frame(features: Any, prices: Any) -> DataFrame:
    """Return the features as a frame. An array's rows are those of the prices, one by one."""
    frame = DataFrame(features)
    is_labelled = isinstance(prices, DataFrame | Series) and len(prices) == len(frame)
    if is_labelled and isinstance(features, np.ndarray):
        return frame.set_axis(prices.index)
    return frame


def _require(wanted: Sequence[Any], present: Sequence[Any]) -> None:
    """Refuse any wanted column that is not present."""
    known = set(present)
    missing = [str(name) for name in wanted if name not in known]
    if missing:
        raise UserError(f"These columns are missing: {listed(missing)}.")
