"""What the report shows, and in which order."""

from dataclasses import replace

from freqai_ppo.agent.record import Record
from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.alternatives import ungated
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.evaluation.performance import Performance, performance
from freqai_ppo.evaluation.track_record import TrackRecord, once
from freqai_ppo.importance.engine import by_evidence
from freqai_ppo.importance.pooled import kinds_of, pooled
from freqai_ppo.report import figures, screen_text
from freqai_ppo.report.gate_text import evidence_text, lost_sentence, proof_sentence
from freqai_ppo.report.glossary import GLOSSARY
from freqai_ppo.report.html import Card, Page, Section, Table
from freqai_ppo.report.months import month_rows
from freqai_ppo.report.next_step import next_step
from freqai_ppo.report.ranking import POOLED, advice_of, pooled_rows
from freqai_ppo.report.result import beside_rows, booked_sentence, detail_sentences, mode_name
from freqai_ppo.report.runs_text import origin_rows
from freqai_ppo.report.summary import luck_lines, pair_rows, scope, verdict_rows
from freqai_ppo.report.trade_chart import trade_chart
from freqai_ppo.report.window_table import baseline_lines, verdict_sentence
from freqai_ppo.text import count, moment, money, percent

TOP = 15  # bars in a figure, and rows of features
_NOTABLE = 0.002  # of the balance: a difference from freqtrade that the page leads with
_SCORE = 'Every agent is paper-traded, allowed or not. With trade_when "record", this decides.'


def track_page(track: TrackRecord) -> bytes:
    result = performance(track)
    sections = [*(_result(track, result) if result else ()), *_features(track)]
    last = max(track.windows, key=lambda window: window.start).record
    sections += _pairs(track)
    if result:
        verdicts = [Table(verdict_rows(track, result), toned=True)], [figures.verdicts(track)]
        sections.append(Section("Verdicts", luck_lines(track), *verdicts, folded=True))
    if last.pairs:
        sections.append(Section("The latest shared agent", parts=_agent(last), folded=True))
    sections.append(Section("What made this run", terms=origin_rows(track), folded=True))
    sections.append(Section("Glossary", terms=list(GLOSSARY.items()), folded=True))
    origin, cards = track.origin, _cards(track, result) if result else []
    name = f"{origin.strategy}, run {track.label}" if origin.strategy else track.label
    market = f"{last.timeframe} {last.trading_mode}"
    about = [origin.note, mode_name(track.mode), market, scope(track, ", ")]
    subtitle = " · ".join(filter(None, about))
    return Page(
        name,
        subtitle,
        cards,
        _lead(track, result),
        sections,
        next_step(track, result).replace("`", ""),
    ).html()


def window_page(record: Record, top: int) -> bytes:
    """It needs `plotly.min.js` beside it: one copy serves all of a pair's windows."""
    entries = [entry for entry in by_evidence(record.importance) if entry.reliance][:top]
    note = "On the validation rows." if entries else "No feature changes a decision."
    shown = [figures.importance(entries)] if entries else []
    sections = [Section("Feature importance", [note], figures=shown), *_agent(record)]
    lead, subtitle = (
        [verdict_sentence(record.validation)],
        f"trades from {moment(record.window.end)}",
    )
    return Page(record.title, subtitle, [], lead, sections).html(whole=False)


def _cards(track: TrackRecord, result: Performance) -> list[Card]:
    account, wallet = result.account, track.wallets[0]
    traded = bool(len(account.trades))
    profit = f"{money(account.profit, wallet.balance)} {wallet.currency}"
    others = (f"{own.profit / wallet.balance:+.1%}" for own in (result.ungated, result.holding))
    return [
        _edge_card(track),
        Card("Return", f"{account.profit / wallet.balance:+.2%}" if traded else "0%", profit),
        Card("On paper, no gate", next(others), f"holding {next(others)}"),
        Card("Sharpe ratio", f"{result.sharpe:.2f}" if traded else "none", "as in freqtrade"),
        Card("Drawdown", f"{result.drawdown:.1%}", f"{account.drawdown:.1%} with open trades"),
        Card(
            "Trades",
            f"{len(account.trades):,}",
            f"in {count(account.trades['pair'].nunique(), 'pair')}",
        ),
    ]


def _edge_card(track: TrackRecord) -> Card:
    name = "Edge on these dates"
    if track.doubts:
        return Card(name, track.doubts[0].name, "so this is no evidence")
    evidence = f"evidence {evidence_text(track.gate)}, needs {needed(track.trials):,.0f}"
    return Card(name, "proven" if track.proven else "not shown", evidence)


def _lead(track: TrackRecord, result: Performance | None) -> list[str]:
    """Only what must be read before the figures are believed."""
    lines = track.all_caveats if result else ["Too few candles have been traded."]
    booked, balance = track.booked, track.wallets[0].balance
    if result and booked and abs(booked.profit - result.account.profit) > _NOTABLE * balance:
        lines.append(booked_sentence(booked, track.wallets[0]))
    return [*lines, *([lost_sentence(track)] if track.lost else [])]


def _result(track: TrackRecord, result: Performance) -> list[Section]:
    wallet, beside = track.wallets[0], Table(beside_rows(track, result), toned=True)
    details = detail_sentences(track, result)
    details += [booked_sentence(track.booked, wallet)] if track.booked else []
    accounts = {"As traded": result.account, "With no gate": result.ungated}
    if result.account.gains.equals(result.ungated.gains):
        del accounts["With no gate"]
    until = max(window.until for window in track.windows)
    months = [Table(month_rows(own, until), name, toned=True) for name, own in accounts.items()]
    luck = [Section("Costs and intervals", details, folded=True)] * bool(details)
    lines, scores = [proof_sentence(track), _SCORE], [figures.scores(track.gate)]
    return [
        Section("Result", (), [beside], [figures.equity(result, wallet.currency)], parts=luck),
        Section("Months", tables=months),
        Section("Track record", lines, figures=scores, folded=track.trade_when != RECORD),
        Section(
            "Pairs",
            tables=[Table(pair_rows(track, result), toned=True)],
            folded=len(track.pairs) > TOP,
        ),
    ]


@once
def _features(track: TrackRecord) -> list[Section]:
    kinds = [_importance(track, kind) for kind in kinds_of(track)]
    main = next((s for s in kinds if not s.folded), None)
    others = [section for section in kinds if section is not main]
    if names := [r.entry.feature for r in pooled(track, "indicator") if r.entry.reliance][:TOP]:
        caption = "The share of decisions that each indicator changes, in each window."
        heat = [figures.over_time(track, names)]
        others.insert(0, Section("Importance over time", [caption], figures=heat, folded=True))
    sections = [
        replace(main or Section("Importance", ["None has been measured yet."]), parts=others)
    ]
    if screen := track.screen:
        rows = (
            screen_text.horizon_rows(screen, "indicator"),
            screen_text.year_rows(screen, "indicator"),
        )
        captions = "Correlation with the return over the next", "At its strongest horizon, by year"
        tables = [Table(own[: TOP + 1], c) for own, c in zip(rows, captions, strict=True)]
        lines = [screen_text.method(screen)]
        intro = f"{screen_text.answer(screen)} It read {screen_text.title(screen, ', ')}."
        sections.append(
            Section("Screen: the features with no agent", lines, tables, intro=intro, folded=True)
        )
    title, tips = advice_of(track, most=1000)
    if lines := [*[title] * bool(tips), *tips, *track.checks]:
        sections.append(Section("Advice", lines, folded=not tips))
    return sections


def _importance(track: TrackRecord, kind: str) -> Section:
    entries = [result.entry for result in pooled(track, kind) if result.entry.reliance][:TOP]
    rows = pooled_rows(track, kind, TOP, lambda share: f"{share:.0%}")
    note = f"Measured {POOLED}. Intervals allow for the number of features. Green helps."
    return Section(
        f"Importance by {kind}",
        [note if entries else "No feature changed a decision."],
        [Table(rows)] * (len(rows) > 1),
        [figures.importance(entries)] if entries else [],
        folded=kind != "indicator",
    )


@once
def _pairs(track: TrackRecord) -> list[Section]:
    """The pair with most trades comes first. One that made none shows its paper trades."""
    result = performance(track)
    made = result.account.trades["pair"].value_counts() if result else {}
    paper = result.ungated.trades["pair"].value_counts() if result else {}
    on_paper = ungated(track)
    sections: list[Section] = []
    for pair in sorted(track.pairs, key=lambda p: (-made.get(p, 0), -paper.get(p, 0))):
        real = pair in made or pair not in paper
        parts = [part for part in (track.stretches if real else on_paper) if part.pair == pair]
        windows = [window for window in track.windows if window.record.pair == pair]
        latest = max(windows, key=lambda window: window.start).record
        agent = [] if latest.pairs else _agent(latest)  # a shared one has a section of its own
        trades = count(made.get(pair, 0), "trade") if real else f"{paper[pair]} on paper only"
        sections.append(
            Section(
                f"{pair}: {trades}",
                figures=[trade_chart(parts, windows)] if parts else [],
                parts=[Section("Its latest agent", parts=agent, folded=True)] * bool(agent),
                folded=bool(sections),
            )
        )
    note = "Point at an entry or an exit, to see the features that decided it."
    others = [Section(count(len(sections) - 1, "other pair"), parts=sections[1:], folded=True)]
    return [
        Section(
            "Trades", intro=note, parts=sections if len(sections) <= 4 else sections[:1] + others
        )
    ]


def _agent(record: Record) -> list[Section]:
    result = record.validation
    lines = [
        f"{verdict_sentence(result)} Validation {percent(result.log_return)}, luck alone "
        f"{percent(result.luck)}. It trades from {moment(record.window.end)}."
    ]
    if record.baseline:
        lines.append(" ".join(map(str.strip, baseline_lines(record, record.baseline))))
    sections = [Section("Its training", lines, figures=[figures.learning(record)])]
    if record.responses:
        note = "The mean position that it takes from flat, with one feature held at each reading."
        sections.append(Section("Its response", [note], figures=figures.responses(record)))
    return sections
