"""Scoring checkpoints on the validation rows, and keeping and saving the best."""

import io
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.agent.policy import MlpPolicy, SizedMlpPolicy
from freqai_ppo.evaluation.verdict import score
from freqai_ppo.kernels.tables import CompiledPolicy
from freqai_ppo.market.candles import Market, Markets
from freqai_ppo.market.ledger import Ledger
from freqai_ppo.training.job import Checkpoint, Status


class BestModelCallback(sb3.EvalCallback):
    """Scores the validation rows every `eval_freq` steps and at the end, and saves the best.

    It scores the policy's action table on the ledger, which equals stepping `eval_env` and is far
    quicker. `EvalCallback` itself counts vector steps and fires before the update, so that it never
    sees the final weights. This one counts environment steps and fires after updates.

    Checkpoints of the first `warm_up` steps are scored but cannot win, unless the run ends there:
    they still lean on every input, so one that leads does so by luck.
    """

    def __init__(
        self,
        eval_env: VecEnv,
        validation: Markets,
        metrics: Sequence[str],
        report: Callable[[Status], None],
        warm_up: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(eval_env, verbose=0, **options)
        self.validation, self.metrics = validation, metrics
        self.report, self.warm_up = report, warm_up
        self.curve: list[tuple[int, float]] = []
        self.tried: list[Checkpoint] = []  # those that may win
        self.best: Checkpoint | None = None
        self.best_model = b""  # the zip file that SB3 saves
        self._due, self._going_on = self.eval_freq, True

    def _on_step(self) -> bool:
        return self._going_on

    def _on_rollout_start(self) -> None:
        if (steps := self.model.num_timesteps) >= self._due:
            self._due = (steps // self.eval_freq + 1) * self.eval_freq
            self.evaluate()
            self._going_on = steps < self.warm_up or self._on_event()

    def _on_training_end(self) -> None:
        self.warm_up = 0
        self.evaluate()
        if self.best:
            # Once, since saving takes as long as an update. A worker may be on another machine, so
            # the file travels back with the member.
            self.model.set_parameters(self._parameters)
            content, steps = io.BytesIO(), self.model.num_timesteps
            self.model.num_timesteps = self.best.steps
            self.model.save(content, exclude=["_last_obs", "_last_episode_starts"])
            self.best_model, self.model.num_timesteps = content.getvalue(), steps

    def evaluate(self) -> None:
        policy = policy_of(self.model.policy, self.validation.each[0])
        if not policy.is_finite:
            return
        ledger, steps = _simulated(policy, self.validation), self.model.num_timesteps
        result = score(ledger)
        self.curve.append((steps, result.log_return))
        self.last_mean_reward = result.log_return
        for name, value in vars(result).items():
            self.logger.record(f"eval/{name}", value)
        self.model.dump_logs()
        self.report(Status(steps, result, self.model.start_time / 1e9, time.time()))
        if steps < self.warm_up:
            return
        self.tried.append(
            Checkpoint(steps, result, policy, policy.key, ledger.exposure.astype(np.float16))
        )
        if self.best is None or result.improves_on(self.best.score, self.metrics):
            self.best = self.tried[-1]
            self.best_mean_reward = result.log_return
            self._parameters = _copied(self.model.get_parameters())


def _simulated(policy: MlpPolicy, markets: Markets) -> Ledger:
    return markets.simulate(policy.table if policy.levels else CompiledPolicy(policy).table)


def actor_layers(policy: BasePolicy) -> list[torch.nn.Linear]:
    modules = [*policy.get_submodule("mlp_extractor.policy_net").children(), policy.action_net]
    return [module for module in modules if isinstance(module, torch.nn.Linear)]


def policy_of(policy: BasePolicy, market: Market) -> MlpPolicy:
    layers = actor_layers(policy)
    weights = tuple(layer.weight.detach().numpy().T.copy() for layer in layers)
    biases = tuple(layer.bias.detach().numpy().copy() for layer in layers)
    if market.levels:
        shorts = market.actions > 2
        return SizedMlpPolicy(weights, biases, market.levels, shorts, policy.squash_output)
    return MlpPolicy(weights, biases)


def _copied(state: Any) -> Any:
    """`deepcopy` takes ten times as long over tensors."""
    if isinstance(state, dict):
        return {key: _copied(value) for key, value in state.items()}
    return state.clone() if isinstance(state, torch.Tensor) else state
