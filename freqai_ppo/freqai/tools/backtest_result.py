"""Any backtest result that freqtrade has stored, as one side of a comparison."""

from pathlib import Path

from freqtrade.data.btanalysis import load_backtest_stats
from pandas import Series

from freqai_ppo.errors import DAMAGE, UserError
from freqai_ppo.evaluation.comparison import Contender
from freqai_ppo.text import listed, printable


def stored_result(path: Path, strategy: str) -> Contender:
    """Return a strategy's result in one of freqtrade's files. A file of one needs no name."""
    name = printable(str(path))
    try:
        results = load_backtest_stats(path)["strategy"]
        if not strategy and len(results) == 1:
            (strategy,) = results
        if strategy not in results:
            raise UserError(
                f"{name} holds the results of {listed(list(results))}. Name one, as in "
                f"{name}:{printable(next(iter(results)))}."
            )
        result = results[strategy]
        profits = [trade["profit_abs"] for trade in result["trades"]]
        exits = [trade["close_timestamp"] // 1000 for trade in result["trades"]]
        return Contender(
            label=f"{path.name}:{strategy}",
            start=result["backtest_start_ts"] // 1000,
            end=result["backtest_end_ts"] // 1000,
            gains=None,
            closed_gains=Series(profits, exits, float) / result["starting_balance"],
        )
    except UserError:
        raise
    except (OSError, *DAMAGE) as error:
        raise UserError(
            f"{name} is no backtest result of freqtrade's. Name a .zip in backtest_results."
        ) from error
