"""The gate, the proof and pooled importance, through whole walk-forwards."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import records
from benchmarks.common import FIRST_SEED, each, main, show
from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.evaluation.performance import ungated
from freqai_ppo.evaluation.stretch import by_candle
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.pooled import pooled
from freqai_ppo.market.candles import YEAR
from harness.faint import FEE

MARKETS = 20
TURN = 3  # years of record
DRIFTS = {"lasts": 1, "reverses": -1, "ends": 0}


def _profits(track, after):
    """With the gate and without, in stakes for each pair, after this many years of record."""
    both = (by_candle(parts, lambda p: p.profits) for parts in (track.stretches, ungated(track)))
    return [profits[times >= times[0] + after * YEAR].sum() for times, profits in both]


def _ever_proven(track):
    return track.gate.log_evidence.max() >= np.log(needed(1))


def _any_helps(track):
    return any(result.entry.significant for result in pooled(track, "indicator"))


def _days_to_close(track):
    """After the turn. None if it was closed then, and infinite if it stays open to the end."""
    opened = track.gate.opened[TURN * 365 :]
    return None if not opened[0] else np.inf if opened.all() else opened.argmin()


def _closing(tracks):
    days = [number for number in map(_days_to_close, tracks) if number is not None]
    low, middle, high = np.quantile(days, [0.25, 0.5, 0.75], method="nearest")
    return f"{middle:.0f} ({low:.0f} to {high:.0f}); {np.isinf(days).sum()} of {len(days)} never"


def _open_at_high_fees(track):
    """The share of days open, at a fee that costs a Sharpe ratio of 2. NaN if nothing trades."""

    def at(fee):
        records = (replace(w.record, costs=replace(w.record.costs, fee=fee)) for w in track.windows)
        pairs = zip(track.windows, records, strict=True)
        return replace(track, windows=[replace(w, record=record) for w, record in pairs]).gate

    free = at(0.0).profits
    paid = (free - at(FEE).profits).mean()
    return at(FEE * 2 * free.std() / np.sqrt(365) / paid).opened.mean() if paid else np.nan


def faint(pool):
    def market(seed):
        with tempfile.TemporaryDirectory() as folder:  # they share the agents before the turn
            runs = (records.turning(pool, seed, drift, Path(folder)) for drift in DRIFTS.values())
            return [TrackRecord("", windows, RECORD) for windows in runs]

    markets = each(market, range(FIRST_SEED, FIRST_SEED + MARKETS))
    rows = []
    for name, tracks in zip(DRIFTS, zip(*markets, strict=True), strict=True):
        after = 1 if name == "lasts" else TURN
        gated, always = np.array([_profits(track, after) for track in tracks]).T
        share = gated.sum() / always.sum()
        error = (gated - share * always).std(ddof=1) / np.sqrt(MARKETS) / abs(always.mean())
        figures = f"{gated.mean():+.2f}", f"{always.mean():+.2f}", f"{share:.0%} ± {error:.0%}"
        opened = np.mean([track.gate.opened[after * 365 :].mean() for track in tracks])
        closing = "" if name == "lasts" else _closing(tracks)
        rows.append(
            (name, after, *figures, f"{opened:.0%}", sum(map(_ever_proven, tracks)), closing)
        )
    header = ("the edge", "after year", "gated", "ungated", "share", "days open", "ever proven")
    show(f"{MARKETS} faint markets", (*header, "days until it closes (quartiles)"), rows)


def nothing(pool):
    def judged(case):
        track = TrackRecord("", records.nothing(pool, *case), RECORD)
        return (
            track.gate.opened.mean(),
            _ever_proven(track),
            _any_helps(track),
            _open_at_high_fees(track),
        )

    by_kind = {}
    for number, (name, (*_, markets)) in enumerate(records.NOTHING.items()):
        first = FIRST_SEED + 100 * number
        by_kind[name] = each(judged, [(name, seed) for seed in range(first, first + markets)])
    by_kind["all"] = [market for results in by_kind.values() for market in results]
    rows = []
    for name, results in by_kind.items():
        opened, proven, helps, costly = np.transpose(results)
        shares = f"{opened.mean():.1%}", f"{np.nanmean(costly):.1%} of {np.isfinite(costly).sum()}"
        rows.append((name, len(results), *shares, int(proven.sum()), int(helps.sum())))
    header = ("markets", "records", "days open", "at high fees", "ever proven", "any helps")
    show("Nothing to find", header, rows)


def voters(pool):
    def judged(make, seed):
        track = TrackRecord("", records.nothing_with_voters(pool, make, seed), RECORD)
        return track.gate.opened.mean(), _ever_proven(track)

    rows = []
    for make in (records.generated, records.tossed):
        opened, proven = np.transpose(
            each(partial(judged, make), range(FIRST_SEED, FIRST_SEED + 100))
        )
        rows.append((make.__name__, len(proven), f"{opened.mean():.1%}", int(proven.sum())))
    show("Nothing to find, with voters", ("markets", "records", "days open", "ever proven"), rows)


if __name__ == "__main__":
    main(faint, nothing, voters)
