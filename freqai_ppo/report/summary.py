"""What is said of a whole backtest, or of a bot's life so far."""

from collections.abc import Sequence

from pandas import Series

from freqai_ppo.agent.record import SIGNIFICANCE, VERDICTS
from freqai_ppo.evaluation.account import Account
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.performance import Performance, performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.report.next_step import next_step
from freqai_ppo.report.ranking import POOLED, advice, opinion_lines, pooled_table
from freqai_ppo.report.result import NO_GATE, detail_lines, lead_lines, mode_name
from freqai_ppo.text import (
    Rows,
    block,
    columns,
    count,
    moment,
    money,
    printable,
    without_repeats,
    wrapped,
)


def summary(track: TrackRecord, top: int) -> str:
    """Return the text that ends a backtest: the answer and the next step, and then the details."""
    result = performance(track)
    lines = [*lead_lines(track, result), *wrapped(next_step(track, result))]
    lines += detail_lines(track, result)
    if result:
        lines += ["", *_aligned(verdict_rows(track, result))]
    if result and len(track.pairs) > 1:
        lines += ["", *_aligned(pair_rows(track, result))]
    lines += ["", f"Feature importance, {POOLED}", *pooled_table(track, "indicator", top)]
    lines += opinion_lines(track)
    tips = advice(track)
    if tips:
        lines += ["", *tips]
    return block(f"Summary  {title(track)}", lines)


def _aligned(rows: Rows) -> list[str]:
    """Return the lines of a table that has names in its first column, and else numbers."""
    return columns(rows, "<" + ">" * (len(rows[0]) - 1))


def title(track: TrackRecord) -> str:
    """Return one line with a track record's size, dates, label, mode and strategy."""
    names = filter(None, (track.label, mode_name(track.mode), track.origin.strategy))
    return "  ".join([scope(track), *map(printable, names)])


def scope(track: TrackRecord, between: str = "  ") -> str:
    """Return a track record's numbers of pairs and windows, and its dates."""
    return (
        f"{count(len(track.pairs), 'pair')}, {count(len(track.trainings), 'window')}{between}"
        f"{moment(track.start)} to {moment(track.until)}"
    )


def verdict_rows(track: TrackRecord, result: Performance) -> Rows:
    """Return a table of what was made after each verdict. A trade counts where it was opened."""
    balance = result.account.balance
    rows: Rows = [("verdict", "windows", "trades", "profit", NO_GATE)]
    for verdict in reversed(VERDICTS):
        trainings = [
            training
            for training in track.trainings
            if training[0].record.validation.verdict == verdict
        ]
        windows = [window for training in trainings for window in training]
        made = _profits_opened_in(windows, result.account)
        on_paper = _profits_opened_in(windows, _ungated(result))
        rows.append(
            (
                verdict.replace("_", " "),
                str(len(trainings)),
                str(len(made)),
                money(sum(made), balance),
                money(sum(on_paper), balance),
            )
        )
    return without_repeats(rows, NO_GATE)


def verdict_sentences(track: TrackRecord) -> list[str]:
    """Say how many windows were called an edge, and how the ones with none failed."""
    results = [training[0].record.validation for training in track.trainings]
    edges = sum(result.verdict == "edge" for result in results)
    sentences = [
        f"Called edge: {edges} of {count(len(results), 'window')}. With nothing to find, about "
        f"one in {1 / SIGNIFICANCE:.0f} is."
    ]
    failures = [result for result in results if result.verdict == "no_edge"]
    if failures:
        stayed = sum(result.stayed is not None for result in failures)
        sentences.append(
            f"Of those with no edge, {stayed} learned nothing, and {len(failures) - stayed} "
            "learned something that failed."
        )
    return sentences


def pair_rows(track: TrackRecord, result: Performance) -> Rows:
    """Return a table of each pair's verdicts and profits."""
    # A shared agent's verdicts are the same for every pair.
    is_shared = all(window.record.pairs for window in track.windows)
    verdicts = [] if is_shared else list(reversed(VERDICTS))
    headings = [verdict.replace("_", " ") for verdict in verdicts]
    rows: Rows = [("pair", *headings, "trades", "profit", NO_GATE, "holding")]
    for pair in track.pairs:
        records = [window.record for window in track.windows if window.record.pair == pair]
        given = [record.validation.verdict for record in records]
        counts = [str(given.count(verdict)) for verdict in verdicts]
        trades = str(len(_profits_of(pair, result.account)))
        profits = [
            money(_profits_of(pair, account).sum(), result.account.balance)
            for account in (result.account, _ungated(result), result.holding)
        ]
        rows.append((pair, *counts, trades, *profits))
    return without_repeats(rows, NO_GATE)


def _ungated(result: Performance) -> Account:
    """Return the account with no gate. Where that never closed, it is the one that was traded."""
    return result.ungated if result.was_gated else result.account


def _profits_of(pair: str, account: Account) -> Series:
    """Return the profit of each of a pair's trades."""
    return account.trades.loc[account.trades["pair"] == pair, "profit"]


def _profits_opened_in(windows: Sequence[OutOfSample], account: Account) -> list[float]:
    """Return the profit of each trade that these windows opened."""
    trades_by_pair = dict(iter(account.trades.groupby("pair")))
    profits = []
    for window in windows:
        trades = trades_by_pair.get(window.record.pair)
        if trades is not None:
            fills = window.fills
            is_opened = trades["opened"].between(fills[0], fills[-1])
            profits += trades["profit"][is_opened].tolist()
    return profits
