"""An Optuna study of the settings, judged on a final period that no trial saw."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from freqai_ppo.config.keys import RECORD, RLConfig, Tuned
from freqai_ppo.config.settings import Settings, TrainConfig
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.comparison import BLOCKS, overfitting
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.evaluation.stretch import by_candle
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.report.result import lead_sentences, result_lines
from freqai_ppo.report.summary import title
from freqai_ppo.storage.fingerprint import study_key
from freqai_ppo.storage.formats import VERSIONS
from freqai_ppo.storage.repair import keep_whole_lines
from freqai_ppo.text import block, count, percent
from freqai_ppo.tuning.folds import by_date, split_folds
from freqai_ppo.walkforward.loop import Fit, WalkForward

_PPO = ("learning_rate", "ent_coef", "gamma", "gae_lambda", "n_epochs")
_YOURS, _DEFAULTS = "your settings", "the defaults"


@dataclass(frozen=True)
class Budget:
    trials: int  # in all, those of earlier runs included
    seconds: float = math.inf
    jobs: int = 1  # trials at once


@dataclass(frozen=True)
class Result:
    trials: Sequence[FrozenTrial]  # all that were compared
    best: FrozenTrial
    overfitting: float | None
    final: TrackRecord  # the winner's, on the final period
    yours: TrackRecord
    fragment: dict[str, Any]


@dataclass(frozen=True)
class Search:
    loop: WalkForward
    fit: Fit

    @property
    def settings(self) -> Settings:
        return self.loop.settings

    def run(self, folds: Sequence[Fold], folder: Path, budget: Budget) -> Result:
        searched, final = split_folds(self.loop.trainer.pool().share(folds))
        study = self._study(searched, folder)
        deadline = time.monotonic() + budget.seconds
        study.optimize(
            lambda trial: self._objective(trial, searched, deadline),
            n_trials=max(budget.trials - len(_compared(study)), 0),
            timeout=None if math.isinf(budget.seconds) else budget.seconds,
            n_jobs=budget.jobs,
        )
        trials = _compared(study)
        if not (complete := [trial for trial in trials if trial.state == TrialState.COMPLETE]):
            raise UserError("No trial finished within the time budget. Raise --minutes.")
        best = study.best_trial
        # Each other winner that is shown the final period is one more trial on it.
        looks = sorted({*study.user_attrs.get("looks", []), best.number})
        study.set_user_attr("looks", looks)

        until = final[0][1].end + timedelta(days=1) - timedelta(seconds=1)
        tuned = Tuned(trials=len(trials), until=f"{until:%Y-%m-%d}")
        config, slippage = self._chosen(best)
        won = self.track(final, replace(config, tuned=tuned), slippage, len(looks))
        yours = won if _kind(best) == _YOURS else self.track(final, *self._as_given(), 1)
        chance = overfitting(np.array([trial.user_attrs["blocks"] for trial in complete]))
        return Result(trials, best, chance, won, yours, _fragment(config, slippage, tuned))

    def _study(self, folds: Sequence[Fold], folder: Path) -> optuna.Study:
        """Other candles, features or settings make another study."""
        config, source = self.settings.training, self.loop.trainer.reward.source + self.loop.code
        path = folder / f"study_v{VERSIONS['study']}_{study_key(folds, config, source)}.log"
        folder.mkdir(parents=True, exist_ok=True)
        keep_whole_lines(path)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # The default lock is a symbolic link, which Windows allows only in Developer Mode.
        storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
        study = optuna.create_study(
            storage=storage, study_name="ppo", direction="maximize", load_if_exists=True
        )
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # of a run that was killed
            study.tell(trial.number, state=TrialState.FAIL)
        study.sampler = optuna.samplers.TPESampler(seed=config.seed + len(study.trials))
        study.pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)
        known = set(map(_kind, study.get_trials(states=[TrialState.COMPLETE, TrialState.WAITING])))
        for kind in (_YOURS, _DEFAULTS)[: 1 + (self._as_given() != self._as_default())]:
            if kind not in known:
                study.enqueue_trial({}, user_attrs={"kind": kind})
        if done := len(_compared(study)):
            logger.info("Going on with a study of %s.", count(done, "trial"))
        return study

    def _objective(self, trial: optuna.Trial, folds: Sequence[Fold], deadline: float) -> float:
        if not _kind(trial):
            self._suggest(trial, folds[0][0].pairs[0].spec.costs.fee)
        windows: list[OutOfSample] = []
        dates = len({split.end for _, split in folds})
        for done, traded in enumerate(self._walk(folds, *self._chosen(trial)), 1):
            windows += traded
            # Without the verdict, which would keep most trials flat and alike.
            parts = TrackRecord("", windows, "always").stretches
            returns = by_candle(parts, lambda p: p.ledger.returns)[1] if parts else np.zeros(1)
            trial.report(float(returns.sum()), done - 1)
            late = time.monotonic() > deadline
            if done < dates and (late or (not _kind(trial) and trial.should_prune())):
                logger.info("Trial %d: stopped after %s.", trial.number + 1, count(done, "fold"))
                raise optuna.TrialPruned
        trial.set_user_attr("blocks", [float(b.sum()) for b in np.array_split(returns, BLOCKS)])
        logger.info("Trial %d: %s %s", trial.number + 1, percent(returns.sum()), _kind(trial) or "")
        return float(returns.sum())

    def _walk(
        self, folds: Sequence[Fold], config: TrainConfig, slippage: float
    ) -> Iterator[list[OutOfSample]]:
        loop = replace(self.loop, settings=replace(self.settings, training=config), store=None)
        return by_date(loop, self.fit, folds, slippage)

    def _suggest(self, trial: optuna.Trial, fee: float) -> None:
        config = self.settings.training
        sized, exact = config.sizing is not None, config.rollouts == "exact"
        trial.suggest_float("learning_rate", 0.001, 0.02, log=True)
        trial.suggest_float("ent_coef", 0.0, 0.02 if sized else 0.3)
        trial.suggest_float("gamma", 0.9 if exact else 0.7, 0.99)
        trial.suggest_float("gae_lambda", 0.5, 0.98)
        trial.suggest_int("n_epochs", 1, 2 if exact else 4)
        trial.suggest_int("train_cycles", 10, 60, log=True)
        trial.suggest_float("more_slippage", 0, fee)
        if not (sized or exact):
            trial.suggest_categorical("reward", ["per_candle", "on_close"])

    def _chosen(self, trial: optuna.Trial | FrozenTrial) -> tuple[TrainConfig, float]:
        """A trial's settings and slippage."""
        if kind := _kind(trial):
            return self._as_given() if kind == _YOURS else self._as_default()
        values: dict[str, Any] = {
            k: float(f"{v:.3g}") if type(v) is float else v for k, v in trial.params.items()
        }
        config, slippage = self._as_default()
        config = replace(
            config,
            ppo={**config.ppo, **{name: values[name] for name in _PPO}},
            train_cycles=values["train_cycles"],
            reward=values.get("reward", config.reward),
        )
        return config, slippage + values["more_slippage"]

    def _as_given(self) -> tuple[TrainConfig, float]:
        return self.settings.training, self.settings.rl.slippage

    def _as_default(self) -> tuple[TrainConfig, float]:
        config, slippage = self._as_given()
        return replace(config, ppo={}, train_cycles=None, reward=RLConfig().reward), slippage

    def track(
        self, folds: Sequence[Fold], config: TrainConfig, slippage: float, trials: int
    ) -> TrackRecord:
        windows = [window for some in self._walk(folds, config, slippage) for window in some]
        # A record that began with the final period would keep the gate closed for much of it.
        rule = self.settings.rl.trade_when
        return TrackRecord("", windows, "always" if rule == RECORD else rule, trials=trials)


def result_text(result: Result) -> str:
    finished = sum(trial.state == TrialState.COMPLETE for trial in result.trials)
    chance = "unknown" if result.overfitting is None else f"{result.overfitting:.0%}"
    name = _kind(result.best) or f"trial {result.best.number + 1}"
    lines = [
        f"{count(len(result.trials), 'trial')}, {finished} of them finished. Best: {name}.",
        f"It made {percent(result.best.value or 0)} on the folds that chose it, which flatter it.",
        f"Probability of backtest overfitting, of the finished trials: {chance}.",
        "Near 50% or above, the choice is luck.",
        "",
        f"The final period, which no trial saw: {title(result.final)}",
        *result_lines(result.final, performance(result.final)),
    ]
    if result.yours is not result.final:
        yours = lead_sentences(result.yours, performance(result.yours))[0]
        lines += ["", f"Your settings there: {yours}"]
    lines += ["", "To use it, replace model_training_parameters, train_cycles and these keys:"]
    return f"{block('Tuning', lines)}\n{json.dumps(result.fragment, indent=4)}"


def _fragment(config: TrainConfig, slippage: float, tuned: Tuned) -> dict[str, Any]:
    rl_config: dict[str, Any] = {
        "rollouts": config.rollouts,
        "reward": config.reward,
        "slippage": slippage,
    }
    rl_config["tuned"] = dict(tuned)
    if config.train_cycles:
        rl_config["train_cycles"] = config.train_cycles
    ppo = {"seed": config.seed, **config.ppo}
    return {"freqai": {"model_training_parameters": ppo, "rl_config": rl_config}}


def _kind(trial: optuna.Trial | FrozenTrial) -> str | None:
    return trial.user_attrs.get("kind")


def _compared(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
