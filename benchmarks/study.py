"""`PPOStrategy` on real candles, with batched rollouts.

`choose` sees no candle after 2023; `final` runs once.
"""

from dataclasses import replace

import numpy as np

from benchmarks.commands import SPOT, backtest, stock
from benchmarks.common import main, show
from freqai_ppo.agent.record import VERDICTS
from freqai_ppo.config.keys import TRADE_WHEN
from freqai_ppo.evaluation.performance import performance, stretches
from freqai_ppo.text import interval, percent

EARLIER, LATER = "20220301-20231231", "20240101-20250630"
BATCHED = {"freqai": {"rl_config": {"rollouts": "batched"}}}
MODES = {"futures": BATCHED, "spot": SPOT | BATCHED}
# Days to train on, days to trade, and the indicators' periods
CANDIDATES = ((180, 30, [12, 48]), (360, 60, [12, 48]), (360, 60, [24, 168]), (720, 90, [12, 48]))
SEEDS = range(5)
# The stock learner would need hours for the example's 72 windows.
STOCK_CYCLES, STOCK_DAYS = 5, 182


def _judged(track, trade_when):
    return performance(stretches(replace(track, trade_when=trade_when)), 1)


def _verdicts(track):
    found = [window.record.validation.verdict for window in track.windows]
    return " / ".join(str(found.count(verdict)) for verdict in reversed(VERDICTS))


def _booked(result):
    """freqtrade's own trades, as a log return for each of the two pairs."""
    return (
        percent(np.log1p(result.trades["profit_ratio"]).sum() / 2)
        if len(result.trades)
        else percent(0)
    )


def choose(_):
    rows = []
    for train, trade, periods in CANDIDATES:
        freqai = {"train_period_days": train, "backtest_period_days": trade}
        freqai["feature_parameters"] = {"indicator_periods_candles": periods}
        for mode, changes in MODES.items():
            track = backtest(EARLIER, changes, {"freqai": freqai}).track
            results = (_judged(track, when) for when in TRADE_WHEN)
            cells = (f"{percent(r.log_return[0])} (fees {percent(r.fees)})" for r in results)
            rows.append((f"{train} / {trade}", periods, mode, _verdicts(track), *cells))
    header = ("days", "periods", "market", "edge / promising / no edge", *TRADE_WHEN)
    show(f"Choosing, {EARLIER}", header, rows)


def final(_):
    rows = []
    for mode, changes in MODES.items():
        for seed in SEEDS:
            result = backtest(
                LATER, changes, {"freqai": {"model_training_parameters": {"seed": seed}}}
            )
            own, always = (
                _judged(result.track, when) for when in (result.track.trade_when, "always")
            )
            figures = (own.trades, interval(*own.log_return), percent(own.fees), _booked(result))
            others = (
                "yes" if own.shows_edge else "no",
                percent(always.log_return[0]),
                percent(own.buy_and_hold),
            )
            rows.append((mode, seed, _verdicts(result.track), *figures, *others))
    header = ("market", "seed", "edge / promising / no edge", "trades", "log return", "fees")
    show(
        f"The example, {LATER}",
        (*header, "by freqtrade", "edge shown", "if always trading", "buy and hold"),
        rows,
    )


def stock_learner(_):
    rows = []
    for mode, changes in MODES.items():
        seldom = {"freqai": {"backtest_period_days": STOCK_DAYS}}
        result = backtest(
            LATER, changes | {"freqai": {}}, seldom, stock("StockExample", cycles=STOCK_CYCLES)
        )
        rows.append((mode, len(result.trades), _booked(result)))
    show(f"The stock learner, {LATER}", ("market", "trades", "log return by freqtrade"), rows)


if __name__ == "__main__":
    main(choose, final, stock_learner)
