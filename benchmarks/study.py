"""The example on real candles, in two periods, beside plainer means and placebos.

The later period's candles lie in `later/`. Every choice was committed before they were read.
"""

import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import CANDLES, main, require_candles, show
from freqai_ppo.cli.example import example_config, write_config
from freqai_ppo.config.fields import merged
from freqai_ppo.evaluation.out_of_sample import out_of_sample
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.freqai.tools.command_line import backtest_config
from freqai_ppo.freqai.tools.rerun import experiment_of
from freqai_ppo.replay.feed import CandleFeed
from freqai_ppo.replay.server import ReplayExchange
from freqai_ppo.training.baseline import fit_baseline

SEEDS = range(5)
PLACEBOS = range(5)
LATER = pd.Timestamp("2025-07-01", tz="UTC")
COINS = "BTC ETH SOL XRP ADA DOGE AVAX LINK DOT LTC BCH NEAR NEO TRX XLM XTZ"
SPOT = {
    "trading_mode": "spot",
    "margin_mode": "",
    "dry_run_wallet": 25000,
    "max_open_trades": 16,
    "exchange": {"pair_whitelist": [f"{coin}/USDT" for coin in COINS.split()]},
    "freqai": {"feature_parameters": {"include_corr_pairlist": ["BTC/USDT"]}},
}


@contextmanager
def _subject(changes, timerange):
    require_candles()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in (*CANDLES.glob("*-4h.feather"), *CANDLES.glob("futures/*.feather")):
            relative = path.relative_to(CANDLES)
            parts = [pd.read_feather(p) for p in (path, CANDLES / "later" / relative) if p.exists()]
            (folder / "candles" / relative).parent.mkdir(parents=True, exist_ok=True)
            whole = pd.concat(parts).drop_duplicates("date", ignore_index=True)
            whole.to_feather(folder / "candles" / relative)
        with ReplayExchange(CandleFeed(folder / "candles")) as exchange:
            write_config(folder / "config.json", merged(example_config(), exchange.config, changes))
            arguments = [
                "-c",
                folder / "config.json",
                "-d",
                folder / "candles",
                "--userdir",
                folder,
            ]
            config = backtest_config([*map(str, arguments), "--timerange", timerange])
            with experiment_of(config) as experiment:
                yield experiment


def _seeded(experiment, seed):
    settings = experiment.loop.settings
    settings = replace(settings, training=replace(settings.training, seed=seed))
    return replace(experiment, loop=replace(experiment.loop, settings=settings)).run(
        experiment.folds
    )


def _lightgbm(experiment, like):
    """On the same windows. `like` is a track record, which lends its records."""
    records = {w.record.window.end: w.record for w in like.windows}
    windows = []
    for panel, split in experiment.folds:
        model = fit_baseline(panel.window(split, experiment.loop.settings.training).whole)
        for data in panel.trading_in(split):
            table = model.table(data.between(split.end, split.until))
            windows.append(out_of_sample(records[split.end], data, split.end, table, 0))
    return experiment.track(windows)


def _period(track, start, end):
    """With a fresh wallet. The gate goes on from the paper trades before."""
    windows = [w.cut(end) if w.until > end else w for w in track.windows if w.start < end]
    first = int(start.timestamp())
    firsts = {pair: max(time, first) for pair, time in track.firsts.items()}
    track = replace(track, windows=windows, firsts=firsts)
    result = performance(track)
    gate = track.gate
    accounts = result.account, result.ungated, result.holding, result.trend
    accounts = [replace(account, gains=account.gains.loc[first:]) for account in accounts]
    return track, accounts, gate.opened[max(first // 86400 - gate.first, 0) :].mean()


def _cell(account):
    return f"{account.profit / account.balance:+.0%}, {account.sharpe:.2f}, {account.drawdown:.0%}"


def _table(title, tracks, placebos, start, end):
    rows = []
    for name, whole in tracks.items():
        track, (gated, always, holding, trend), opened = _period(whole, start, end)
        rows.append(
            (name, _cell(gated), _cell(always), f"{opened:.0%}", f"{track.gate.evidence:.1f}")
        )
    rows += [
        (name, "", _cell(account), "", "")
        for name, account in (("Holding", holding), ("Trend rule", trend))
    ]
    periods = [_period(track, start, end) for track in placebos]
    cells = []
    for kind in (0, 1):
        returns = [accounts[kind].profit / accounts[kind].balance for _, accounts, _ in periods]
        cells.append(f"{np.mean(returns):+.0%} ({min(returns):+.0%} to {max(returns):+.0%})")
    opened = np.mean([share_open for _, _, share_open in periods])
    evidence = max(track.gate.evidence for track, _, _ in periods)
    rows.append((f"{len(periods)} placebos", *cells, f"{opened:.0%}", f"at most {evidence:.1f}"))
    header = ("", "with the gate", "with no gate", "days open", "evidence")
    show(
        f"{title}, {start:%Y-%m-%d} to {end:%Y-%m-%d}: return, Sharpe ratio, drawdown", header, rows
    )


def _study(title, changes, first, last):
    tracks = {}
    placebos = []
    with _subject(changes, f"{first}-{last}") as experiment:
        for seed in SEEDS:
            print(f"{title}: seed {seed}", file=sys.stderr)
            tracks[f"Seed {seed}"] = _seeded(experiment, seed)
        tracks["LightGBM"] = _lightgbm(experiment, tracks["Seed 0"])
        for seed in PLACEBOS:
            print(f"{title}: placebo {seed}", file=sys.stderr)
            placebos.append(experiment.run(experiment.tossed(seed)))
    start, end = (pd.Timestamp(day, tz="UTC") for day in (first, last))
    _table(title, tracks, placebos, start, min(LATER, end))
    if end > LATER:
        _table(title, tracks, placebos, LATER, end)


def futures(_):
    _study("13 futures", {}, "20210701", "20260131")


def spot(_):
    _study("16 spot pairs", SPOT, "20200701", "20260514")


if __name__ == "__main__":
    main(futures, spot)
