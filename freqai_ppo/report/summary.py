"""What is said of a whole backtest, or of a bot's life so far."""

from collections.abc import Sequence

from freqai_ppo.agent.record import SIGNIFICANCE, VERDICTS
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import Performance, performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Account
from freqai_ppo.report.next_step import next_step
from freqai_ppo.report.ranking import POOLED, advice, opinion_lines, pooled_table
from freqai_ppo.report.result import mode_name, result_lines
from freqai_ppo.text import (
    Rows,
    block,
    columns,
    count,
    moment,
    money,
    printable,
    wrapped,
)


def summary(track: TrackRecord, top: int) -> str:
    result = performance(track)
    lines = [*result_lines(track, result), ""]
    if result:
        lines += columns(verdict_rows(track, result), "<>>>>")
        lines += [part for line in luck_lines(track) for part in wrapped(line)]
    if result and len(track.pairs) > 1:
        lines += ["", *columns(rows := pair_rows(track, result), "<" + ">" * (len(rows[0]) - 1))]
    lines += ["", f"Feature importance, {POOLED}", *pooled_table(track, "indicator", top)]
    lines += opinion_lines(track)
    if tips := advice(track):
        lines += ["", *tips]
    return block(f"Summary  {title(track)}", [*lines, "", *wrapped(next_step(track, result))])


def title(track: TrackRecord) -> str:
    names = filter(None, (track.label, mode_name(track.mode), track.origin.strategy))
    return "  ".join([scope(track), *map(printable, names)])


def scope(track: TrackRecord, between: str = "  ") -> str:
    first = min(window.start for window in track.windows)
    last = max(window.until for window in track.windows)
    return (
        f"{count(len(track.pairs), 'pair')}, {count(len(track.trainings), 'window')}{between}"
        f"{moment(first)} to {moment(last)}"
    )


def verdict_rows(track: TrackRecord, result: Performance) -> Rows:
    """A trade belongs to the window that opened it."""
    rows: Rows = [("verdict", "windows", "trades", "profit", "with no gate")]
    for verdict in reversed(VERDICTS):
        group = [t for t in track.trainings if t[0].record.validation.verdict == verdict]
        windows = [window for pairs in group for window in pairs]
        made, unhindered = (_opened_in(windows, own) for own in (result.account, result.ungated))
        profits = (money(sum(own), result.account.balance) for own in (made, unhindered))
        rows.append((verdict.replace("_", " "), str(len(group)), str(len(made)), *profits))
    return rows


def luck_lines(track: TrackRecord) -> list[str]:
    verdicts = [window.record.validation.verdict for window, *_ in track.trainings]
    lines = [
        f"Called edge: {verdicts.count('edge')} of {count(len(verdicts), 'window')}. With nothing "
        f"to find, about one in {1 / SIGNIFICANCE:.0f} is."
    ]
    results = [window.record.validation for window, *_ in track.trainings]
    if stayed := [bool(result.stayed) for result in results if result.verdict == "no_edge"]:
        lines.append(
            f"Of those with no edge, {sum(stayed)} learned nothing, and "
            f"{len(stayed) - sum(stayed)} learned something that failed."
        )
    return lines


def pair_rows(track: TrackRecord, result: Performance) -> Rows:
    figures = ("trades", "profit", "with no gate", "holding")
    rows: Rows = [("pair", "edge", "promising", "no edge", *figures)]
    for pair in track.pairs:
        verdicts = [w.record.validation.verdict for w in track.windows if w.record.pair == pair]
        counts = (str(verdicts.count(verdict)) for verdict in reversed(VERDICTS))
        own = [
            account.trades.loc[account.trades["pair"] == pair, "profit"]
            for account in (result.account, result.ungated, result.holding)
        ]
        profits = (money(each.sum(), result.account.balance) for each in own)
        rows.append((pair, *counts, str(len(own[0])), *profits))
    if all(window.record.pairs for window in track.windows):  # the verdicts are the same for all
        return [(row[0], *row[1 + len(VERDICTS) :]) for row in rows]
    return rows


def _opened_in(windows: Sequence[OutOfSample], account: Account) -> list[float]:
    """The profits of the trades that these windows opened."""
    trades = dict(iter(account.trades.groupby("pair")))
    profits = []
    for window in (window for window in windows if window.record.pair in trades):
        pair_trades = trades[window.record.pair]
        fills = window.fills
        is_opened = pair_trades["opened"].between(fills[0], fills[-1])
        profits += pair_trades["profit"][is_opened].tolist()
    return profits
