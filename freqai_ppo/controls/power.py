"""How much of an edge these settings would have found, had there been one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import cycle
from typing import Any

import numpy as np

from freqai_ppo.config.fields import suggestion
from freqai_ppo.controls.planting import Planted, planted
from freqai_ppo.controls.subject import Subject, pairs_of
from freqai_ppo.data.columns import Column
from freqai_ppo.data.groups import matches
from freqai_ppo.data.window import Fold
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.alternatives import ungated
from freqai_ppo.text import block, columns, count, listed, printable, wrapped

_OFTEN = 0.8  # of the runs


@dataclass(frozen=True)
class Finding:
    feature: str  # the column that held the edge
    share_no_gate: float  # of the best expected profit
    share: float  # as traded
    proven: bool


def power(
    subject: Subject,
    seeds: Sequence[int],
    sharpe: float,
    feature: str | None,
    say: Callable[[str], None],
) -> list[Finding]:
    """Real prices may hold an edge of their own, so each run plants its edge in a placebo's."""
    keys, found = np.random.default_rng(seeds[0]).permutation(_candidates(subject, feature)), []

    def run(seed: int, key: str) -> tuple[tuple[str, Planted], Sequence[Fold]]:
        folds = subject.tossed(seed)
        places = {
            pair: [column.key for column in subject.loop.features.columns(pair, data.names)].index(
                key
            )
            for pair, data in pairs_of(folds).items()
        }
        market = planted(folds, places, sharpe)
        return (key, market), market.folds

    for (key, market), track in subject.runs(map(run, seeds, cycle(keys.tolist()))):
        shares = market.share(ungated(track)), market.share(track.stretches)
        found.append(Finding(key, *shares, track.proven))
        say(f"Run {len(found)} of {len(seeds)}: {shares[0]:.0%} of an edge in {printable(key)}.")
    return found


def _candidates(subject: Subject, wanted: str | None) -> list[str]:
    """The columns that every pair has, and that vary."""
    pairs = pairs_of(subject.folds)
    varying: Counter[str] = Counter()
    known: dict[str, Column] = {}
    for pair, data in pairs.items():
        rows = data.features[data.width - 1 :][data.usable]
        for column, values in zip(
            subject.loop.features.columns(pair, data.names), rows.T, strict=True
        ):
            known[column.key] = column
            varying[column.key] += bool(not len(values) or np.ptp(values))
    usable = [column for key, column in known.items() if varying[key] == len(pairs)]
    if not (keys := [column.key for column in usable if not wanted or matches(wanted, column)]):
        names = sorted({column.indicator for column in usable})
        fix = suggestion(wanted or "", names) or f"Those that do: {listed(names, 20) or 'none'}."
        raise UserError(
            f"No feature{f' named {wanted}' * bool(wanted)} varies on every pair. {fix}"
        )
    return keys


def power_json(findings: Sequence[Finding], sharpe: float) -> dict[str, Any]:
    names = ("share_no_gate", "share", "proven")
    means = {name: float(np.mean([getattr(own, name) for own in findings])) for name in names}
    return {"version": 1, "sharpe": sharpe, **means, "runs": list(map(asdict, findings))}


def power_text(findings: Sequence[Finding], sharpe: float) -> str:
    mean, proven = power_json(findings, sharpe), sum(own.proven for own in findings)
    rows = [("edge planted in", "found", "as traded", "proven")]
    for own in findings:
        shares = f"{own.share_no_gate:.0%}", f"{own.share:.0%}"
        rows.append((own.feature, *shares, "yes" if own.proven else "no"))
    meaning = (
        "speaks against an edge this large in these features"
        if mean["proven"] >= _OFTEN
        else "does not rule out an edge this large. More pairs or more years would show it sooner"
    )
    note = (
        f"It was proven in {proven} of {count(len(findings), 'run')}, so NO EDGE SHOWN {meaning}. "
        "Shares are of the expected profit of the best threshold rule on that feature, whose whole "
        "wallet has this Sharpe ratio after fees."
    )
    title = (
        f"Of an edge with a Sharpe ratio of {sharpe:g}, these settings find "
        f"{mean['share_no_gate']:.0%}, and trade {mean['share']:.0%}."
    )
    return block(title, [*columns(rows, "<>>>"), *wrapped(note)])
