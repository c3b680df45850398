"""Any policy, in the one shape that `feature_importance` works with."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.agent import Agent
from freqai_ppo.data.window import feature_array
from freqai_ppo.errors import UserError
from freqai_ppo.importance.agent import Probe
from freqai_ppo.importance.perturbations import Perturbation
from freqai_ppo.importance.scores import Conduct, Earnings
from freqai_ppo.market.ledger import follow, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, LONG, SHORT

Trial = tuple[NDArray, NDArray | None]


class Subject(Protocol):
    conduct: Conduct

    def hears(self, members: Sequence[int]) -> bool: ...

    def trial(
        self, members: Sequence[int], perturb: Perturbation, rng: np.random.Generator
    ) -> Trial: ...


class AgentSubject:
    def __init__(self, agent: Agent, frame: DataFrame, prices: Prices | None, costs: Costs) -> None:
        self._scaling = agent.scaling
        self._features = feature_array(frame, agent.features, agent.conv_width)
        self._probe = Probe(agent, agent.policy, self._features)
        self.conduct = self._probe.conduct(prices, costs)

    def hears(self, members: Sequence[int]) -> bool:
        return bool(self._probe.own(members))

    def trial(
        self, members: Sequence[int], perturb: Perturbation, rng: np.random.Generator
    ) -> Trial:
        probe, own = self._probe, self._probe.own(members)
        columns, complete = probe.heard[list(own)], probe.inputs.complete
        values = probe.inputs.values[:, own]
        other = _perturbed(self._features[:, columns][complete], perturb, rng)
        values[complete] = self._scaling.standardised(other, columns)
        return probe.trial(own, values)


class CallableSubject:
    """It perturbs `frame` in place and puts it back, so each thread needs one of its own."""

    def __init__(self, policy: Any, frame: DataFrame, prices: Prices | None, costs: Costs) -> None:
        self._policy = _stock(policy, frame) if hasattr(policy, "observation_space") else policy
        if not callable(self._policy):
            raise UserError(
                f"The policy is a {type(policy).__name__}. Give a function of the frame, an SB3 "
                "model, or an agent from load_agent."
            )
        self._frame = frame.copy()
        actions = self._act()
        self._continuous = actions.dtype.kind == "f"
        self._positions = not self._continuous and np.isin(actions, (FLAT, LONG, SHORT)).all()
        book = None if prices is None else _bookkeeper(actions, prices, costs)
        earned = book(actions) if book else None
        self.conduct = Conduct(actions, self._change, self._exposure, book, earned)

    def hears(self, members: Sequence[int]) -> bool:
        return bool(members)

    def trial(
        self, members: Sequence[int], perturb: Perturbation, rng: np.random.Generator
    ) -> Trial:
        names = self._frame.columns[list(members)]
        true = self._frame[names].copy()
        other = _perturbed(true.to_numpy(), perturb, rng)
        try:
            self._frame[names] = DataFrame(other, true.index, names).infer_objects()
            actions = self._act()
        finally:
            self._frame[names] = true
        if len(members) > 1 or other.dtype.kind not in "biuf":
            return actions, None
        return actions, np.nan_to_num(other[:, 0].astype(float) - true.to_numpy(float)[:, 0])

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

    def _change(self, actions: NDArray, other: NDArray) -> float:
        return float((np.abs(actions - other) if self._continuous else actions != other).mean())

    def _exposure(self, actions: NDArray) -> NDArray:
        first = actions[:, 0].astype(float)
        return np.where(first == SHORT, -1.0, first) if self._positions else first


def _bookkeeper(actions: NDArray, prices: Prices, costs: Costs) -> Callable[[NDArray], Earnings]:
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
    return lambda f: model.predict(f.to_numpy(np.float32).reshape(-1, *shape), deterministic=True)[
        0
    ]


def _perturbed(values: NDArray, perturb: Perturbation, rng: np.random.Generator) -> NDArray:
    other = np.asarray(perturb(values.copy(), rng))
    if other.shape != values.shape:
        raise UserError(f"The perturbation gave the shape {other.shape}, for {values.shape}.")
    return other
