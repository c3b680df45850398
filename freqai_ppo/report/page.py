"""One HTML page that works offline."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
from plotly.offline import get_plotlyjs

from freqai_ppo.agent.record import Record
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.importance.engine import by_evidence
from freqai_ppo.importance.pooled import kinds_of, pooled
from freqai_ppo.report import figures
from freqai_ppo.report.figures import Figure
from freqai_ppo.report.ranking import advice
from freqai_ppo.report.result import beside_rows, detail_sentences, lead_sentences
from freqai_ppo.report.summary import luck_lines, pair_rows, title, verdict_rows
from freqai_ppo.report.window_table import baseline_lines, verdict_sentence
from freqai_ppo.text import moment, percent, printable

TOP = 15  # bars in a figure
_SCORE = 'Every agent is paper-traded, allowed or not. With trade_when "record", this decides.'


@dataclass(frozen=True)
class Section:
    heading: str
    lines: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()
    figures: Sequence[Figure] = ()
    folded: bool = False


def track_page(track: TrackRecord) -> bytes:
    parts, result, sections = track.stretches, performance(track), []
    if result:
        equity = [figures.equity(result, track.wallets[0].currency)]
        verdicts = (luck_lines(track), verdict_rows(track, result), [figures.verdicts(track)])
        sections = [
            Section("Result", detail_sentences(track, result), beside_rows(track, result), equity),
            Section("Track record", [_SCORE], figures=[figures.scores(track.gate)]),
            Section("Pairs", table=pair_rows(track, result)),
            Section("Verdicts", *verdicts),
        ]
    sections += _importance(track)
    if tips := [*advice(track, most=1000), *track.checks]:
        sections.append(Section("Advice", tips))
    last = max(track.windows, key=lambda window: window.start).record
    if last.pairs:
        sections += _agent(last, "The latest shared agent", folded=False)
    for number, pair in enumerate(track.pairs):
        name, folded = printable(pair), number > 1
        if own := [part for part in parts if part.pair == pair]:
            sections.append(
                Section(f"{name}: trades", figures=[figures.trades(own)], folded=folded)
            )
        latest = max((w for w in track.windows if w.record.pair == pair), key=lambda w: w.start)
        if not latest.record.pairs:
            sections += _agent(latest.record, f"{name}: its latest agent", folded)
    return _page(track.name, title(track), "\n".join(lead_sentences(track, result)), sections)


def window_page(record: Record, top: int) -> bytes:
    """It needs `plotly.min.js` beside it: one copy serves all of a pair's windows."""
    entries = [entry for entry in by_evidence(record.importance) if entry.reliance][:top]
    note = "On the validation rows." if entries else "No feature changes a decision."
    shown = [figures.importance(entries)] if entries else []
    sections = [Section("Feature importance", [note], figures=shown)]
    sections += _agent(record, "The agent", folded=False)
    name, lead = printable(record.title), verdict_sentence(record.validation)
    return _page(name, f"trades from {moment(record.window.end)}", lead, sections, whole=False)


def plotly_script() -> bytes:
    return get_plotlyjs().encode()


def _importance(track: TrackRecord) -> list[Section]:
    note = "On the traded windows. Intervals allow for the number of features. Green helps."
    sections = []
    for kind in kinds_of(track):
        entries = [result.entry for result in pooled(track, kind) if result.entry.reliance][:TOP]
        if not entries:
            continue
        figure, main = figures.importance(entries), kind == "indicator"
        sections.append(Section(f"Importance by {kind}", [note], figures=[figure], folded=not main))
        if main:
            heat = figures.over_time(track, [entry.feature for entry in entries])
            caption = "The share of decisions that each indicator changes, in each window."
            sections.append(Section("Importance over time", [caption], figures=[heat]))
    return sections or [Section("Importance", ["No feature changed a decision."])]


def _agent(record: Record, heading: str, folded: bool) -> list[Section]:
    result = record.validation
    lines = [
        f"{verdict_sentence(result)} Validation {percent(result.log_return)}, luck alone "
        f"{percent(result.luck)}. It trades from {moment(record.window.end)}."
    ]
    if record.baseline:
        lines.append(" ".join(map(str.strip, baseline_lines(record, record.baseline))))
    sections = [Section(heading, lines, figures=[figures.learning(record)], folded=folded)]
    if record.responses:
        note = "The mean position that it takes from flat, with one feature held at each reading."
        shown = figures.responses(record)
        sections.append(Section(f"{heading}'s response", [note], figures=shown, folded=folded))
    return sections


def _page(
    name: str, subtitle: str, lead: str, sections: Sequence[Section], whole: bool = True
) -> bytes:
    source = files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    script = get_plotlyjs() if whole else None
    page = template.render(
        name=name, subtitle=subtitle, lead=lead, sections=sections, script=script
    )
    return page.encode(errors="replace")
