"""The parts of a page, and their HTML. It works offline, and escapes all text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import jinja2
from plotly.offline import get_plotlyjs

from freqai_ppo.report.figures import Figure
from freqai_ppo.text import printable

_PHONE = 46  # characters of a table that fit across one


class Card(NamedTuple):
    name: str
    figure: str
    note: str = ""


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]  # the first is the heading
    caption: str = ""
    toned: bool = False  # whether gains are green, and losses red

    @property
    def words(self) -> list[bool]:
        """By column, whether it holds other things than figures."""
        by_column = zip(*self.rows[1:], strict=True)
        return [any(re.match(r"[^-+\d]", cell) for cell in own) for own in by_column]

    @property
    def wide(self) -> bool:
        """A heading may wrap, and a cell may not."""
        heading = [max(name.split() or [""], key=len) for name in self.rows[0]]
        by_column = zip(heading, *self.rows[1:], strict=True)
        return sum(1 + max(map(len, own)) for own in by_column) > _PHONE


@dataclass(frozen=True)
class Section:
    heading: str
    lines: Sequence[str] = ()
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    terms: Sequence[Sequence[str]] = ()  # each with its meaning
    parts: Sequence["Section"] = ()
    intro: str = ""  # before the figures and tables. The lines come after them.
    folded: bool = False


@dataclass(frozen=True)
class Page:
    name: str
    subtitle: str
    cards: Sequence[Card]
    lead: Sequence[str]
    sections: Sequence[Section]
    next: str = ""

    def html(self, *, whole: bool = True) -> bytes:
        """Unless it is whole, it needs `plotly.min.js` beside it."""
        source = files(__package__).joinpath("page.html.jinja").read_text("utf-8")
        templates = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_plain)
        script = get_plotlyjs() if whole else None
        return templates.from_string(source).render(vars(self), script=script).encode()


def plotly_script() -> bytes:
    return get_plotlyjs().encode()


def _plain(value: object) -> object:
    return printable(value) if type(value) is str else value
