"""An Optuna study of the settings, judged on a final period that no trial saw."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
from numpy.typing import NDArray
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
from freqai_ppo.report.result import detail_lines, lead_lines
from freqai_ppo.report.summary import title
from freqai_ppo.text import block, count, percent
from freqai_ppo.tuning.folds import by_date, split_folds
from freqai_ppo.tuning.study import open_study, study_name
from freqai_ppo.walkforward.loop import Fit, WalkForward

_PPO_KEYS = ("learning_rate", "ent_coef", "gamma", "gae_lambda", "n_epochs")  # that are searched
# The kinds of trial whose settings are not drawn. A study stores these words.
_YOURS = "your settings"
_DEFAULTS = "the defaults"


@dataclass(frozen=True)
class Budget:
    """How much a search may try."""

    trials: int  # in all, those of earlier runs included
    seconds: float = math.inf
    jobs: int = 1  # trials at once


class Candidate(NamedTuple):
    """The settings that one trial trains with."""

    config: TrainConfig
    slippage: float


@dataclass(frozen=True)
class SearchResult:
    """A search's trials, and how its winner did on the final period."""

    trials: Sequence[FrozenTrial]  # all that were compared
    best: FrozenTrial
    overfitting: float | None
    final: TrackRecord  # the winner's, on the final period
    yours: TrackRecord  # that of the user's own settings, there
    fragment: dict[str, Any]  # of a config, with the winner's settings


@dataclass(frozen=True)
class Search:
    """Searches the training's settings, by walking forward once for each trial."""

    loop: WalkForward
    fit: Fit

    @property
    def settings(self) -> Settings:
        """The user's own settings, from which the search starts."""
        return self.loop.settings

    def run(self, folds: Sequence[Fold], folder: Path, budget: Budget) -> SearchResult:
        """Add trials to the study in this folder, then judge the best on the final period."""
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
        complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
        if not complete:
            raise UserError("No trial finished within the time budget. Raise --minutes.")
        best = study.best_trial

        # Each other winner that is shown the final period is one more try on it.
        looks = sorted({*study.user_attrs.get("looks", []), best.number})
        study.set_user_attr("looks", looks)

        _, first_split = final[0]
        until = first_split.end + timedelta(days=1) - timedelta(seconds=1)  # rounded up to a day
        tuned = Tuned(trials=len(trials), until=f"{until:%Y-%m-%d}")
        config, slippage = self._candidate(best)
        winners = self.track(final, replace(config, tuned=tuned), slippage, len(looks))
        yours = winners if _kind(best) == _YOURS else self.track(final, *self._yours(), trials=1)
        return SearchResult(
            trials=trials,
            best=best,
            overfitting=overfitting(np.array([trial.user_attrs["blocks"] for trial in complete])),
            final=winners,
            yours=yours,
            fragment=_fragment(config, slippage, tuned),
        )

    def track(
        self, folds: Sequence[Fold], config: TrainConfig, slippage: float, trials: int
    ) -> TrackRecord:
        """Walk forward with these settings. A proof is corrected for so many tries."""
        dates = self._walk(folds, Candidate(config, slippage))
        windows = [window for traded in dates for window in traded]
        # A record that began with the final period would keep the gate closed for much of it.
        rule = self.settings.rl.trade_when
        return TrackRecord("", windows, "always" if rule == RECORD else rule, trials=trials)

    def _study(self, folds: Sequence[Fold], folder: Path) -> optuna.Study:
        """Open the study of these folds, with the user's settings and the defaults queued first."""
        code = self.loop.trainer.reward.source + self.loop.code
        study = open_study(folder / study_name(folds, self.settings, code))
        seed = self.settings.training.seed + len(study.trials)
        study.sampler = optuna.samplers.TPESampler(seed=seed)
        study.pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)

        kinds = [_YOURS] if self._yours() == self._defaults() else [_YOURS, _DEFAULTS]
        known = study.get_trials(states=[TrialState.COMPLETE, TrialState.WAITING])
        for kind in kinds:
            if kind not in map(_kind, known):
                study.enqueue_trial({}, user_attrs={"kind": kind})
        earlier = _compared(study)
        if earlier:
            logger.info("Going on with a study of %s.", count(len(earlier), "trial"))
        return study

    def _objective(self, trial: optuna.Trial, folds: Sequence[Fold], deadline: float) -> float:
        """Return a trial's log return over the folds, unless it is pruned or runs out of time."""
        is_drawn = not _kind(trial)
        if is_drawn:
            first_panel, _ = folds[0]
            self._suggest(trial, first_panel.pairs[0].spec.costs.fee)
        dates = len({split.end for _, split in folds})
        windows: list[OutOfSample] = []
        for done, traded in enumerate(self._walk(folds, self._candidate(trial)), 1):
            windows += traded
            returns = _paper_returns(windows)
            trial.report(float(returns.sum()), done - 1)
            is_late = time.monotonic() > deadline
            if done < dates and (is_late or (is_drawn and trial.should_prune())):
                logger.info("Trial %d: stopped after %s.", trial.number + 1, count(done, "fold"))
                raise optuna.TrialPruned
        blocks = np.array_split(returns, BLOCKS)
        trial.set_user_attr("blocks", [float(part.sum()) for part in blocks])
        logger.info("Trial %d: %s %s", trial.number + 1, percent(returns.sum()), _kind(trial) or "")
        return float(returns.sum())

    def _walk(self, folds: Sequence[Fold], candidate: Candidate) -> Iterator[list[OutOfSample]]:
        """Yield each date's paper trades with these settings. No agent is stored."""
        settings = replace(self.settings, training=candidate.config)
        loop = replace(self.loop, settings=settings, store=None)
        return by_date(loop, self.fit, folds, candidate.slippage)

    def _suggest(self, trial: optuna.Trial, fee: float) -> None:
        """Draw a trial's parameters, from the ranges that suit the user's kind of learner."""
        config = self.settings.training
        is_sized = config.sizing is not None
        is_exact = config.rollouts == "exact"
        trial.suggest_float("learning_rate", 0.001, 0.02, log=True)
        trial.suggest_float("ent_coef", 0.0, 0.02 if is_sized else 0.3)
        trial.suggest_float("gamma", 0.9 if is_exact else 0.7, 0.99)
        trial.suggest_float("gae_lambda", 0.5, 0.98)
        trial.suggest_int("n_epochs", 1, 2 if is_exact else 4)
        trial.suggest_int("train_cycles", 10, 60, log=True)
        trial.suggest_float("more_slippage", 0, fee)
        if not (is_sized or is_exact):
            trial.suggest_categorical("reward", ["per_candle", "on_close"])

    def _candidate(self, trial: optuna.Trial | FrozenTrial) -> Candidate:
        """Return the settings that a trial stands for."""
        if _kind(trial) == _YOURS:
            return self._yours()
        defaults = self._defaults()
        if _kind(trial) == _DEFAULTS:
            return defaults
        # Three digits are what the user is given to copy, so they are what is tried.
        values: dict[str, Any] = {
            key: float(f"{value:.3g}") if isinstance(value, float) else value
            for key, value in trial.params.items()
        }
        config = replace(
            defaults.config,
            ppo={key: values[key] for key in _PPO_KEYS},
            train_cycles=values["train_cycles"],
            reward=values.get("reward", defaults.config.reward),
        )
        return Candidate(config, defaults.slippage + values["more_slippage"])

    def _yours(self) -> Candidate:
        return Candidate(self.settings.training, self.settings.rl.slippage)

    def _defaults(self) -> Candidate:
        """Return the user's settings, with all that is searched back at its default."""
        config = replace(
            self.settings.training, ppo={}, train_cycles=None, reward=RLConfig().reward
        )
        return Candidate(config, self.settings.rl.slippage)


def result_text(result: SearchResult) -> str:
    """Return what `freqai-ppo tune` prints. It ends with the winner's settings as JSON."""
    finished = sum(trial.state == TrialState.COMPLETE for trial in result.trials)
    chance = "unknown" if result.overfitting is None else f"{result.overfitting:.0%}"
    name = _kind(result.best) or f"trial {result.best.number + 1}"
    final = performance(result.final)
    lines = [
        f"{count(len(result.trials), 'trial')}, {finished} of them finished. Best: {name}.",
        f"It made {percent(result.best.value or 0)} on the folds that chose it, which flatter it.",
        f"Probability of backtest overfitting, of the finished trials: {chance}.",
        "Near 50% or above, the choice is luck.",
        "",
        f"The final period, which no trial saw: {title(result.final)}",
        *lead_lines(result.final, final),
        *detail_lines(result.final, final),
    ]
    if result.yours is not result.final:
        yours = lead_lines(result.yours, performance(result.yours))[0]
        lines += ["", "Your settings there:", yours]
    lines += ["", "To use it, replace model_training_parameters, train_cycles and these keys:"]
    return f"{block('Tuning', lines)}\n{json.dumps(result.fragment, indent=4)}"


def _paper_returns(windows: Sequence[OutOfSample]) -> NDArray:
    """Return each candle's log return, as the mean over pairs.

    The verdict is ignored, since it would keep most trials flat and alike.
    """
    stretches = TrackRecord("", windows, "always").stretches
    if not stretches:
        return np.zeros(1)
    _, returns = by_candle(stretches, lambda stretch: stretch.ledger.returns)
    return returns


def _fragment(config: TrainConfig, slippage: float, tuned: Tuned) -> dict[str, Any]:
    """Return the part of a freqtrade config that gives these settings."""
    rl_config: dict[str, Any] = {
        "rollouts": config.rollouts,
        "reward": config.reward,
        "slippage": slippage,
        "tuned": dict(tuned),
    }
    if config.train_cycles:
        rl_config["train_cycles"] = config.train_cycles
    ppo = {"seed": config.seed, **config.ppo}
    return {"freqai": {"model_training_parameters": ppo, "rl_config": rl_config}}


def _kind(trial: optuna.Trial | FrozenTrial) -> str | None:
    """Return _YOURS or _DEFAULTS, or None for a trial whose settings were drawn."""
    return trial.user_attrs.get("kind")


def _compared(study: optuna.Study) -> list[FrozenTrial]:
    """Return the trials that the winner was chosen from: those that finished or were pruned."""
    return study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
