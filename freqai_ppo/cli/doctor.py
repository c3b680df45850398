"""`freqai-ppo doctor`."""

import sys
from argparse import Namespace

from freqai_ppo.freqai.tools.diagnostic import Finding
from freqai_ppo.freqai.tools.doctor import examine
from freqai_ppo.freqai.tools.offline import backtest_config


def doctor(arguments: Namespace) -> int:
    out, said = sys.stdout, set()  # while it runs, what the strategy prints is dropped

    def say(finding: Finding) -> None:
        if finding not in said:
            lines = (line.strip() for line in finding.text.splitlines())
            print(f"{finding.level:8}", f"\n{'':9}".join(lines), file=out, flush=True)
        said.add(finding)

    return examine(backtest_config(arguments.freqtrade), say)
