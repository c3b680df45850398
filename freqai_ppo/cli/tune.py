"""`freqai-ppo tune`."""

import logging
from argparse import Namespace
from contextlib import closing
from importlib.util import find_spec

from freqai_ppo.config.fields import Positive, check, whole
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.tools.offline import backtest_config

MOST_TRIALS, MOST_JOBS = 1_000_000, 1024


def tune(arguments: Namespace) -> None:
    if not find_spec("optuna"):
        raise UserError("Tuning needs Optuna. Install this package with its extra: '.[tune]'.")
    from freqai_ppo.freqai.tools.rerun import loaded
    from freqai_ppo.tuning.search import Budget, Search, result_text

    budget = Budget(
        check("--trials", arguments.trials, whole(1, MOST_TRIALS)),
        60 * check("--minutes", arguments.minutes, Positive),
        check("--jobs", arguments.jobs, whole(1, MOST_JOBS)),
    )
    with closing(loaded(backtest_config(arguments.freqtrade, logging.WARNING))) as backtest:
        model = backtest.model
        search = Search(model.loop, model.fitter())
        folder = model.folders.records / "tuning"
        print(result_text(search.run(backtest.folds, folder, budget)))
