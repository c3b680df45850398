"""`feature_importance`, for notebooks."""

import math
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
from freqai_ppo.data.pair import prices_of
from freqai_ppo.errors import UserError
from freqai_ppo.importance.black_box import BlackBox
from freqai_ppo.importance.dataset import dataset_importance
from freqai_ppo.importance.engine import Subject, by_evidence, measure, with_significance
from freqai_ppo.importance.panel import PanelPolicy
from freqai_ppo.importance.perturbations import BY_NAME, Perturbation
from freqai_ppo.importance.pruned import PrunedPolicy
from freqai_ppo.market.candles import numbered
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.text import listed

_MIN_ROWS = 10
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
    """What a policy relies on, and with prices what each feature is worth to it.

    policy: an agent from `load_agent`, an SB3 model, or a function from the frame to an action for
        each row. Whole numbers are discrete actions, and floats continuous ones.
    frame: features in order of time, as a DataFrame, an array or a Ray Dataset. For a shared agent
        it may hold several pairs, with the columns `pair` and `date`.
    prices: each row's opening price, the name of the frame's column that holds it, or a frame with
        `open`, `high` and `low`. An action fills at the next row's open.
    fee: by default an agent's own, and otherwise 0.
    groups: by name, columns to perturb together. By default each stands alone.
    fraction: the share of the rows to use: the last ones.
    n_jobs: threads. They change no result.
    perturbation: "circular_shift", "block_shuffle", "shuffle", or a function of a group's values,
        (rows, columns), and a NumPy generator.

    Returns a row for each feature or group: `reliance` and `direction`, and with prices `value`,
    `value_low`, `value_high`, `significant`, `gross` and `fees`. Its `attrs["repeats"]` holds
    each repeat's reliance and value, by feature.
    """
    repeats, seed = check("repeats", repeats, whole(1, MOST_REPEATS)), int(seed)
    fraction = check("fraction", fraction, number("above 0, and 1 at most", gt=0, le=1))
    if not callable(perturbation):
        perturbation = BY_NAME[check("perturbation", perturbation, one_of(*BY_NAME))]
    fee = None if fee is None else check("fee", float(fee), between(0, 0.1))
    request = Request(policy, fee, groups, repeats, fraction, n_jobs, perturbation)

    if type(frame).__module__.startswith("ray.data"):
        entries = dataset_importance(request.measure, frame, prices, seed, fraction)
    else:
        entries = request.measure(DataFrame(frame), prices, seed)
    entries = by_evidence(with_significance(entries))
    table = DataFrame(map(vars, entries)).set_index("feature")
    table = table[["reliance", "direction", *([] if prices is None else _WITH_PRICES)]]
    table.attrs["repeats"] = {
        figure: {entry.feature: entry.repeats.get(figure, [0.0] * repeats) for entry in entries}
        for figure in table.columns.intersection(["reliance", "value"])
    }
    return table


@dataclass(frozen=True)
class Request:
    policy: Any
    fee: float | None
    groups: Mapping[str, Sequence[str]] | None
    repeats: int
    fraction: float
    n_jobs: int
    perturb: Perturbation

    def measure(self, frame: DataFrame, prices: Any, seed: int) -> list[Importance]:
        if isinstance(prices, str):
            _require([prices], frame.columns.tolist())
            frame, prices = frame.drop(columns=prices), frame[prices]
        each = [np.arange(len(frame))]
        if isinstance(self.policy, Agent):
            each = list(self.policy.rows_by_pair(frame).values())
        rows = np.concatenate(
            [own[len(own) - math.ceil(self.fraction * len(own)) :] for own in each]
        )
        market = None if prices is None else _prices(prices, len(frame))[rows]
        frame = frame.iloc[rows]
        if len(frame) < _MIN_ROWS or frame.columns.has_duplicates:
            raise UserError(f"The frame needs {_MIN_ROWS} rows or more, and no name twice.")

        names = list(self.policy.features if isinstance(self.policy, Agent) else frame.columns)
        if not isinstance(self.policy, Agent) or "pair" not in frame:  # else it finds them by role
            _require(names, frame.columns.tolist())
        groups = self.groups or {name: [name] for name in names}
        _require([name for members in groups.values() for name in members], names)
        index = {name: column for column, name in enumerate(names)}
        tasks = [(name, [index[m] for m in members]) for name, members in groups.items()]

        def work(share: Sequence[tuple[str, list[int]]]) -> list[Importance]:
            subject, draws = self._subject(frame, market)
            return [
                replace(measure(subject, members, draws, seed), feature=name, columns=len(members))
                for name, members in share
            ]

        size = math.ceil(len(tasks) / joblib.effective_n_jobs(self.n_jobs))
        shares = (joblib.delayed(work)(tasks[i : i + size]) for i in range(0, len(tasks), size))
        done = joblib.Parallel(self.n_jobs, prefer="threads")(shares)
        return [entry for share in done for entry in share]

    def _subject(self, frame: DataFrame, prices: Prices | None) -> tuple[Subject, list[Any]]:
        """It comes with its draws."""
        if not isinstance(agent := self.policy, Agent):
            black_box = BlackBox(self.policy, frame, prices, Costs(self.fee or 0.0))
            return black_box, [self._draw] * self.repeats
        pairs, markets, times, groups = [], [], [], agent.rows_by_pair(frame)
        _require(["date"] * (len(groups) > 1), frame.columns.tolist())
        for pair, rows in groups.items():
            own, costs = frame.iloc[rows], agent.record.pairs.get(pair, agent.record.costs)
            pairs.append(PrunedPolicy(agent, agent.policy, agent.features_of(own)))
            times.append(own["date"].to_numpy("datetime64[s]") if len(groups) > 1 else rows)
            if prices:
                fee = costs.fee if self.fee is None else self.fee
                markets.append((prices[rows], replace(costs, fee=fee)))
        panel = PanelPolicy(pairs)
        panel = panel.priced(markets, numbered(times)) if prices else panel
        return panel, panel.turned([[self._draw] * len(pairs)] * self.repeats)

    def _draw(self, values: NDArray, rng: np.random.Generator) -> NDArray:
        other = np.asarray(self.perturb(values.copy(), rng))
        if other.shape != values.shape:
            raise UserError(f"The perturbation gave the shape {other.shape}, for {values.shape}.")
        return other


def _prices(prices: Any, rows: int) -> Prices:
    frame = prices if isinstance(prices, DataFrame) else Series(np.ravel(prices)).to_frame("open")
    _require(["open"], frame.columns.tolist())
    if len(frame) != rows or not (frame["open"] > 0).all():
        raise UserError(f"prices must hold a price above zero for each of the {rows} rows.")
    return prices_of(frame)


def _require(wanted: Sequence[Any], present: Sequence[Any]) -> None:
    known = set(present)
    if missing := [str(name) for name in wanted if name not in known]:
        raise UserError(f"These columns are missing: {listed(missing)}.")
