"""Scoring checkpoints on the validation rows, and keeping the best."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.policies import BasePolicy

from freqai_ppo.agent.mlp import MlpPolicy
from freqai_ppo.agent.sized_mlp import SizedMlpPolicy
from freqai_ppo.evaluation.metrics import score
from freqai_ppo.market.candles import Market
from freqai_ppo.training.job import Checkpoint, Progress
from freqai_ppo.training.vec_env import VecMarketEnv


class BestModelCallback(EvalCallback):
    """Scores the whole validation window every `eval_freq` steps, and at the end.

    `EvalCallback` itself counts vector steps and fires before the update, so that it never sees
    the final weights. This one counts environment steps and fires after updates.

    Checkpoints of the first `warm_up` steps are scored but cannot win: they still lean on every
    input, so one that leads does so by luck.
    """

    def __init__(
        self,
        validation: Market,
        metrics: Sequence[str],
        eval_freq: int,
        report: Callable[[Progress], None],
        warm_up: float = 0,
    ) -> None:
        eval_env = VecMarketEnv(validation, "per_candle", np.zeros(1, int))
        super().__init__(eval_env, eval_freq=eval_freq, verbose=0)
        self.validation = validation
        self.metrics = metrics
        self.report = report
        self.warm_up = warm_up
        self.curve: list[tuple[int, float]] = []
        self.best: Checkpoint | None = None
        self.tried: list[NDArray] = []  # every candidate's exposure: the verdict pays for each

    def _init_callback(self) -> None:
        """The base class would warn that the two environments differ in type."""
        self._due = self.eval_freq

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self._due:
            self._due = (self.model.num_timesteps // self.eval_freq + 1) * self.eval_freq
            self.evaluate()

    def _on_training_end(self) -> None:
        self.evaluate()
        self.logger.dump(self.model.num_timesteps)

    def evaluate(self) -> None:
        steps = self.model.num_timesteps
        policy = policy_of(self.model.policy, self.validation)
        if not policy.is_finite:
            return
        ledger = self.validation.simulate(policy.table(self.validation.inputs))
        result = score(ledger)
        self.curve.append((steps, result.log_return))
        self.last_mean_reward = result.log_return
        for name, value in vars(result).items():
            self.logger.record(f"eval/{name}", value)
        self.report(Progress(steps, result, self.model.start_time / 1e9, time.time()))
        if steps < self.warm_up:
            return
        self.tried.append(ledger.exposure.astype(np.float16))
        if self.best is None or result.improves_on(self.best.score, self.metrics):
            state = {
                name: value.numpy().copy() for name, value in self.model.policy.state_dict().items()
            }
            self.best = Checkpoint(steps, result, policy, state)
            self.best_mean_reward = result.log_return


def actor_layers(policy: BasePolicy) -> list[torch.nn.Linear]:
    modules = [*policy.get_submodule("mlp_extractor.policy_net").children(), policy.action_net]
    return [module for module in modules if isinstance(module, torch.nn.Linear)]


def policy_of(policy: BasePolicy, market: Market) -> MlpPolicy:
    layers = actor_layers(policy)
    weights = tuple(layer.weight.detach().numpy().T.copy() for layer in layers)
    biases = tuple(layer.bias.detach().numpy().copy() for layer in layers)
    if market.levels:
        return SizedMlpPolicy(
            weights, biases, market.levels, market.actions > 2, policy.squash_output
        )
    return MlpPolicy(weights, biases)
