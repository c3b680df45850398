"""The example on six real markets with three seeds, under two settings, and what differs.

A setting is JSON: changes to the example's `freqai` block. By default, the example is compared with
itself at equal stakes, which trains nothing more.

    python -m benchmarks.markets
    python -m benchmarks.markets '{"rl_config": {"combine": "mean"}}'    # against the example
    python -m benchmarks.markets --command    # one real `freqtrade backtesting`, with funding
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import backtest
from benchmarks.common import show
from benchmarks.real_markets import real_markets
from freqai_ppo import walk_forward
from freqai_ppo.cli.example import example_config
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.market.candles import DAY
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.track_store import TrackStore

SEEDS = range(3)
EQUAL_STAKES = {"rl_config": {"volatility_target": None}}
SHARPES = ["on paper", "as traded", "holding", "trend rule"]
COMMAND_DATES = "20210701-20250630"


def _daily(account):
    """The profit of each calendar day."""
    days = account.gains.index // DAY
    return np.bincount(days - days[0], account.gains)


def _sharpe(profits, spread=None):
    spread = profits.std() if spread is None else spread
    return profits.mean() / spread * np.sqrt(365) if spread else 0.0


def _figures(track):
    result = performance(track)
    paper = _daily(result.ungated)
    traded = _daily(result.allowed)
    voters = result.voting.alone if result.voting else ()
    return {
        **{f"{each.voter} alone": _sharpe(_daily(each.account)) for each in voters},
        **{f"{each.voter} trades": len(each.account.trades) for each in voters},
        "trades": len(result.ungated.trades),
        "on paper": _sharpe(paper),
        "as traded": _sharpe(traded),
        # Its stakes grow with the prices, so its days count as shares of its worth.
        "holding": result.holding.sharpe,
        "trend rule": _sharpe(_daily(result.trend)),
        # In the paper trades' risk, so that every market weighs the same
        "kept": _sharpe(traded, paper.std()),
        "days open": track.gate.opened.mean(),
        "proven": float(track.gate.evidence >= needed(1)),
    }


def _walked(settings, market, seed):
    """By setting, market and seed, a run's figures. Settings that train alike share agents."""
    print(f"{market.name}: seed {seed}", file=sys.stderr)
    frames = market.frames()
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "markets"
        for number, changes in enumerate(settings):
            walk_forward(frames, folder=folder, **market.arguments(seed, changes))
            track = TrackStore(Folders.at(folder).records).backtest()
            rows[number, market.name, seed] = _figures(track)
    return rows


def measured(settings):
    """A frame of figures, by setting, market and seed."""
    markets, seeds = zip(*product(real_markets(), SEEDS), strict=True)
    with ProcessPoolExecutor(2, get_context("spawn")) as processes:
        parts = list(processes.map(partial(_walked, settings), markets, seeds))
    rows = {key: figures for part in parts for key, figures in part.items()}
    return pd.DataFrame(rows).T.rename_axis(["setting", "market", "seed"])


def _cells(figures):
    sharpes = (f"{figures[name].mean():.2f}" for name in SHARPES)
    proven = f"{figures['proven'].sum():.0f} of {len(figures)}"
    return *sharpes, f"{figures['days open'].mean():.0%}", proven


def _show_setting(changes, figures):
    rows = [(name, *_cells(part)) for name, part in figures.groupby("market", sort=False)]
    rows.append(("mean", *_cells(figures)))
    title = f"The example with {json.dumps(changes)}" if changes else "The example"
    show(f"{title}: yearly Sharpe ratios", ("market", *SHARPES, "days open", "proven"), rows)
    by_seed = ", ".join(f"{mean:.2f}" for mean in figures["on paper"].groupby("seed").mean())
    kept = figures["kept"].sum() / figures["on paper"].sum()
    print(f"\nOn paper by seed: {by_seed}. The gate keeps {kept:.0%} of the paper profit.")
    voters = [name.removesuffix(" alone") for name in figures.dropna(axis=1).filter(like="alone")]
    if voters:
        _show_voters(voters, figures)


def _show_voters(voters, figures):
    sharpes = ["on paper", *(f"{voter} alone" for voter in voters)]
    trades = ["trades", *(f"{voter} trades" for voter in voters)]
    by_market = figures.groupby("market", sort=False).mean()
    leads = by_market[sharpes].rsub(by_market["on paper"], axis=0)
    by_market.loc["mean"] = by_market.mean()
    rows = [
        (name, *(f"{row[s]:.2f} ({row[t]:,.0f})" for s, t in zip(sharpes, trades, strict=True)))
        for name, row in by_market.iterrows()
    ]
    rows.append(
        ("the vote's lead", *(f"{x.mean():+.2f} ± {x.sem():.2f}" for _, x in leads.items()))
    )
    show("Sharpe ratios on paper, and trades", ("market", "the vote", *sharpes[1:]), rows)


def _show_difference(first, second):
    """The seeds of a market share its prices, so each market is one draw."""
    by_market = (second - first)[SHARPES].groupby("market").mean()
    rows = [(name, f"{gap.mean():+.2f}", f"{gap.sem():.2f}") for name, gap in by_market.items()]
    show("The second less the first", ("Sharpe ratio", "difference", "standard error"), rows)


def compare(settings):
    began = time.perf_counter()
    figures = measured(settings)
    for number, changes in enumerate(settings):
        _show_setting(changes, figures.loc[number])
    _show_difference(figures.loc[0], figures.loc[1])
    print(f"\nThat took {(time.perf_counter() - began) / 60:.1f} minutes.")


def command():
    result = performance(backtest(COMMAND_DATES, base=example_config).track)
    accounts = {
        "as freqtrade booked it": result.account,
        "on paper, with no gate": result.ungated,
        "holding": result.holding,
        "trend rule": result.trend,
    }
    rows = [
        (
            name,
            f"{account.total_return:+.1%}",
            f"{account.sharpe:.2f}",
            f"{account.drawdown:.0%}",
            len(account.trades),
            f"{account.trades['funding'].sum():+,.0f}" if "funding" in account.trades else "",
        )
        for name, account in accounts.items()
    ]
    header = ("", "return", "Sharpe ratio", "drawdown", "trades", "funding, USDT")
    show(f"The example's own command, {COMMAND_DATES}", header, rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("settings", nargs="*", type=json.loads, help="none, one or two")
    parser.add_argument("--command", action="store_true")
    arguments = parser.parse_args()
    given = arguments.settings
    if len(given) > 2:
        parser.error("it compares two settings")
    if arguments.command:
        command()
    elif not given:
        compare([EQUAL_STAKES, {}])
    else:
        compare([{}, *given][-2:])


if __name__ == "__main__":
    main()
