"""The `freqai-ppo` command.

`arguments.py` describes the commands. Each group of them has a module, which is imported only when
one of them runs, so that `--help` and `init` do not wait for freqtrade and torch.
"""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from freqai_ppo.cli.arguments import parser
from freqai_ppo.errors import FAILED, INTERRUPTED, TrainingError, UserError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return its exit status."""
    arguments, others = parser().parse_known_args(argv)
    if others and "freqtrade" not in arguments:
        parser().error(f"unrecognized arguments: {' '.join(others)}")
    arguments.freqtrade = others
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    try:
        group = import_module(f"{__name__}.{arguments.group}")
        return getattr(group, arguments.function)(arguments) or 0
    except (UserError, TrainingError, OSError) as error:
        print(f"freqai-ppo: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
