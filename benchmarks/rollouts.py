"""The time of whole backtests with exact rollouts, and with batched ones."""

from benchmarks.commands import OURS, backtest
from benchmarks.common import main, show


def commands(_):
    rows = []
    for rollouts in ("exact", "batched"):
        result = backtest(
            "20230101-20231227", OURS, {"freqai": {"rl_config": {"rollouts": rollouts}}}
        )
        rows.append((rollouts, f"{result.trainings[0][0]:,}", f"{result.seconds:.0f}"))
    show("PPOStrategy, two pairs at 1h, a year", ("rollouts", "steps a window", "command, s"), rows)


if __name__ == "__main__":
    main(commands)
