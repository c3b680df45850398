"""The file that holds an Optuna study: its name, and opening it."""

from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.window import Fold
from freqai_ppo.storage.fingerprint import study_key
from freqai_ppo.storage.formats import VERSIONS
from freqai_ppo.storage.repair import keep_whole_lines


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
    """Return the file name of a study. Other candles, features, settings or code give another."""
    return f"study_v{VERSIONS['study']}_{study_key(folds, settings.training, code)}.log"
