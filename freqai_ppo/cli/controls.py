"""`freqai-ppo placebo` and `power`."""

import logging
import sys
from argparse import Namespace
from contextlib import AbstractContextManager
from functools import partial

from freqai_ppo.cli.output import print_result
from freqai_ppo.controls import placebo as placebos
from freqai_ppo.controls import power as powers
from freqai_ppo.controls.subject import Subject
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.tools.offline import backtest_config

MOST_RUNS, HIGHEST_SHARPE = 1000, 100
_say = partial(print, file=sys.stderr, flush=True)


def placebo(arguments: Namespace) -> None:
    seeds = _seeds(arguments)
    with _subject(arguments) as subject:
        result = placebos.placebo(subject, seeds, _say)
    print_result(
        arguments, lambda: placebos.placebo_text(result), lambda: placebos.placebo_json(result)
    )


def power(arguments: Namespace) -> None:
    seeds, sharpe = _seeds(arguments), arguments.sharpe
    if not 0 < sharpe <= HIGHEST_SHARPE:
        raise UserError(
            f"--sharpe is {sharpe:g}. It must be above 0, and at most {HIGHEST_SHARPE}."
        )
    with _subject(arguments) as subject:
        found = powers.power(subject, seeds, sharpe, arguments.feature, _say)
    print_result(
        arguments,
        lambda: powers.power_text(found, sharpe),
        lambda: powers.power_json(found, sharpe),
    )


def _seeds(arguments: Namespace) -> range:
    if not 1 <= arguments.runs <= MOST_RUNS:
        raise UserError(f"--runs is {arguments.runs}. It must be from 1 to {MOST_RUNS}.")
    if arguments.seed < 0:
        raise UserError(f"--seed is {arguments.seed}. It must be 0 or more.")
    return range(first := arguments.seed * MOST_RUNS, first + arguments.runs)


def _subject(arguments: Namespace) -> AbstractContextManager[Subject]:
    from freqai_ppo.freqai.tools.rerun import subject_of

    # Each run loads the strategy again, and would repeat all that a backtest says.
    logger.setLevel(logging.ERROR)
    return subject_of(backtest_config(arguments.freqtrade))
