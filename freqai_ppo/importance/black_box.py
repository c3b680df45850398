"""Importance for any function of a frame, or any SB3 model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.errors import UserError
from freqai_ppo.importance.engine import Subject, Trial
from freqai_ppo.importance.perturbations import Perturbation
from freqai_ppo.market.ledger import Ledger, follow, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, LONG, SHORT


class BlackBox(Subject[Perturbation]):
    """It perturbs `frame` in place and puts it back, so each thread needs one of its own."""

    def __init__(self, policy: Any, frame: DataFrame, prices: Prices | None, costs: Costs) -> None:
        self._policy = _stock(policy, frame) if hasattr(policy, "observation_space") else policy
        if not callable(self._policy):
            raise UserError(
                f"The policy is a {type(policy).__name__}. Give a function of the frame, an SB3 "
                "model, or an agent from load_agent."
            )
        self._frame = frame.copy()
        self.actions = actions = self._act()
        self._continuous = actions.dtype.kind == "f"
        self._positions = not self._continuous and np.isin(actions, (FLAT, LONG, SHORT)).all()
        if prices is not None:
            book = _bookkeeper(actions, prices, costs)
            self.earn = lambda other: book(other).earned

    def trials(
        self, columns: Sequence[int], draws: Sequence[Perturbation], rng: np.random.Generator
    ) -> Iterator[Trial]:
        names = self._frame.columns[list(columns)]
        true = self._frame[names].copy()
        for draw in draws:
            other, moved = draw(true.to_numpy(), rng), None
            try:
                self._frame[names] = DataFrame(other, true.index, names).infer_objects()
                actions = self._act()
            finally:
                self._frame[names] = true
            if len(columns) == 1 and other.dtype.kind in "biuf":
                moved = np.nan_to_num(other[:, 0].astype(float) - true.to_numpy(float)[:, 0])
            yield actions, moved

    def _act(self) -> NDArray:
        actions = np.array(self._policy(self._frame))
        if actions.shape[:1] != (len(self._frame),) or actions.dtype.kind not in "biuf":
            raise UserError(
                f"The policy gave {actions.dtype} of shape {actions.shape}. It must give numbers: "
                f"one action, or one row of them, for each of the {len(self._frame)} rows."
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


def _bookkeeper(actions: NDArray, prices: Prices, costs: Costs) -> Callable[[NDArray], Ledger]:
    if actions.dtype.kind == "f" and actions.shape[1] == 1:
        return lambda a: follow(a[:, 0], prices, costs.fee)
    if actions.shape[1] in (1, 3) and np.isin(actions, (FLAT, LONG, SHORT)).all():
        return lambda a: simulate(np.broadcast_to(a.astype(np.int8), (len(a), 3)), prices, costs)
    raise UserError(
        "With prices, the policy must give positions (0 flat, 1 long, 2 short), an action table "
        "of them, or one exposure as a float. Map its actions to those, or leave the prices out."
    )


def _stock(model: Any, frame: DataFrame) -> Callable[[DataFrame], NDArray]:
    shape = model.observation_space.shape
    if shape is None or np.prod(shape) != frame.shape[1]:
        raise UserError(
            f"The model takes observations of shape {shape}, and the frame has {frame.shape[1]} "
            "columns. For a best_model.zip of freqai-ppo, pass load_agent(path) as the policy."
        )
    predict = partial(model.predict, deterministic=True)
    return lambda frame: predict(frame.to_numpy(np.float32).reshape(-1, *shape))[0]
