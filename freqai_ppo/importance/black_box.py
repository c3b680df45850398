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
from freqai_ppo.importance.engine import Perturbed, PolicyOnRows
from freqai_ppo.importance.perturbations import Perturbation
from freqai_ppo.market.candles import numbered
from freqai_ppo.market.ledger import Ledger, follow, joined, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, LONG, SHORT

_NUMBERS = "biuf"  # NumPy's kinds: bool, signed, unsigned and float


class BlackBox(PolicyOnRows[Perturbation]):
    """A policy that is called on each pair's rows in turn.

    It perturbs its copies of those rows in place, so each thread needs one of its own.
    """

    def __init__(
        self, policy: Any, pairs: Sequence[PairRows], names: Sequence[Any], costs: Costs | None
    ) -> None:
        """Call the policy on the true rows. Without `costs`, nothing is booked.

        `names` are the columns that can be perturbed.
        """
        is_sb3_model = hasattr(policy, "observation_space")
        self._policy = _as_function(policy, names) if is_sb3_model else policy
        if not callable(self._policy):
            raise UserError(
                f"The policy is a {type(policy).__name__}. Give a function of the frame, an SB3 "
                "model, or an agent from load_agent."
            )
        self._names = names
        self._frames = [rows.frame.copy() for rows in pairs]
        actions = np.concatenate([self._act(frame) for frame in self._frames])
        self.actions = actions
        self._continuous = actions.dtype.kind == "f"
        self._positions = not self._continuous and np.isin(actions, (FLAT, LONG, SHORT)).all()
        if costs is not None:
            gives_exposure = self._continuous and actions.shape[1] == 1
            self.earn = _bookkeeper(
                _book_exposures if gives_exposure else _book_positions, pairs, costs
            )

    def perturbed(
        self, columns: Sequence[int], draws: Sequence[Perturbation], rng: np.random.Generator
    ) -> Iterator[Perturbed]:
        """Yield all pairs' actions when each draw stands in for these columns."""
        names = [self._names[column] for column in columns]
        rngs = [deepcopy(rng) for _ in self._frames]  # every pair meets the same draw
        for draw in draws:
            by_pair = [
                self._perturbed_pair(frame, names, draw, pair_rng)
                for frame, pair_rng in zip(self._frames, rngs, strict=True)
            ]
            actions = np.concatenate([pair.actions for pair in by_pair])
            moves = [pair.moved for pair in by_pair if pair.moved is not None]
            yield Perturbed(actions, np.concatenate(moves) if len(moves) == len(by_pair) else None)

    def _perturbed_pair(
        self, frame: DataFrame, names: list[Any], draw: Perturbation, rng: np.random.Generator
    ) -> Perturbed:
        """Call the policy with the draw in one pair's columns, and put the true values back."""
        true = frame[names].copy()
        stand_in = draw(true.to_numpy(), rng)
        try:
            frame[names] = DataFrame(stand_in, true.index, names).infer_objects()
            actions = self._act(frame)
        finally:
            frame[names] = true
        if len(names) > 1 or stand_in.dtype.kind not in _NUMBERS:
            return Perturbed(actions, None)
        moved = stand_in[:, 0].astype(float) - true.to_numpy(float)[:, 0]
        return Perturbed(actions, np.nan_to_num(moved))

    def _act(self, frame: DataFrame) -> NDArray:
        """Call the policy, check its answer, and return it as (rows, numbers in an action)."""
        answer = self._policy(frame)
        # `Series(values)` numbers its rows anew, so such an index holds no labels of the frame's.
        counted = RangeIndex(len(frame))
        if isinstance(answer, Series | DataFrame) and not answer.index.equals(counted):
            answer = in_order_of(frame.index, answer)
        actions = np.array(answer)
        if actions.shape[:1] != (len(frame),) or actions.dtype.kind not in _NUMBERS:
            raise UserError(
                f"The policy gave {actions.dtype} of shape {actions.shape}. It must give numbers: "
                f"one action, or one row of them, for each of the {len(frame)} rows."
            )
        if not np.isfinite(actions).all():
            raise UserError("The policy gave NaN. Drop or fill the frame's incomplete rows.")
        return actions.reshape(len(actions), -1)

    def change(self, actions: NDArray) -> float:
        """Return the share of actions that differ, or for floats their mean absolute change."""
        if self._continuous:
            return float(np.abs(self.actions - actions).mean())
        return float((self.actions != actions).mean())

    def exposure(self, actions: NDArray) -> NDArray:
        """Return each row's first number, with -1 for a short if the actions are positions."""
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
        parts = zip(pairs, np.split(actions, ends), prices, strict=True)
        ledgers = [
            book(rows.schedule.spread(pair_actions, FLAT), pair_prices, costs)
            for rows, pair_actions, pair_prices in parts
        ]
        return joined(ledgers, dates).earned

    return earned


def _book_exposures(exposures: NDArray, prices: Prices, costs: Costs) -> Ledger:
    """Book one exposure for each candle, or refuse any beyond the full stake."""
    largest = exposures.flat[np.abs(exposures).argmax()]
    if abs(largest) > 1:
        raise UserError(
            f"The policy gave {float(largest)}. With prices, a float is an exposure from -1 "
            "(short) to 1 (long). Clip it, or give positions as whole numbers, with astype(int): "
            "0 flat, 1 long, 2 short."
        )
    return follow(exposures[:, 0], prices, costs.fee)


def _book_positions(positions: NDArray, prices: Prices, costs: Costs) -> Ledger:
    """Book one position for each candle, or an action table. Refuse anything else."""
    if positions.shape[1] not in (1, 3) or not np.isin(positions, (FLAT, LONG, SHORT)).all():
        raise UserError(
            "With prices, the policy must give positions (0 flat, 1 long, 2 short), an action "
            "table of them, or one exposure as a float. Map its actions to those, or leave the "
            "prices out."
        )
    return simulate(np.broadcast_to(positions.astype(np.int8), (len(positions), 3)), prices, costs)


def _as_function(model: Any, names: Sequence[Any]) -> Callable[[DataFrame], NDArray]:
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
