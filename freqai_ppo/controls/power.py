"""How much of an edge these settings would have found, had there been one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import cycle
from typing import Any

import numpy as np

from freqai_ppo.config.fields import suggestion
from freqai_ppo.controls.experiment import Experiment, pairs_of
from freqai_ppo.controls.planting import Planted, planted
from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import matches
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.performance import ungated
from freqai_ppo.text import Rows, block, columns, count, listed, printable, wrapped

_OFTEN = 0.8  # of the runs


@dataclass(frozen=True)
class PowerRun:
    """What one walk-forward made of a planted edge."""

    feature: str  # the column that held the edge
    share_no_gate: float  # of the best expected profit
    share: float  # as traded
    proven: bool


def power(
    experiment: Experiment,
    seeds: Sequence[int],
    sharpe: float,
    feature: str | None,
    say: Callable[[str], None],
) -> list[PowerRun]:
    """Plant an edge in a column of `feature`, or of any, and run the backtest, once for each seed.

    Real prices may hold an edge of their own, so each run plants its edge in a placebo's. `say`
    gets a line of progress after each run.
    """
    keys = np.random.default_rng(seeds[0]).permutation(_candidates(experiment, feature)).tolist()

    def markets() -> Iterator[tuple[tuple[str, Planted], Sequence[Fold]]]:
        for seed, key in zip(seeds, cycle(keys)):
            folds = experiment.tossed(seed)
            market = planted(folds, _indices_of(key, experiment, folds), sharpe)
            yield (key, market), market.folds

    runs = []
    for (key, market), track in experiment.runs(markets()):
        share_no_gate = market.share(ungated(track))
        runs.append(PowerRun(key, share_no_gate, market.share(track.stretches), track.proven))
        say(f"Run {len(runs)} of {len(seeds)}: {share_no_gate:.0%} of an edge in {printable(key)}.")
    return runs


def power_json(runs: Sequence[PowerRun], sharpe: float) -> dict[str, Any]:
    """Return what `freqai-ppo power --format json` prints: the means, and then each run."""
    return {
        "version": 1,
        "sharpe": sharpe,
        "share_no_gate": float(np.mean([run.share_no_gate for run in runs])),
        "share": float(np.mean([run.share for run in runs])),
        "proven": float(np.mean([run.proven for run in runs])),
        "runs": list(map(asdict, runs)),
    }


def power_text(runs: Sequence[PowerRun], sharpe: float) -> str:
    """Return what `freqai-ppo power` prints."""
    means = power_json(runs, sharpe)
    title = (
        f"Of an edge with a Sharpe ratio of {sharpe:g}, these settings find "
        f"{means['share_no_gate']:.0%}, and trade {means['share']:.0%}."
    )
    rows: Rows = [("edge planted in", "found", "as traded", "proven")]
    for run in runs:
        answer = "yes" if run.proven else "no"
        rows.append((run.feature, f"{run.share_no_gate:.0%}", f"{run.share:.0%}", answer))

    if means["proven"] >= _OFTEN:
        meaning = "speaks against an edge this large in these features"
    else:
        meaning = (
            "does not rule out an edge this large. More pairs or more years would show it sooner"
        )
    proven = sum(run.proven for run in runs)
    note = (
        f"It was proven in {proven} of {count(len(runs), 'run')}, so NO EDGE SHOWN {meaning}. "
        "Shares are of the expected profit of the best threshold rule on that feature, whose whole "
        "wallet has this Sharpe ratio after fees."
    )
    return block(title, [*columns(rows, "<>>>"), *wrapped(note)])


def _candidates(experiment: Experiment, wanted: str | None) -> list[str]:
    """Return the keys of the wanted columns that every pair has, and that vary on each."""
    pairs = pairs_of(experiment.folds)
    by_key: dict[str, Column] = {}
    varying: Counter[str] = Counter()  # by key, the number of pairs
    for pair, data in pairs.items():
        rows = data.features[data.width - 1 :][data.usable]
        pair_columns = experiment.loop.features.columns(pair, data.names)
        for column, values in zip(pair_columns, rows.T, strict=True):
            by_key[column.key] = column
            # A pair with no usable row rules nothing out.
            if not len(values) or np.ptp(values):
                varying[column.key] += 1

    usable = [column for key, column in by_key.items() if varying[key] == len(pairs)]
    keys = [column.key for column in usable if not wanted or matches(wanted, column)]
    if not keys:
        names = sorted({column.indicator for column in usable})
        fix = suggestion(wanted or "", names) or f"Those that do: {listed(names, 20) or 'none'}."
        named = f" named {wanted}" if wanted else ""
        raise UserError(f"No feature{named} varies on every pair. {fix}")
    return keys


def _indices_of(key: str, experiment: Experiment, folds: Sequence[Fold]) -> dict[str, int]:
    """Return where each pair has the column with this key among its features."""
    indices = {}
    for pair, data in pairs_of(folds).items():
        keys = [column.key for column in experiment.loop.features.columns(pair, data.names)]
        indices[pair] = keys.index(key)
    return indices
