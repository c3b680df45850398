"""`freqai-ppo doctor`."""

from argparse import Namespace

from freqai_ppo.freqai.doctor import examine
from freqai_ppo.freqai.finding import PROBLEM
from freqai_ppo.freqai.offline import backtest_config


def doctor(arguments: Namespace) -> int:
    levels = []
    for finding in examine(backtest_config(arguments.freqtrade)):
        print(f"{finding.level:8} {finding.text}", flush=True)
        levels.append(finding.level)
    return int(PROBLEM in levels)
