"""The example on thirteen real futures, with no gate, beside an agent for each pair and holding."""

import numpy as np
import pandas as pd

from benchmarks.commands import backtest
from benchmarks.common import CANDLES, main, show
from freqai_ppo.cli.example import example_config
from freqai_ppo.evaluation.stretch import by_candle
from freqai_ppo.files import file_name

DATES = "20210701-20250630"
SEEDS = range(5)
WALLET = 50_000  # so that no drawdown leaves a stake unpaid


def _sharpe(times, profits):
    """The yearly Sharpe ratio of daily profits."""
    days = pd.Series(profits, pd.to_datetime(times, unit="s")).resample("D").sum()
    return days.mean() / days.std() * np.sqrt(365) if days.std() else 0.0


def _row(train_on, seed):
    freqai = {"model_training_parameters": {"seed": seed}}
    freqai["rl_config"] = {"train_on": train_on, "trade_when": "always"}
    result = backtest(DATES, {"freqai": freqai, "dry_run_wallet": WALLET}, base=example_config)
    times, profits = by_candle(result.track.stretches, lambda part: part.profits)
    verdicts = [each[0].record.validation.verdict for each in result.track.trainings]
    stakes = result.trades["profit_ratio"].sum() / len(result.track.pairs)
    return (
        train_on,
        seed,
        f"{_sharpe(times, profits):.2f}",
        f"{profits.sum():+.2f}",
        f"{stakes:+.2f}",
        len(result.trades),
        f"{verdicts.count('edge')} / {verdicts.count('promising')} / {verdicts.count('no_edge')}",
        f"{result.seconds:.0f}",
    )


def _table(train_on):
    header = ("train_on", "seed", "Sharpe ratio", "profit, stakes", "by freqtrade", "trades")
    rows = [_row(train_on, seed) for seed in SEEDS]
    show(DATES, (*header, "edge / promising / no edge", "seconds"), rows)


def whitelist(_):
    _table("whitelist")


def pair(_):
    _table("pair")


def holding(_):
    first, last = (pd.Timestamp(day, tz="UTC") for day in DATES.split("-"))
    pairs = example_config()["exchange"]["pair_whitelist"]
    paths = (CANDLES / "futures" / f"{file_name(pair)}-4h-futures.feather" for pair in pairs)
    opens = pd.concat([pd.read_feather(path).set_index("date")["open"] for path in paths], axis=1)
    returns = opens.sort_index()[first:last].pct_change().mean(axis=1).dropna()
    sharpe = _sharpe(returns.index.as_unit("s").asi8, returns.to_numpy())
    title = "Equal long stakes, kept equal, with no costs or funding"
    show(title, ("Sharpe ratio", "profit, stakes"), [(f"{sharpe:.2f}", f"{returns.sum():+.2f}")])


if __name__ == "__main__":
    main(whitelist, holding, pair)
