"""What is said of a whole backtest, of a bot's life so far, or of two runs side by side."""

import math
from collections.abc import Sequence

import numpy as np

from freqai_ppo.agent.record import SIGNIFICANCE, VERDICTS
from freqai_ppo.evaluation.comparison import compare
from freqai_ppo.evaluation.performance import (
    Performance,
    Stretch,
    foretold,
    mean_return,
    performance,
    stretches,
)
from freqai_ppo.evaluation.track_record import OutOfSample, TrackRecord
from freqai_ppo.report.ranking import advice, pooled_table
from freqai_ppo.text import block, columns, count, interval, moment, percent, wrapped


def summary(track: TrackRecord, top: int, *notes: str) -> str:
    parts = stretches(track)
    lines = [*notes, *result_lines(track, parts), ""]
    lines += [*columns(verdict_rows(track, parts), "<>><"), *luck_lines(track)]
    if len(track.pairs) > 1:
        lines += [
            "",
            *columns(rows := pair_rows(track, parts), "<" + ">" * (len(rows[0]) - 3) + "<>"),
        ]
    lines += ["", "Feature importance, pooled over the traded windows"]
    lines += pooled_table(track, "indicator", top)
    if tips := advice(track):
        lines += ["", *tips]
    return block(f"Summary  {title(track)}", lines)


def title(track: TrackRecord) -> str:
    first = min(window.start for window in track.windows)
    last = max(window.until for window in track.windows)
    return (
        f"{count(len(track.pairs), 'pair')}, {count(len(track.trainings), 'window')}  "
        f"{moment(first)} to {moment(last)}"
    )


def result_lines(track: TrackRecord, parts: Sequence[Stretch]) -> list[str]:
    if not parts:
        return ["NO EDGE SHOWN. Too few candles have been traded."]
    result = performance(parts, track.trials)
    held = f"buy and hold {percent(result.buy_and_hold)}"
    if not result.trades:
        hint = (
            'To see the agents trade whatever their verdict, set rl_config.trade_when to "always".'
        )
        forbidden = not all(map(track.allowed, track.windows))
        return [f"NO EDGE SHOWN. It made no trade; {held}.", *[hint] * forbidden]
    sharpe, drawdown, fee = result.sharpe, result.drawdown, result.break_even_fee
    return [
        f"{headline(result)} Log return {interval(*result.log_return)} in "
        f"{count(result.trades, 'trade')}{', mean of the pairs' * (len(track.pairs) > 1)}.",
        f"gross {percent(result.gross)}   fees {percent(result.fees)}   funding "
        f"{percent(result.funding)}   "
        + (f"break-even fee {fee:.3%}" if fee else "no fee is low enough to break even"),
        f"Sharpe {sharpe[0]:.1f} ({sharpe[1]:.1f} to {sharpe[2]:.1f})   drawdown {drawdown[0]:.1%} "
        f"({drawdown[1]:.1%} to {drawdown[2]:.1%})   deflated Sharpe {result.deflated:.2f} after "
        f"{count(track.trials, 'trial')}",
        f"{held}   random timing {interval(*result.random_timing)}   timing by luck: "
        f"p {max(result.timing_p, 0.001):.2g}",
    ]


def headline(result: Performance) -> str:
    return "EDGE ON THESE DATES." if result.shows_edge else "NO EDGE SHOWN."


def verdict_rows(track: TrackRecord, parts: Sequence[Stretch]) -> list[tuple[str, ...]]:
    rows = [("verdict", "windows", "trades", "next window, mean log return")]
    for verdict in reversed(VERDICTS):
        group = [t for t in track.trainings if t[0].record.validation.verdict == verdict]
        earned = percent(float(np.mean(list(map(mean_return, group))))) if group else ""
        if group and not track.allowed(group[0][0]):
            earned = f"stayed flat (would have made {earned})"
        trades = sum(_entries(window, parts) for pairs in group for window in pairs)
        rows.append((verdict.replace("_", " "), str(len(group)), str(trades), earned))
    return list(rows)


def luck_lines(track: TrackRecord) -> list[str]:
    lines = [
        f"With nothing to find, up to {SIGNIFICANCE:.0%} of windows are called edge: "
        f"{SIGNIFICANCE * len(track.trainings):.1f} of these."
    ]
    results = [window.record.validation for window, *_ in track.trainings]
    if stayed := [bool(result.stayed) for result in results if result.verdict == "no_edge"]:
        lines.append(
            f"Of those with no edge, {sum(stayed)} learned nothing, and "
            f"{len(stayed) - sum(stayed)} learned something that failed."
        )
    if found := foretold(track.trainings):
        verb = "foretold" if found[1] <= SIGNIFICANCE else "is not shown to foretell"
        lines.append(
            f"Validation {verb} the next window (rank correlation {found[0]:+.2f}, "
            f"p {max(found[1], 0.001):.2g})."
        )
    return lines


def pair_rows(track: TrackRecord, parts: Sequence[Stretch]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        ("pair", "edge", "promising", "no edge", "trades", "log return", "buy and hold")
    ]
    for pair in track.pairs:
        if own := [part for part in parts if part.pair == pair]:
            result = performance(own, track.trials)
            verdicts = [w.record.validation.verdict for w in track.windows if w.record.pair == pair]
            counts = (str(verdicts.count(verdict)) for verdict in reversed(VERDICTS))
            earned = interval(*result.log_return) if result.trades else "flat"
            rows.append((pair, *counts, str(result.trades), earned, percent(result.buy_and_hold)))
    if all(window.record.pairs for window in track.windows):  # the verdicts are the same for all
        return [(row[0], *row[1 + len(VERDICTS) :]) for row in rows]
    return rows


def _entries(window: OutOfSample, parts: Sequence[Stretch]) -> int:
    own = window.times[: len(window.table)]
    opened = (part.times[part.ledger.entries] for part in parts if part.pair == window.record.pair)
    return sum(int(((times >= own[0]) & (times <= own[-1])).sum()) for times in opened)


def comparison_text(first: TrackRecord, second: TrackRecord) -> str:
    result = compare(first, second)
    gap, margin = result.difference, result.margin
    if not result.better + result.worse:
        answer = "NO DIFFERENCE: they earned the same in every window."
    elif abs(gap) > max(margin, 2 * (result.seeds or 0)):
        answer = f"B IS {'BETTER' if gap > 0 else 'WORSE'} on these dates."
    else:
        answer = "CANNOT TELL: luck or another seed could give this difference."
    known = math.isfinite(margin)
    rows = [
        (f"A  {first.name}", percent(result.totals[0])),
        (f"B  {second.name}", percent(result.totals[1])),
        ("B - A", interval(gap, gap - margin, gap + margin) if known else percent(gap)),
        ("seeds alone", "unknown" if result.seeds is None else f"±{result.seeds:.1%}"),
    ]
    tally = (
        f"B is ahead in {result.better} and behind in {result.worse} of "
        f"{count(result.windows, 'window')}. Figures are log returns after costs, as means of the "
        "pairs. Each edit that you try on the same dates is another chance for luck."
    )
    return block(answer, [*columns(rows, "<<"), *wrapped(tally)])
