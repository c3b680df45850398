"""What the HTML report shows, and in which order."""

import calendar
from collections import Counter
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from freqai_ppo.agent.record import Record
from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.account import Account
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.evaluation.performance import Performance, intervals_of, performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.engine import by_evidence
from freqai_ppo.importance.pooled import Pooled, kinds_of, pooled
from freqai_ppo.report import figures, screen_text
from freqai_ppo.report.gate_text import evidence_text, lost_sentence, proof_sentence
from freqai_ppo.report.glossary import GLOSSARY
from freqai_ppo.report.html import Card, Page, Section, Table
from freqai_ppo.report.next_step import next_step
from freqai_ppo.report.ranking import POOLED, advice_tips, advice_title, pooled_rows
from freqai_ppo.report.result import (
    account_name,
    beside_rows,
    closed_gate_sentence,
    detail_sentences,
    exits_sentence,
    mode_name,
    profit_sentence,
)
from freqai_ppo.report.runs_text import origin_rows
from freqai_ppo.report.summary import pair_rows, scope, verdict_rows, verdict_sentences
from freqai_ppo.report.vote_text import vote_rows, vote_sentence, weights_sentence
from freqai_ppo.report.window_table import baseline_sentence, verdict_sentence
from freqai_ppo.screening.screen import Screen
from freqai_ppo.text import Rows, count, moment, money, percent

TOP = 15  # bars in a figure, and rows of features
_FEW_PAIRS = 4  # whose charts are all listed at the top level


def track_page(track: TrackRecord) -> bytes:
    """Return the report of a backtest or a bot, as one HTML file that needs no other."""
    result = performance(track)
    latest = max(track.windows, key=lambda window: window.start).record

    sections = []
    if result:
        sections.append(_result_section(track, result))
        if result.voting:
            table = Table(vote_rows(track, result.voting), toned=True)
            sections.append(Section("The vote", tables=[table]))
        sections.append(_exposure_section(result))
        sections.append(_months_section(track, result))
        sections.append(_gate_section(track))
        sections.append(_pairs_section(track, result))
    sections.append(_importance_section(track))
    if track.screen:
        sections.append(_screen_section(track.screen))
    sections += _advice_sections(track)
    sections.append(_trades_section(track, result))
    if result:
        sections.append(_verdicts_section(track, result))
    if latest.pairs:
        parts = _agent_sections(latest)
        sections.append(Section("The latest shared agent", parts=parts, folded=True))
    sections.append(Section("What made this run", terms=origin_rows(track), folded=True))
    sections.append(Section("Glossary", terms=list(GLOSSARY.items()), folded=True))

    origin = track.origin
    market = f"{latest.timeframe} {latest.trading_mode}"
    about = [origin.note, mode_name(track.mode), market, scope(track, ", ")]
    page = Page(
        name=f"{origin.strategy}, run {track.label}" if origin.strategy else track.label,
        subtitle=" · ".join(filter(None, about)),
        cards=_cards(track, result) if result else [],
        lead=_lead(track, result),
        sections=sections,
        next=next_step(track, result).replace("`", ""),
    )
    return page.html()


def window_page(record: Record, top: int) -> bytes:
    """Return the HTML report of one training.

    It needs `plotly.min.js` beside it: one copy serves all of a pair's windows.
    """
    entries = [entry for entry in by_evidence(record.importance) if entry.reliance][:top]
    importance = Section(
        "Feature importance",
        figures=[figures.importance(entries)] if entries else [],
        lines=["On the validation rows." if entries else "No feature changes a decision."],
    )
    page = Page(
        name=record.title,
        subtitle=f"trades from {moment(record.window.end)}",
        cards=[],
        lead=[verdict_sentence(record.validation)],
        sections=[importance, *_agent_sections(record)],
    )
    return page.html(whole=False)


def month_rows(account: Account, until: datetime) -> Rows:
    """Return a table of the wallet's return in each month. A flat month has a dash.

    Years stand side by side, which a phone has room for.
    """
    gains = account.gains.iloc[1:]
    worth_before = (account.worth - account.gains).iloc[1:]
    # A gain is dated by the open that settles it, and was made in the candle before.
    dates = pd.to_datetime(np.minimum(gains.index, int(until.timestamp())) - 1, unit="s")

    def returns_by(*keys: pd.Index) -> dict:
        return (
            gains.groupby(list(keys)).sum() / worth_before.groupby(list(keys)).first()
        ).to_dict()

    def cell(value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:+.1%}" if value else "-"

    by_month = returns_by(dates.year, dates.month)
    by_year = returns_by(dates.year)
    rows: Rows = [("month", *map(str, by_year))]
    for month in sorted(set(dates.month)):
        cells = (cell(by_month.get((year, month))) for year in by_year)
        rows.append((calendar.month_abbr[month], *cells))
    rows.append(("year", *map(cell, by_year.values())))
    return rows


def _cards(track: TrackRecord, result: Performance) -> list[Card]:
    """Return the headline figures."""
    account = result.account
    wallet = track.wallets[0]
    has_traded = not account.trades.empty
    profit = f"{money(account.closed_profit, wallet.balance)} {wallet.currency}"
    name = "Return, on paper" if track.booked is None else "Return"
    rivals = f"trend rule {percent(result.trend.total_return)}"
    pairs = count(account.trades["pair"].nunique(), "pair")
    cards = [
        _edge_card(track),
        Card(
            name, f"{account.closed_profit / account.balance:+.2%}" if has_traded else "0%", profit
        ),
        Card("Holding", percent(result.holding.total_return), rivals),
    ]
    if has_traded:
        ranges = intervals_of(account, track.windows[-1].step)
        sharpes = f"({ranges.sharpe.low:.1f} to {ranges.sharpe.high:.1f})"
        drawdowns = f"({ranges.drawdown.low:.0%} to {ranges.drawdown.high:.0%})"
        cards.append(Card("Sharpe ratio", f"{account.sharpe:.2f}", sharpes))
        cards.append(Card("Drawdown", f"{account.drawdown:.1%}", drawdowns))
    else:
        paper = percent(result.ungated.total_return)
        cards.append(Card("On paper, no gate", paper, count(len(result.ungated.trades), "trade")))
    return [*cards, Card("Trades", f"{len(account.trades):,}", f"in {pairs}")]


def _edge_card(track: TrackRecord) -> Card:
    name = "Edge on these dates"
    if track.doubts:
        return Card(name, track.doubts[0].name, "so this is no evidence")
    evidence = f"evidence {evidence_text(track.gate)}, needs {needed(track.trials):,.0f}"
    return Card(name, "proven" if track.proven else "not shown", evidence)


def _lead(track: TrackRecord, result: Performance | None) -> list[str]:
    """Return only the sentences that must be read before the figures are believed."""
    if not result:
        return ["Too few candles have been traded."]
    lines = [*track.all_caveats, exits_sentence(result), vote_sentence(result)]
    if track.booked is None or result.account.trades["is_open"].any():
        lines.insert(0, profit_sentence(track, result))
    if track.lost:
        lines.append(lost_sentence(track))
    return list(filter(None, [closed_gate_sentence(track, result), *lines]))


def _result_section(track: TrackRecord, result: Performance) -> Section:
    return Section(
        "Result",
        figures=[figures.equity(result, account_name(track), track.wallets[0].currency)],
        tables=[Table(beside_rows(track, result), toned=True)],
        lines=detail_sentences(track, result),
    )


def _exposure_section(result: Performance) -> Section:
    is_idle = result.account.trades.empty
    return Section("Net exposure", figures=[figures.exposure(result.account)], folded=is_idle)


def _months_section(track: TrackRecord, result: Performance) -> Section:
    name = account_name(track).capitalize()
    tables = [Table(month_rows(result.account, track.until), name, toned=True)]
    if not result.is_like(result.ungated):
        rows = month_rows(result.ungated, track.until)
        tables.append(Table(rows, "On paper, with no gate", toned=True))
    return Section("Months", tables=tables)


def _gate_section(track: TrackRecord) -> Section:
    note = (
        "It holds freqtrade's trades where it traded, and else the paper trades, less what "
        'freqtrade has fallen short of them. With trade_when "record", it decides.'
    )
    return Section(
        "Track record",
        figures=[figures.scores(track.gate)],
        lines=[proof_sentence(track), note],
        folded=track.trade_when != RECORD,
    )


def _pairs_section(track: TrackRecord, result: Performance) -> Section:
    table = Table(pair_rows(track, result), toned=True)
    return Section("Pairs", tables=[table], folded=len(track.pairs) > TOP)


def _importance_section(track: TrackRecord) -> Section:
    """Return the importance by indicator, with that over time and by other kinds folded inside."""
    rankings = {kind: pooled(track, kind) for kind in kinds_of(track)}
    by_kind = {kind: _ranking_section(track, kind, results) for kind, results in rankings.items()}
    main = by_kind.pop("indicator", Section("Importance", lines=["None has been measured yet."]))
    parts = list(by_kind.values())

    indicators = [result.entry for result in rankings.get("indicator", [])]
    names = [entry.feature for entry in indicators if entry.reliance][:TOP]
    if names:
        over_time = Section(
            "Importance over time",
            figures=[figures.over_time(track, names)],
            lines=["The share of decisions that each indicator changes, in each window."],
            folded=True,
        )
        parts.insert(0, over_time)
    return replace(main, parts=parts)


def _ranking_section(track: TrackRecord, kind: str, results: list[Pooled]) -> Section:
    entries = [result.entry for result in results if result.entry.reliance][:TOP]
    rows = pooled_rows(track, kind, results, TOP, lambda share: f"{share:.0%}")
    note = f"Measured {POOLED}. Intervals allow for the number of features. Green helps."
    return Section(
        f"Importance by {kind}",
        figures=[figures.importance(entries)] if entries else [],
        tables=[Table(rows)] if len(rows) > 1 else [],
        lines=[note if entries else "No feature changed a decision."],
        folded=kind != "indicator",
    )


def _screen_section(screen: Screen) -> Section:
    by_horizon = screen_text.horizon_rows(screen, "indicator", TOP)
    by_year = screen_text.year_rows(screen, "indicator", TOP)
    return Section(
        "Screen: the features with no agent",
        intro=f"{screen_text.answer(screen)} It read {screen_text.title(screen, ', ')}.",
        tables=[
            Table(by_horizon, "Correlation with the return over the next"),
            Table(by_year, "At its strongest horizon, by year"),
        ],
        lines=[screen_text.method(screen)],
        folded=True,
    )


def _advice_sections(track: TrackRecord) -> list[Section]:
    """Return a section of what to delete and what the feature checks said, if there is any."""
    tips = advice_tips(track, most=1000)
    if tips:
        return [Section("Advice", lines=[advice_title(track), *tips, *track.checks])]
    if track.checks:
        return [Section("Advice", lines=track.checks, folded=True)]
    return []


def _trades_section(track: TrackRecord, result: Performance | None) -> Section:
    """Return each pair's chart, most trades first. A pair that made none shows its paper trades."""
    made = Counter(result.account.trades["pair"] if result else [])
    on_paper = Counter(result.ungated.trades["pair"] if result else [])
    paper_only = on_paper.keys() - made.keys()

    sections: list[Section] = []
    for pair in sorted(track.pairs, key=lambda pair: (-made[pair], -on_paper[pair])):
        if pair in paper_only:
            heading = f"{pair}: {on_paper[pair]} on paper only"
        else:
            heading = f"{pair}: {count(made[pair], 'trade')}"
        windows = [window for window in track.windows if window.record.pair == pair]
        windows.sort(key=lambda window: window.start)
        chart = []
        if result:
            trades = (result.ungated if pair in paper_only else result.account).trades
            chart.append(figures.trades(trades[trades["pair"] == pair], windows))
        latest = windows[-1].record
        parts = []
        if not latest.pairs:  # a shared agent has a section of its own
            parts.append(Section("Its latest agent", parts=_agent_sections(latest), folded=True))
        sections.append(Section(heading, figures=chart, parts=parts, folded=len(sections) > 0))

    if len(sections) > _FEW_PAIRS:
        first, *others = sections
        sections = [first, Section(count(len(others), "other pair"), parts=others, folded=True)]
    note = "Point at an entry or an exit, to see the features that decided it."
    return Section("Trades", intro=note, parts=sections)


def _verdicts_section(track: TrackRecord, result: Performance) -> Section:
    return Section(
        "Verdicts",
        figures=[figures.verdicts(track)],
        tables=[Table(verdict_rows(track, result), toned=True)],
        lines=verdict_sentences(track),
        folded=True,
    )


def _agent_sections(record: Record) -> list[Section]:
    """Return the sections on one agent: its training, and its response to its leading features."""
    result = record.validation
    lines = [
        f"{verdict_sentence(result)} Validation {percent(result.log_return)}, luck alone "
        f"{percent(result.luck)}. It trades from {moment(record.window.end)}."
    ]
    if record.voters:
        lines.append(weights_sentence(record))
    if record.baseline:
        lines.append(baseline_sentence(record, record.baseline))
    sections = [Section("Its training", figures=[figures.learning(record)], lines=lines)]
    if record.responses:
        note = "The mean position that it takes from flat, with one feature held at each reading."
        sections.append(Section("Its response", figures=figures.responses(record), lines=[note]))
    return sections
