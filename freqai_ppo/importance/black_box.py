"""Importance for any function of a frame, or any SB3 model."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, RangeIndex, Series

from freqai_ppo.data.reader import PairRows, in_order_of, without_keys
from freqai_ppo.errors import UserError
from freqai_ppo.importance.engine import Subject, Trial
from freqai_ppo.importance.perturbations import Perturbation
from freqai_ppo.market.candles import numbered
from freqai_ppo.market.ledger import Ledger, follow, joined, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, LONG, SHORT


class BlackBox(Subject[Perturbation]):
    """A policy that is called on each pair's rows in turn.

    It perturbs its copies of those rows in place, so each thread needs one of its own.
    """

    def __init__(
        self, policy: Any, pairs: Sequence[PairRows], names: Sequence[Any], costs: Costs | None
    ) -> None:
        """`names` are the columns that can be perturbed. Without `costs`, nothing is booked."""
        self._policy = _stock(policy, names) if hasattr(policy, "observation_space") else policy
        if not callable(self._policy):
            raise UserError(
                f"The policy is a {type(policy).__name__}. Give a function of the frame, an SB3 "
                "model, or an agent from load_agent."
            )
        self._names = names
        self._frames = [rows.frame.copy() for rows in pairs]
        self.actions = actions = np.concatenate([self._act(frame) for frame in self._frames])
        self._continuous = actions.dtype.kind == "f"
        self._positions = not self._continuous and np.isin(actions, (FLAT, LONG, SHORT)).all()
        if costs is not None:
            gives_exposure = self._continuous and actions.shape[1] == 1
            self.earn = _bookkeeper(_follow if gives_exposure else _take, pairs, costs)

    def trials(
        self, columns: Sequence[int], draws: Sequence[Perturbation], rng: np.random.Generator
    ) -> Iterator[Trial]:
        names = [self._names[column] for column in columns]
        rngs = [deepcopy(rng) for _ in self._frames]  # every pair meets the same draw
        for draw in draws:
            trials = [
                self._trial(frame, names, draw, pair_rng)
                for frame, pair_rng in zip(self._frames, rngs, strict=True)
            ]
            actions = np.concatenate([actions for actions, _ in trials])
            moves = [moved for _, moved in trials if moved is not None]
            yield actions, np.concatenate(moves) if len(moves) == len(trials) else None

    def _trial(
        self, frame: DataFrame, names: list[Any], draw: Perturbation, rng: np.random.Generator
    ) -> Trial:
        true = frame[names].copy()
        other = draw(true.to_numpy(), rng)
        try:
            frame[names] = DataFrame(other, true.index, names).infer_objects()
            actions = self._act(frame)
        finally:
            frame[names] = true
        if len(names) > 1 or other.dtype.kind not in "biuf":
            return actions, None
        return actions, np.nan_to_num(other[:, 0].astype(float) - true.to_numpy(float)[:, 0])

    def _act(self, frame: DataFrame) -> NDArray:
        answer = self._policy(frame)
        # `Series(values)` numbers its rows anew, so such an index holds no labels of the frame's.
        if isinstance(answer, Series | DataFrame) and not answer.index.equals(
            RangeIndex(len(frame))
        ):
            answer = in_order_of(frame.index, answer)
        actions = np.array(answer)
        if actions.shape[:1] != (len(frame),) or actions.dtype.kind not in "biuf":
            raise UserError(
                f"The policy gave {actions.dtype} of shape {actions.shape}. It must give numbers: "
                f"one action, or one row of them, for each of the {len(frame)} rows."
            )
        if not np.isfinite(actions).all():
            raise UserError("The policy gave NaN. Drop or fill the frame's incomplete rows.")
        return actions.reshape(len(actions), -1)

    def change(self, actions: NDArray) -> float:
        own = self.actions
        return float((np.abs(own - actions) if self._continuous else own != actions).mean())

    def exposure(self, actions: NDArray) -> NDArray:
        first = actions[:, 0].astype(float)
        return np.where(first == SHORT, -1.0, first) if self._positions else first


def _bookkeeper(
    book: Callable[[NDArray, Prices, Costs], Ledger], pairs: Sequence[PairRows], costs: Costs
) -> Callable[[NDArray], NDArray]:
    """Return a function from all pairs' actions to `Ledger.earned`, their mean by date."""
    prices = [rows.prices() for rows in pairs]
    dates = numbered([rows.schedule.times for rows in pairs])
    ends = np.cumsum([len(rows.frame) for rows in pairs])[:-1]

    def earned(actions: NDArray) -> NDArray:
        each = zip(pairs, np.split(actions, ends), prices, strict=True)
        ledgers = [
            book(rows.schedule.spread(pair_actions, FLAT), pair_prices, costs)
            for rows, pair_actions, pair_prices in each
        ]
        return joined(ledgers, dates).earned

    return earned


def _follow(exposures: NDArray, prices: Prices, costs: Costs) -> Ledger:
    largest = exposures.flat[np.abs(exposures).argmax()]
    if abs(largest) > 1:
        raise UserError(
            f"The policy gave {float(largest)}. With prices, a float is an exposure from -1 "
            "(short) to 1 (long). Clip it, or give positions as whole numbers, with astype(int): "
            "0 flat, 1 long, 2 short."
        )
    return follow(exposures[:, 0], prices, costs.fee)


def _take(positions: NDArray, prices: Prices, costs: Costs) -> Ledger:
    if positions.shape[1] not in (1, 3) or not np.isin(positions, (FLAT, LONG, SHORT)).all():
        raise UserError(
            "With prices, the policy must give positions (0 flat, 1 long, 2 short), an action "
            "table of them, or one exposure as a float. Map its actions to those, or leave the "
            "prices out."
        )
    return simulate(np.broadcast_to(positions.astype(np.int8), (len(positions), 3)), prices, costs)


def _stock(model: Any, names: Sequence[Any]) -> Callable[[DataFrame], NDArray]:
    """Return an SB3 model as a function of the frame. A date or a pair is not among its inputs."""
    inputs = without_keys(names)
    shape = model.observation_space.shape
    if shape is None or np.prod(shape) != len(inputs):
        raise UserError(
            f"The model takes observations of shape {shape}, and the frame has {len(inputs)} "
            "features. For a best_model.zip of freqai-ppo, pass load_agent(path) as the policy."
        )
    predict = partial(model.predict, deterministic=True)
    return lambda frame: predict(frame[inputs].to_numpy(np.float32).reshape(-1, *shape))[0]
