"""Scoring checkpoints on the validation rows, and keeping and saving the best."""

import io
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from freqai_ppo.evaluation.verdict import score
from freqai_ppo.kernels.tables import CompiledPolicy
from freqai_ppo.market.candles import Markets
from freqai_ppo.training.job import Checkpoint, MemberStatus
from freqai_ppo.training.layers import policy_of


class BestModelCallback(EvalCallback):
    """Score the validation rows every `eval_freq` steps and at the end, and save the best model.

    It books the policy's action table on the ledger, which equals stepping an environment of those
    rows and is far quicker. SB3 requires an `env`, but it is never stepped, so the training one
    will do.

    `EvalCallback` itself counts vector steps and fires before the update, so that it never sees the
    final weights. This one counts environment steps and fires after updates.

    Checkpoints of the first `warm_up` steps are scored but cannot win, unless the run ends there:
    they still lean on every input, so one that leads does so by luck.
    """

    def __init__(
        self,
        env: VecEnv,
        validation: Markets,
        metrics: Sequence[str],
        report: Callable[[MemberStatus], None],
        warm_up: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(env, verbose=0, **options)
        self.validation = validation
        self.metrics = metrics
        self.report = report
        self.warm_up = warm_up
        self.curve: list[tuple[int, float]] = []  # steps and log return, at each evaluation
        self.tried: list[Checkpoint] = []  # those that may win
        self.best: Checkpoint | None = None
        self.best_model = b""  # the zip file that SB3 saves
        self._best_parameters: dict[str, Any] = {}
        self._next_evaluation = self.eval_freq
        self._goes_on = True  # until a child callback says otherwise

    def evaluate(self) -> None:
        """Score the policy as it is now, and keep it if it is the best so far."""
        policy = policy_of(self.model.policy, self.validation.each[0])
        if not policy.is_finite:
            return
        table_of = policy.table if policy.levels else CompiledPolicy(policy).table
        ledger = self.validation.simulate(table_of)
        result = score(ledger)
        steps = self.model.num_timesteps

        self.curve.append((steps, result.log_return))
        self.last_mean_reward = result.log_return
        for name, value in vars(result).items():
            self.logger.record(f"eval/{name}", value)
        self.model.dump_logs()
        self.report(MemberStatus(steps, result, self.model.start_time / 1e9, time.time()))

        if steps < self.warm_up:
            return
        exposure = ledger.exposure.astype(np.float16)
        checkpoint = Checkpoint(steps, result, policy, policy.key, exposure)
        self.tried.append(checkpoint)
        if self.best is None or result.improves_on(self.best.score, self.metrics):
            self.best = checkpoint
            self.best_mean_reward = result.log_return
            self._best_parameters = deepcopy(self.model.get_parameters())

    def _on_step(self) -> bool:
        return self._goes_on

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        if steps < self._next_evaluation:
            return
        self._next_evaluation = (steps // self.eval_freq + 1) * self.eval_freq
        self.evaluate()
        if steps >= self.warm_up:
            self._goes_on = self._on_event()

    def _on_training_end(self) -> None:
        self.warm_up = 0
        self.evaluate()
        if self.best:
            self.best_model = self._saved(self.best)

    def _saved(self, best: Checkpoint) -> bytes:
        """Put the model back to its best checkpoint, and return SB3's file of it.

        This is done once, since saving takes as long as an update. A worker may be on another
        machine, so the file travels back with the member.
        """
        last_step = self.model.num_timesteps
        self.model.set_parameters(self._best_parameters)
        self.model.num_timesteps = best.steps
        content = io.BytesIO()
        self.model.save(content, exclude=["_last_obs", "_last_episode_starts"])
        self.model.num_timesteps = last_step
        return content.getvalue()
