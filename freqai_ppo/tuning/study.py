"""The file that holds an Optuna study: its name, and opening it.

Unlike an agent's fingerprint, the name is no cache key. A study holds the number of trials, and of
looks at the final period, by which the verdict and the proof are corrected. So the name is part of
the stored format, and the same candles and config must give the same name in every release.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from freqai_ppo.config.fields import lookup
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import MarketSpec
from freqai_ppo.data.window import Fold
from freqai_ppo.hashing import digest
from freqai_ppo.storage.fingerprint import stored_settings
from freqai_ppo.storage.formats import VERSIONS, stored
from freqai_ppo.storage.repair import keep_whole_lines

# Settings that are no part of the name while they have these values. A new field of `TrainConfig`
# goes here, with the value that does what was done without it.
_LEFT_OUT = {
    "learner": "numpy",
    "train_on": "pair",
    "history_days": None,
    "combine": "best",
    "refit": False,
}
# Keys of model_training_parameters that are part of the name even where they have no effect
_PPO_KEYS_IF_WRITTEN = ("clip_range_vf", "target_kl", "stats_window_size")


def open_study(path: Path) -> optuna.Study:
    """Open the study in this file, or begin one. Trials that a kill cut short count as failed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    keep_whole_lines(path)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # The default lock is a symbolic link, which Windows allows only in Developer Mode.
    storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
    study = optuna.create_study(
        storage=storage, study_name="ppo", direction="maximize", load_if_exists=True
    )
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
    return study


def study_name(folds: Sequence[Fold], settings: Settings, code: str) -> str:
    """Return the file name of a study. Other candles, features, settings or code give another.

    `code` is a digest of the user's reward, `fit` and callbacks.
    """
    windows = [
        (_market(data.spec), str(split.start), str(split.until))
        for panel, split in folds
        for data in panel
    ]
    pairs = {data.spec.pair: data for panel, _ in folds for data in panel}
    arrays = [array for data in pairs.values() for array in (data.features, *data.prices.arrays)]
    version = VERSIONS["study"]
    key = digest((version, _named_settings(settings), code), windows, *arrays)
    return f"study_v{version}_{key}.log"


def _market(spec: MarketSpec) -> dict[str, Any]:
    return {
        "pair": spec.pair,
        "timeframe": spec.timeframe,
        "trading_mode": spec.trading_mode,
        "costs": stored(spec.costs),
        "actions": spec.actions,
        "levels": spec.levels,
    }


def _named_settings(settings: Settings) -> dict[str, Any]:
    """Return every training setting, in the form that a study's name digests."""

    def as_written(path: str, default: Any = None) -> Any:
        """Return the user's own value, since a digest tells 1 from 1.0."""
        value = lookup(settings.written, path)
        return default if value is None else value

    config = settings.training
    named = stored_settings(config)
    for key, value in _LEFT_OUT.items():
        if named[key] == value:
            del named[key]
    if config.refit:  # a study whose refits all went on from the chosen policy is another
        named["refit"] = "anew without an edge"
    named["eval_cycles"] = as_written("rl_config.eval_cycles", config.eval_cycles)
    named["tuned"]["until"] = config.tuned.until or "9999-01-01"
    for key, value in as_written("model_training_parameters", {}).items():
        if key in config.ppo or key in _PPO_KEYS_IF_WRITTEN:
            named["ppo"][key] = value
    if config.sizing:
        named["sizing"] |= {
            "risk_aversion": as_written(
                "rl_config.sizing.risk_aversion", config.sizing.risk_aversion
            ),
            "log_std_init": as_written("rl_config.sizing.log_std_init"),
            "full_std": as_written("rl_config.sizing.full_std", True),
        }
    return named
