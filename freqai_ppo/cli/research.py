"""The commands that study a backtest's features and settings: `screen`, the controls, `tune`."""

import logging
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, closing, redirect_stdout
from importlib.util import find_spec

from freqai_ppo.cli.output import print_csv, print_result
from freqai_ppo.config.fields import Positive, check, whole
from freqai_ppo.controls import placebo as placebos
from freqai_ppo.controls import power as powers
from freqai_ppo.controls.experiment import Experiment
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.tools.command_line import backtest_config
from freqai_ppo.freqai.tools.open_backtest import open_backtest
from freqai_ppo.freqai.tools.rerun import experiment_of, loaded
from freqai_ppo.report.screen_text import screen_entries, screen_json, screen_text
from freqai_ppo.screening.screener import LEAST_CANDLES, screen_of
from freqai_ppo.walkforward.recording import screened_rows

MOST_RUNS = 1000
HIGHEST_SHARPE = 100
MOST_TRIALS = 1_000_000
MOST_JOBS = 1024
_TOP_INDICATORS = 15


def screen(arguments: Namespace) -> None:
    """Print how well each of a strategy's features predicts later returns."""
    config = backtest_config(arguments.freqtrade)
    with redirect_stdout(sys.stderr), open_backtest(config) as backtest:  # a strategy may print
        pairs = (screened_rows(data, backtest.splits) for _, data in backtest.frames())
        result = screen_of(pairs, backtest.model.loop.features)
    if not result:
        raise UserError(f"No pair has {LEAST_CANDLES} candles. Download more, for the timerange.")
    if arguments.by and not result.strongest(arguments.by):
        raise UserError(f"These features have no groups by {arguments.by}. Try --by column.")

    kinds = [arguments.by] if arguments.by else ["indicator", "column"]
    top = None if arguments.by else _TOP_INDICATORS
    entries = [entry for kind in kinds for entry in screen_entries(result, kind)]
    if arguments.format == "csv":
        print_csv(entries)
    else:
        print_result(
            arguments,
            lambda: screen_text(result, kinds[0], top),
            lambda: screen_json(result, entries),
        )


def placebo(arguments: Namespace) -> None:
    """Rank a backtest among reruns on coin-tossed candles, and name features that leak."""
    seeds = _seeds(arguments)
    with _repeatable_backtest(arguments) as backtest:
        result = placebos.placebo(backtest, seeds, _print_progress)
    print_result(
        arguments, lambda: placebos.placebo_text(result), lambda: placebos.placebo_json(result)
    )


def power(arguments: Namespace) -> None:
    """Plant an edge in coin-tossed candles, and print how much of it the agents find."""
    seeds = _seeds(arguments)
    sharpe = arguments.sharpe
    if not 0 < sharpe <= HIGHEST_SHARPE:
        raise UserError(
            f"--sharpe is {sharpe:g}. It must be above 0, and at most {HIGHEST_SHARPE}."
        )
    with _repeatable_backtest(arguments) as backtest:
        results = powers.power(backtest, seeds, sharpe, arguments.feature, _print_progress)
    print_result(
        arguments,
        lambda: powers.power_text(results, sharpe),
        lambda: powers.power_json(results, sharpe),
    )


def _seeds(arguments: Namespace) -> range:
    """Return a seed for each run. Two values of `--seed` share none."""
    if not 1 <= arguments.runs <= MOST_RUNS:
        raise UserError(f"--runs is {arguments.runs}. It must be from 1 to {MOST_RUNS}.")
    if arguments.seed < 0:
        raise UserError(f"--seed is {arguments.seed}. It must be 0 or more.")
    first = arguments.seed * MOST_RUNS
    return range(first, first + arguments.runs)


def _repeatable_backtest(arguments: Namespace) -> AbstractContextManager[Experiment]:
    """Load the backtest that a control repeats."""
    # Each run loads the strategy again, and would repeat all that a backtest says.
    logger.setLevel(logging.ERROR)
    return experiment_of(backtest_config(arguments.freqtrade))


def _print_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def tune(arguments: Namespace) -> None:
    """Search PPO and reward settings on a backtest's windows, and print the best."""
    if not find_spec("optuna"):
        raise UserError("Tuning needs Optuna. Install this package with its extra: '.[tune]'.")
    from freqai_ppo.tuning.search import Budget, Search, result_text

    trials = check("--trials", arguments.trials, whole(1, MOST_TRIALS))
    seconds = 60 * check("--minutes", arguments.minutes, Positive)
    jobs = check("--jobs", arguments.jobs, whole(1, MOST_JOBS))
    config = backtest_config(arguments.freqtrade, logging.WARNING)
    with closing(loaded(config)) as backtest:
        model = backtest.model
        search = Search(model.loop, model.fitter())
        folder = model.folders.records / "tuning"
        print(result_text(search.run(backtest.folds, folder, Budget(trials, seconds, jobs))))
