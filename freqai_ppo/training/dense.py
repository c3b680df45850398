"""Dense ReLU networks and Adam in NumPy, working in the memory of a torch policy.

At these sizes torch spends more time on dispatch and autograd than on arithmetic.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from freqai_ppo.kernels.optimiser import BETAS, EPSILON, adam_step


class Adam:
    """A policy's optimiser. It moves the parameters into one flat array, which torch still sees.

    Its state has the form of torch's Adam, which takes its place in a model that is loaded.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        parameters = list(parameters)
        self.param_groups: Any = [{"lr": lr, "betas": BETAS, "eps": EPSILON, "weight_decay": 0}]
        values = np.concatenate([p.detach().numpy().ravel() for p in parameters])
        self.state = np.zeros((4, len(values)), np.float32)
        self.values, self.gradient, self._mean, _ = self.state
        self.values[:] = values
        self.steps = 0
        self._views = {}  # by parameter, its part of the values, the gradient and both moments
        stops = np.cumsum([p.numel() for p in parameters])
        for parameter, stop in zip(parameters, stops, strict=True):
            views = [
                a[stop - parameter.numel() : stop].reshape(parameter.shape) for a in self.state
            ]
            parameter.data = torch.from_numpy(views[0])
            self._views[id(parameter)] = views

    def state_dict(self) -> dict[str, Any]:
        state = {
            n: {"step": self.steps, "exp_avg": torch.tensor(m), "exp_avg_sq": torch.tensor(s)}
            for n, (_, _, m, s) in enumerate(self._views.values())
        }
        return {"state": state, "param_groups": [self.param_groups[0] | {"params": list(state)}]}

    def load_state_dict(self, saved: dict[str, Any], **_: object) -> None:
        for index, (*_views, mean, square) in enumerate(self._views.values()):
            state = saved["state"][index]
            mean[:], square[:] = state["exp_avg"].numpy(), state["exp_avg_sq"].numpy()
            self.steps = int(state["step"])

    def view(self, parameter: torch.Tensor) -> list[NDArray]:
        """A parameter's values and its gradient."""
        return self._views[id(parameter)][:2]

    def places(self, view: NDArray) -> NDArray:
        """Where each number of such a view lies in the flat array."""
        first = (view.ctypes.data - self.values.ctypes.data) // view.itemsize
        return np.arange(first, first + view.size).reshape(view.shape)

    def forget_zeros(self) -> None:
        """Take the momentum from parameters that are zero, so that they can stay so."""
        self._mean[self.values == 0] = 0

    def step(self, rate: float, max_norm: float) -> None:
        self.param_groups[0]["lr"], self.steps = rate, self.steps + 1
        adam_step(self.state, self.steps, float(rate), float(max_norm))


class Dense:
    """Arrays are (units, rows), so that NumPy's inner loops are long."""

    def __init__(self, layers: Sequence[torch.nn.Module], adam: Adam) -> None:
        linear = [layer for layer in layers if isinstance(layer, torch.nn.Linear)]
        self.weights, self.weight_gradients = zip(
            *(adam.view(a.weight) for a in linear), strict=True
        )
        self.biases, self.bias_gradients = zip(*(adam.view(a.bias) for a in linear), strict=True)
        self.kept = np.arange(self.weights[0].shape[1])  # the inputs that `forward` is given
        self._inputs: list[NDArray] = []

    def forward(self, observations: NDArray) -> NDArray:
        """(rows, inputs) to (outputs, rows)."""
        self._observations = observations
        layer = self.weights[0].take(self.kept, axis=1) @ observations.T
        layer += self.biases[0][:, None]
        self._inputs = []
        for weights, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            # Against a column, NumPy is faster than against a scalar.
            np.maximum(layer, np.zeros((len(layer), 1), np.float32), out=layer)
            self._inputs.append(layer)
            layer = weights @ layer
            layer += bias[:, None]
        return layer

    def keep(self, inputs: NDArray) -> None:
        """Stop computing with the other inputs, and zero their weights."""
        dropped = np.setdiff1d(self.kept, inputs)
        self.weights[0][:, dropped] = self.weight_gradients[0][:, dropped] = 0
        self.kept = inputs

    def backward(self, error: NDArray) -> None:
        """Set the gradients, from the loss's slope in the outputs of the last `forward`."""
        ones = np.ones(error.shape[1], np.float32)
        for depth, inputs in reversed(list(enumerate(self._inputs, 1))):
            self.weight_gradients[depth][:] = error @ inputs.T
            np.matmul(error, ones, out=self.bias_gradients[depth])
            error = np.dot(self.weights[depth].T, error)
            error *= inputs > 0
        self.weight_gradients[0][:, self.kept] = error @ self._observations
        np.matmul(error, ones, out=self.bias_gradients[0])
