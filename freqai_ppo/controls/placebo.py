"""The whole walk-forward on coin tosses: where the real result stands, and what sees ahead."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import stats

from freqai_ppo.agent.record import SIGNIFICANCE
from freqai_ppo.controls.leaks import FALSE_ALARM, Foresight, Leak
from freqai_ppo.controls.subject import Subject, pairs_of
from freqai_ppo.data.window import Fold
from freqai_ppo.evaluation.alternatives import ungated
from freqai_ppo.evaluation.performance import timing_score
from freqai_ppo.evaluation.stretch import by_candle
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Wallet, account_of
from freqai_ppo.importance.evaluator import evaluator_of
from freqai_ppo.importance.pooled import pooled
from freqai_ppo.text import block, columns, count, money, printable, wrapped


@dataclass(frozen=True)
class Outcome:
    profit_abs: float  # as traded
    profit_no_gate: float
    timing: float  # with no gate, in standard errors
    proven: bool


@dataclass(frozen=True)
class Placebos:
    wallet: Wallet
    real: Outcome
    placebos: Sequence[Outcome]
    leaks: Sequence[Leak]

    def p(self, figure: str) -> float:
        """The real result's rank, as a share of all the runs."""
        ahead = sum(getattr(own, figure) >= getattr(self.real, figure) for own in self.placebos)
        return (1 + ahead) / (1 + len(self.placebos))

    @property
    def p_value(self) -> float:
        """Placebos have no drift, and a rising market pays any long. So timing must win too."""
        return max(self.p("profit_no_gate"), self.p("timing"))


def placebo(subject: Subject, seeds: Sequence[int], say: Callable[[str], None]) -> Placebos:
    real, found, gains = outcome(subject.real()), [], []
    foresight = Foresight(subject.loop.features)
    for folds, track in subject.runs((own, own) for own in map(subject.tossed, seeds)):
        foresight.add(pairs_of(folds).values())
        found.append(outcome(track))
        gains.append(by_candle(ungated(track), lambda p: p.ledger.exposure * p.market)[1])
        profit = money(found[-1].profit_no_gate, subject.wallet.balance)
        say(f"Placebo {len(found)} of {len(seeds)}: {profit} with no gate.")
    leaks, gross = foresight.leaks(), np.concatenate(gains)
    if not leaks and gross.sum() > stats.norm.isf(FALSE_ALARM) * np.linalg.norm(gross):
        leaks = [_most_valuable(subject, folds)]
    return Placebos(subject.wallet, real, found, leaks)


def outcome(track: TrackRecord) -> Outcome:
    parts = ungated(track)
    profits = (account_of(own, track.wallets).profit for own in (track.stretches, parts))
    return Outcome(next(profits), next(profits), timing_score(parts), track.proven)


def _most_valuable(subject: Subject, folds: Sequence[Fold]) -> Leak:
    """Where agents win at coin tosses, and no column shows it on the next candle alone."""
    windows = []
    for agent, panel, split in subject.loop.agents(folds, subject.fit):
        own = panel.trading_in(split).each(lambda data: data.in_order(agent.features))  # noqa: B023
        evaluator = evaluator_of(subject.loop.features, agent)
        windows += evaluator.traded(agent, own, split.end, split.until)
    indicator, column = (
        max((r.entry for r in pooled(subject.track(windows), kind)), key=lambda e: e.gross).feature
        for kind in ("indicator", "column")
    )
    return Leak(indicator, column, None)


def placebo_text(result: Placebos) -> str:
    def cash(amount: float) -> str:
        return money(amount, result.wallet.balance)

    runs, currency = len(result.placebos), printable(result.wallet.currency)
    shown: dict[str, tuple[str, Callable[[float], str]]] = {
        "profit_abs": (f"profit as traded, {currency}", cash),
        "profit_no_gate": (f"profit with no gate, {currency}", cash),
        "timing": ("timing, standard errors", "{:+.1f}".format),
    }
    rows: list[tuple[str, ...]] = [("", "real", "placebos: worst", "median", "best", "rank")]
    for figure, (name, text) in shown.items():
        spread = np.quantile([getattr(own, figure) for own in result.placebos], [0, 0.5, 1])
        rank = f"{round(result.p(figure) * (runs + 1))} of {runs + 1}"
        rows.append((name, text(getattr(result.real, figure)), *map(text, spread), rank))
    proven = sum(own.proven for own in result.placebos)
    notes = [*map(_leak_sentence, result.leaks)] or ["No feature is seen to know the future."]
    notes.append(f"{proven} of {count(runs, 'placebo')} would have been called proven.")
    if 1 / (runs + 1) > SIGNIFICANCE:
        notes.append(f"So few runs cannot give a p of {SIGNIFICANCE}. That takes --runs 19.")
    return block(
        _answer(result), [*columns(rows, "<>>>>>"), *(p for n in notes for p in wrapped(n))]
    )


def placebo_json(result: Placebos) -> dict[str, Any]:
    return {
        "version": 1,
        "currency": result.wallet.currency,
        "real": asdict(result.real),
        "placebos": list(map(asdict, result.placebos)),
        "p_value": result.p_value,
        "leaks": list(map(asdict, result.leaks)),
    }


def _answer(result: Placebos) -> str:
    if result.leaks:
        return "A FEATURE SEES THE FUTURE, so the backtest's result is not real."
    if result.p_value <= SIGNIFICANCE:
        return f"AHEAD OF THE PLACEBOS on these dates (p {result.p_value:.2g})."
    return f"NOT SHOWN TO BEAT THE PLACEBOS (p {result.p_value:.2g})."


def _leak_sentence(leak: Leak) -> str:
    name = f"{printable(leak.feature)} (column {printable(leak.column)})"
    sign = (
        f"{name} knows the next coin toss, by {leak.score:.0f} standard errors."
        if leak.score
        else f"The agents win at coin tosses, most of all by {name}."
    )
    return f"{sign} Look for a negative shift, a centred window, or a statistic of the whole frame."
