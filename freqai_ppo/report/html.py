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

_PHONE_WIDTH = 46  # characters of a table that fit across a phone


class Card(NamedTuple):
    """One headline figure at the top of a page."""

    name: str
    figure: str
    note: str = ""


@dataclass(frozen=True)
class Table:
    """A table of text."""

    rows: Sequence[Sequence[str]]  # the first is the heading
    caption: str = ""
    toned: bool = False  # whether gains are green, and losses red

    @property
    def words(self) -> list[bool]:
        """Whether each column holds other things than numbers, and so is aligned to the left."""
        columns = zip(*self.rows[1:], strict=True)
        return [any(re.match(r"[^-+\d]", cell) for cell in column) for column in columns]

    @property
    def wide(self) -> bool:
        """Whether it is too wide for a phone, where a heading may wrap and a cell may not."""
        longest_words = [max(heading.split() or [""], key=len) for heading in self.rows[0]]
        columns = zip(longest_words, *self.rows[1:], strict=True)
        return sum(1 + max(map(len, column)) for column in columns) > _PHONE_WIDTH


@dataclass(frozen=True)
class Section:
    """A part of a page that can be folded. It shows its fields in this order."""

    heading: str
    intro: str = ""
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    lines: Sequence[str] = ()
    terms: Sequence[Sequence[str]] = ()  # each with its meaning
    parts: Sequence["Section"] = ()
    folded: bool = False


@dataclass(frozen=True)
class Page:
    """The content of a report, as `page.html.jinja` reads it."""

    name: str
    subtitle: str
    cards: Sequence[Card]
    lead: Sequence[str]  # sentences that stand before all sections
    sections: Sequence[Section]
    next: str = ""  # the one thing to try next

    def html(self, *, whole: bool = True) -> bytes:
        """Render the page. Unless it is whole, it needs `plotly.min.js` beside it."""
        source = files(__package__).joinpath("page.html.jinja").read_text("utf-8")
        templates = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_printable_text)
        script = get_plotlyjs() if whole else None
        return templates.from_string(source).render(vars(self), script=script).encode()


def plotly_script() -> bytes:
    """Return the content of `plotly.min.js`."""
    return get_plotlyjs().encode()


def _printable_text(value: object) -> object:
    """Make plain text printable. Markup, which is a subclass of `str`, must stay as it is."""
    return printable(value) if type(value) is str else value
