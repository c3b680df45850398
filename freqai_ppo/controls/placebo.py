"""The whole walk-forward on coin tosses: where the real result stands, and what sees ahead."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from freqai_ppo.agent.record import SIGNIFICANCE
from freqai_ppo.controls.experiment import Experiment, pairs_of
from freqai_ppo.controls.leaks import FALSE_ALARM, Foresight, Leak
from freqai_ppo.data.window import Fold
from freqai_ppo.evaluation.account import account_of
from freqai_ppo.evaluation.performance import ungated
from freqai_ppo.evaluation.stretch import Stretch, by_candle
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.importance.pooled import pooled
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.screening import signflip
from freqai_ppo.text import Rows, block, columns, count, money, printable, wrapped


@dataclass(frozen=True)
class Outcome:
    """The figures of one walk-forward, on the real candles or on a placebo's."""

    profit_abs: float  # as traded
    profit_no_gate: float
    timing: float  # with no gate, in standard errors
    proven: bool


@dataclass(frozen=True)
class Placebos:
    """The real outcome among the placebos', and the leaks that those showed."""

    wallet: Wallet
    real: Outcome
    placebos: Sequence[Outcome]
    leaks: Sequence[Leak]

    def rank(self, figure: str) -> int:
        """Return the real outcome's place by this figure: 1 if it is ahead of every placebo."""
        real = getattr(self.real, figure)
        return 1 + sum(getattr(outcome, figure) >= real for outcome in self.placebos)

    @property
    def p_value(self) -> float:
        """The worse of the real outcome's ranks by profit and by timing, as a share of all runs.

        Placebos have no drift, and a rising market pays any long. So timing must win too.
        """
        return max(self.rank("profit_no_gate"), self.rank("timing")) / (1 + len(self.placebos))


def placebo(experiment: Experiment, seeds: Sequence[int], say: Callable[[str], None]) -> Placebos:
    """Run the backtest on the real candles, and on a placebo for each seed.

    `say` gets a line of progress after each placebo.
    """
    real_track = experiment.real()
    real = _outcome(real_track, ungated(real_track))
    foresight = Foresight(experiment.loop.features)
    outcomes = []
    gains = []  # for each placebo, by date, before costs
    tossed = ((folds, folds) for folds in map(experiment.tossed, seeds))
    for folds, track in experiment.runs(tossed):
        on_paper = ungated(track)
        foresight.add(pairs_of(folds).values())
        outcomes.append(_outcome(track, on_paper))
        gains.append(by_candle(on_paper, _gross_gains)[1])
        profit = money(outcomes[-1].profit_no_gate, experiment.wallet.balance)
        say(f"Placebo {len(outcomes)} of {len(seeds)}: {profit} with no gate.")

    leaks = foresight.leaks()
    agents_win = _z_score(np.concatenate(gains)) > stats.norm.isf(FALSE_ALARM)
    if agents_win and not leaks:
        leaks = [_most_valuable(experiment, folds)]
    return Placebos(experiment.wallet, real, outcomes, leaks)


def placebo_text(result: Placebos) -> str:
    """Return what `freqai-ppo placebo` prints."""
    runs = len(result.placebos)
    currency = printable(result.wallet.currency)
    cash = partial(money, balance=result.wallet.balance)

    def row(name: str, figure: str, text: Callable[[float], str]) -> tuple[str, ...]:
        spread = np.quantile([getattr(outcome, figure) for outcome in result.placebos], [0, 0.5, 1])
        rank = f"{result.rank(figure)} of {runs + 1}"
        return name, text(getattr(result.real, figure)), *map(text, spread), rank

    rows: Rows = [
        ("", "real", "placebos: worst", "median", "best", "rank"),
        row(f"profit as traded, {currency}", "profit_abs", cash),
        row(f"profit with no gate, {currency}", "profit_no_gate", cash),
        row("timing, standard errors", "timing", "{:+.1f}".format),
    ]
    notes = [_leak_sentence(leak) for leak in result.leaks]
    if not notes:
        notes.append("No feature is seen to know the future.")
    proven = sum(outcome.proven for outcome in result.placebos)
    notes.append(f"{proven} of {count(runs, 'placebo')} would have been called proven.")
    if 1 / (runs + 1) > SIGNIFICANCE:
        notes.append(f"So few runs cannot give a p of {SIGNIFICANCE}. That takes --runs 19.")

    lines = columns(rows, "<>>>>>")
    for note in notes:
        lines += wrapped(note)
    return block(_answer(result), lines)


def placebo_json(result: Placebos) -> dict[str, Any]:
    """Return what `freqai-ppo placebo --format json` prints."""
    return {
        "version": 1,
        "currency": result.wallet.currency,
        "real": asdict(result.real),
        "placebos": list(map(asdict, result.placebos)),
        "p_value": result.p_value,
        "leaks": list(map(asdict, result.leaks)),
    }


def _outcome(track: TrackRecord, on_paper: Sequence[Stretch]) -> Outcome:
    """Return a run's figures. `on_paper` are its stretches with no gate."""
    _, timing_gains = by_candle(on_paper, _timing_gains)
    return Outcome(
        profit_abs=account_of(track.stretches, track.wallets).profit,
        profit_no_gate=account_of(on_paper, track.wallets).profit,
        timing=_z_score(timing_gains),
        proven=track.proven,
    )


def _gross_gains(stretch: Stretch) -> NDArray:
    """Return what the exposure earns on each candle, before costs."""
    return stretch.exposure * stretch.market


def _timing_gains(stretch: Stretch) -> NDArray:
    """Return what the exposure earns on each candle above its mean, before costs."""
    exposure = stretch.exposure
    return (exposure - exposure.mean()) * stretch.market


def _z_score(gains: NDArray) -> float:
    return signflip.z_score(gains.sum(), gains @ gains)


def _most_valuable(experiment: Experiment, folds: Sequence[Fold]) -> Leak:
    """Return the feature by which the agents win most on a placebo's folds.

    That names a leak which no column shows on the next candle alone.
    """
    windows = []
    for agent, panel, split in experiment.loop.walk(folds, experiment.fit):
        ordered = panel.trading_in(split).each(methodcaller("in_order", agent.features))
        evaluator = evaluator_of(experiment.loop.features, agent)
        windows += evaluator.traded(agent, ordered, split.end, split.until)
    track = experiment.track(windows)

    def best(kind: str) -> str:
        return max(pooled(track, kind), key=lambda result: result.entry.gross).entry.feature

    return Leak(best("indicator"), best("column"), score=None)


def _answer(result: Placebos) -> str:
    if result.leaks:
        return "A FEATURE SEES THE FUTURE, so the backtest's result is not real."
    if result.p_value <= SIGNIFICANCE:
        return f"AHEAD OF THE PLACEBOS on these dates (p {result.p_value:.2g})."
    return f"NOT SHOWN TO BEAT THE PLACEBOS (p {result.p_value:.2g})."


def _leak_sentence(leak: Leak) -> str:
    name = f"{printable(leak.feature)} (column {printable(leak.column)})"
    if leak.score:
        sign = f"{name} knows the next coin toss, by {leak.score:.0f} standard errors."
    else:
        sign = f"The agents win at coin tosses, most of all by {name}."
    return f"{sign} Look for a negative shift, a centred window, or a statistic of the whole frame."
