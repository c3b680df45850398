"""`freqai-ppo screen`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial

from freqai_ppo.cli.output import print_csv, print_result
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.tools.frames import frames_of
from freqai_ppo.freqai.tools.offline import backtest_config
from freqai_ppo.report.screen_text import screen_entries, screen_json, screen_text
from freqai_ppo.screening.screener import LEAST_CANDLES, screen_of
from freqai_ppo.walkforward.backtest import screened_rows

_TOP = 15


def screen(arguments: Namespace) -> None:
    config = backtest_config(arguments.freqtrade)
    with redirect_stdout(sys.stderr), frames_of(config) as source:  # a strategy may print
        pairs = (screened_rows(data, source.splits) for _, data in source.frames())
        found = screen_of(pairs, source.model.loop.features)
    if not found:
        raise UserError(f"No pair has {LEAST_CANDLES} candles. Download more, for the timerange.")
    if arguments.by and not found.strongest(arguments.by):
        raise UserError(f"These features have no groups by {arguments.by}. Try --by column.")
    kinds = [arguments.by] if arguments.by else ["indicator", "column"]
    entries = [entry for kind in kinds for entry in screen_entries(found, kind)]
    if arguments.format == "csv":
        print_csv(entries)
    else:
        text = partial(screen_text, found, kinds[0], None if arguments.by else _TOP)
        print_result(arguments, text, partial(screen_json, found, entries))
