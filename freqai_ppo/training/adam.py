"""Adam on one flat array, which a torch policy and the kernels both work in."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from freqai_ppo.kernels.optimiser import BETAS, EPSILON, adam_step


class FlatAdam:
    """A policy's optimiser. It moves the parameters into one flat array, of which they are views.

    So SB3 saves, and callbacks see, whatever the kernels have learnt. Its state has the form of
    torch's Adam, which takes its place in a model that is loaded.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self._parameters = list(parameters)
        self.param_groups: Any = [{"lr": lr, "betas": BETAS, "eps": EPSILON, "weight_decay": 0}]
        self.steps = 0
        self.values = np.concatenate([p.detach().numpy().ravel() for p in self._parameters])
        self.gradient = np.zeros_like(self.values)
        self._means = np.zeros_like(self.values)
        self._squares = np.zeros_like(self.values)
        self._starts = {}  # by a parameter's id, where it begins in those arrays
        start = 0
        for parameter in self._parameters:
            self._starts[id(parameter)] = start
            parameter.data = self._view(self.values, parameter)
            start += parameter.numel()

    def layout(self, layers: Sequence[torch.nn.Linear]) -> NDArray:
        """Return where these layers lie in the flat array, as `Network.layout`."""
        return np.array([(self._starts[id(layer.weight)], *layer.weight.shape) for layer in layers])

    def step(self, rate: float, max_norm: float) -> None:
        """Take one step along `gradient`, whose length is first clipped to `max_norm`."""
        self.param_groups[0]["lr"] = rate
        self.steps += 1
        adam_step(
            self.values,
            self.gradient,
            self._means,
            self._squares,
            self.steps,
            float(rate),
            float(max_norm),
        )

    def forget_zeros(self) -> None:
        """Take the momentum from parameters that are zero, so that they can stay so."""
        self._means[self.values == 0] = 0

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of its state, as torch's Adam would."""
        state = {
            index: {
                "step": self.steps,
                "exp_avg": self._view(self._means, parameter).clone(),
                "exp_avg_sq": self._view(self._squares, parameter).clone(),
            }
            for index, parameter in enumerate(self._parameters)
        }
        return {"state": state, "param_groups": [self.param_groups[0] | {"params": list(state)}]}

    def load_state_dict(self, saved: dict[str, Any], **_: object) -> None:
        """Take on a state that `state_dict` returned."""
        for index, parameter in enumerate(self._parameters):
            state = saved["state"][index]
            self._view(self._means, parameter).copy_(state["exp_avg"])
            self._view(self._squares, parameter).copy_(state["exp_avg_sq"])
            self.steps = int(state["step"])

    def _view(self, flat: NDArray, parameter: torch.Tensor) -> torch.Tensor:
        """Return a parameter's part of a flat array, in its shape."""
        start = self._starts[id(parameter)]
        return torch.from_numpy(flat[start : start + parameter.numel()].reshape(parameter.shape))
