"""`ExactPPO`'s update for many members at once, as one torch program on any device.

Each member's own learner gives its start, its rows and its schedule. Every tensor's first axis is
the member, and nothing is read back between checkpoints.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqai_ppo.kernels.optimiser import BETAS, EPSILON
from freqai_ppo.market.table import FLAT
from freqai_ppo.training.dense import Dense
from freqai_ppo.training.exact_ppo import ExactPPO
from freqai_ppo.training.lasso import DROP_BELOW, RECENT
from freqai_ppo.training.plan import WARM_UP

_Layer = tuple[slice, slice, int]  # its weights and its biases in the flat array, and its units


class Rollout(NamedTuple):
    inputs: Tensor  # (members, rows, features)
    logs: Tensor  # (members, rows, positions, actions), of the policy before the update
    advantages: Tensor  # likewise
    values: Tensor  # (members, rows, positions - 1), over that of being flat
    returns: Tensor  # likewise


class Batch:
    """The members may differ in their rows, start, lasso, entropy bonus and number of updates."""

    def __init__(self, members: Sequence[ExactPPO], updates: Sequence[int], device: str) -> None:
        self._ppo, self._device = (ppo := members[0]), device
        self._positions = len(ppo.stretches.rewards)
        self._actor, self._critic = self._layers(ppo.actor), self._layers(ppo.critic)
        self._load_rows(members)
        starts = [member.stretches.starts(max(updates) * ppo.n_envs) for member in members]
        self._starts = self._on_device(starts).view(len(members), -1, ppo.n_envs)
        progress = np.arange(max(updates)) / np.array(updates)[:, None]
        schedules = [[m.schedule(p) for p in own] for m, own in zip(members, progress, strict=True)]
        self._schedules = self._on_device(schedules).float()
        self._updates = self._on_device(updates)
        self._bonus = self._on_device([member.ent_coef for member in members]).float()
        # As each member's `Adam.state`, but with the part first
        self.state = self._on_device(np.stack([m.adam.state for m in members], axis=1))
        self.steps = torch.zeros_like(self._bonus)
        self._usual = self._bonus.new_zeros(len(members), self._inputs.shape[1])
        self._kept = torch.ones_like(self._usual, dtype=torch.bool)

    def update(self, number: int) -> None:
        ppo, going = self._ppo, self._updates > number
        rate, step, relief = self._schedules[:, number].unbind(1)
        with torch.no_grad():
            rollout = self._expected(self._starts[:, number])
        for rows in ppo._batches():
            values = self.state[0].clone().requires_grad_()
            loss, divergence = self._loss(values, Rollout(*(own[:, rows] for own in rollout)))
            (gradient,) = torch.autograd.grad(loss.sum(), values)
            if ppo.target_kl is not None:
                going = going & (divergence <= 1.5 * ppo.target_kl)
            stepped = self._adam_step(gradient, rate)
            self._shrink(stepped[0], step, relief)
            self.state = torch.where(going[:, None], stepped, self.state)
            self.steps += going
        self._drop_silent(warm=number + 1 >= WARM_UP * self._updates)

    def _expected(self, starts: Tensor) -> Rollout:
        ppo, length = self._ppo, self._ppo.n_steps
        steps = starts[..., None] + torch.arange(length + 1, device=self._device)
        steps = self._firsts[:, None, None] + steps % self._counts[:, None, None]
        inputs = self._inputs[steps] * self._kept[:, None, None]  # (members, stretches, steps, ...)
        logs, values = (
            own.unflatten(1, steps.shape[1:])
            for own in self._networks(self.state[0], inputs.flatten(1, 2))
        )
        policy, critic = logs.exp(), torch.nn.functional.pad(values, (1, 0))
        rewards, discounts = self._rewards[steps], self._discounts[steps]
        advantages, returns = torch.zeros_like(logs), torch.zeros_like(critic)
        returns[:, :, length] = critic[:, :, length]
        for at in reversed(range(length)):
            later = torch.lerp(critic[:, :, at + 1], returns[:, :, at + 1], ppo.gae_lambda)
            worth = rewards[:, :, at] + (discounts[:, :, at, None] * later)[:, :, None]
            # The mean under the policy: a maximum would learn from foresight.
            mean = (policy[:, :, at] * worth).sum(-1)
            advantages[:, :, at] = worth - mean[..., None]
            returns[:, :, at] = mean - mean[..., FLAT, None]
        parts = inputs, logs, advantages, values, returns[..., 1:]
        return Rollout(*(own[:, :, :length].flatten(1, 2) for own in parts))

    def _loss(self, parameters: Tensor, old: Rollout) -> tuple[Tensor, Tensor]:
        """Each member's, and its divergence from the old policy."""
        ppo, (logs, values) = self._ppo, self._networks(parameters, old.inputs)
        policy, before, advantages = logs.exp(), old.logs.exp(), old.advantages
        if ppo.normalize_advantage:
            spread = _mean(before * advantages.square()).sqrt()
            advantages = advantages / (spread + 1e-8)[:, None, None, None]
        # The ratio is never formed, since the old probability may be next to zero.
        clip = ppo._now(ppo.clip_range) * before
        clipped = policy.clamp(before - clip, before + clip)
        objective = _mean(torch.minimum(policy * advantages, clipped * advantages))
        if ppo.clip_range_vf is not None:
            limit = ppo._now(ppo.clip_range_vf)
            values = old.values + (values - old.values).clamp(-limit, limit)
        misses = (values - old.returns).square().mean((1, 2))
        loss = ppo.vf_coef * misses - objective + self._bonus * _mean(policy * logs)
        return loss, _mean(before * (old.logs - logs.detach()))

    def _networks(self, parameters: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The log policy for every position, and the values of all but being flat."""
        logits = self._outputs(self._actor, parameters, inputs, FLAT)
        values = self._outputs(self._critic, parameters, inputs, FLAT + 1)
        return logits.log_softmax(-1), values[..., 0]

    def _outputs(
        self, layers: Sequence[_Layer], parameters: Tensor, inputs: Tensor, least: int
    ) -> Tensor:
        """(members, rows, positions from `least` on, outputs)"""
        (first, bias), *later = (_of(parameters, layer) for layer in layers)
        features, states = first.split([inputs.shape[2], self._positions], dim=2)
        shared = torch.baddbmm(bias, inputs, features.mT)
        layer = (shared[:, :, None] + states.mT[:, None, least:]).flatten(1, 2)
        for weights, bias in later:
            layer = torch.baddbmm(bias, layer.relu(), weights.mT)
        return layer.unflatten(1, (inputs.shape[1], -1))

    def _adam_step(self, gradient: Tensor, rate: Tensor) -> Tensor:
        (values, _, mean, square), steps = self.state, self.steps[:, None] + 1
        norm = gradient.norm(dim=1, keepdim=True)
        gradient = gradient * (self._ppo.max_grad_norm / (norm + 1e-6)).clamp(max=1)
        mean, square = mean.lerp(gradient, 1 - BETAS[0]), square.lerp(gradient**2, 1 - BETAS[1])
        spread = (square / (1 - BETAS[1] ** steps)).sqrt() + EPSILON
        values = values - rate[:, None] * mean / (1 - BETAS[0] ** steps) / spread
        return torch.stack([values, gradient, mean, square])

    def _shrink(self, values: Tensor, step: Tensor, relief: Tensor) -> None:
        """The group lasso's proximal step."""
        networks = self._feature_weights(values)
        lengths = [weights.norm(dim=1) for weights in networks]
        spared = relief[:, None] * lengths[0] / lengths[0].amax(1, keepdim=True).clamp(min=1e-30)
        threshold = step[:, None] * networks[0].shape[1] ** 0.5 * (1 - spared)
        for weights, own in zip(networks, lengths, strict=True):
            weights *= torch.where(own <= threshold, 0, 1 - threshold / own)[:, None]

    def _drop_silent(self, warm: Tensor) -> None:
        networks = self._feature_weights(self.state[0])
        self._usual = self._usual.lerp(networks[0].norm(dim=1), RECENT)
        silent = self._usual < DROP_BELOW * self._usual.amax(1, keepdim=True)
        dropped = self._kept & silent & warm[:, None]
        self._kept &= ~dropped
        for weights in networks:
            weights *= self._kept[:, None]
        self.state[2] *= ~(dropped.any(1, keepdim=True) & (self.state[0] == 0))

    def _feature_weights(self, values: Tensor) -> list[Tensor]:
        """Views of both first layers: (members, units, features)."""
        firsts = (self._actor[0], self._critic[0])
        return [_of(values, layer)[0][..., : -self._positions] for layer in firsts]

    def _layers(self, network: Dense) -> list[_Layer]:
        def span(view: NDArray) -> slice:
            first = int(self._ppo.adam.places(view).min())
            return slice(first, first + view.size)

        each = zip(network.weights, network.biases, strict=True)
        return [(span(weights), span(biases), len(biases)) for weights, biases in each]

    def _load_rows(self, members: Sequence[ExactPPO]) -> None:
        """Each window's once, one after the other."""
        windows = {id(member.stretches.rows): member.stretches for member in members}
        ends = np.cumsum([len(own.done) for own in windows.values()])
        columns = self._ppo.actor.kept[: -self._positions]
        self._inputs = torch.empty(ends[-1], len(columns), device=self._device)
        firsts = {}
        for (key, own), end in zip(windows.items(), ends.tolist(), strict=True):
            firsts[key] = first = end - len(own.done)
            scaled = own.rows.take(np.s_[:], columns)[: end - first, : len(columns)]
            self._inputs[first:end] = self._on_device(scaled)
        rewards = [self._on_device(own.rewards).permute(2, 0, 1) for own in windows.values()]
        done = self._on_device(np.concatenate([own.done for own in windows.values()]))
        self._rewards, self._discounts = torch.cat(rewards), self._ppo.gamma * ~done
        self._firsts = self._on_device([firsts[id(member.stretches.rows)] for member in members])
        self._counts = self._on_device([len(member.stretches.done) for member in members])

    def _on_device(self, values: object) -> Tensor:
        return torch.from_numpy(np.asarray(values)).to(self._device)


def _of(parameters: Tensor, layer: _Layer) -> tuple[Tensor, Tensor]:
    weights, biases, units = layer
    return parameters[:, weights].unflatten(1, (units, -1)), parameters[:, None, biases]


def _mean(values: Tensor) -> Tensor:
    """Over rows and positions, of the sum over actions."""
    return values.sum(-1).mean((1, 2))
