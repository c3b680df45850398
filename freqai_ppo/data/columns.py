"""Reading the names that FreqAI gives its columns.

expand_all    <name>_<period>[_shift-<n>]_<pair without ":">_<timeframe>
expand_basic  <name>_gen[_shift-<n>]_<pair without ":">_<timeframe>
standard      <name>
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from pandas import DataFrame, concat

from freqai_ppo.config.keys import WHITELIST

OWN = "own"  # in a column's key and in the tables, the traded pair
ROLE = "{pair}"  # in a shared agent's column names, whichever pair it is trading
_SOME_PAIR = "\0/\0"  # stands for ROLE while a name is parsed


@dataclass(frozen=True)
class Column:
    """A feature's name, and the parts that FreqAI has put into it."""

    name: str
    indicator: str  # as the log prints it
    key: str  # the name with OWN for the traded pair, so that it pools over pairs
    pair: str | None = None  # OWN, or a correlated pair
    timeframe: str | None = None
    period: int | None = None
    shift: int | None = None

    @property
    def detail(self) -> str:
        """What sets it apart from its indicator's other columns."""
        if self.pair is None:
            return ""
        period = f" period {self.period}" if self.period else ""
        shift = f" shift {self.shift}" if self.shift else ""
        return f"{self.pair.split('/')[0]} {self.timeframe}{period}{shift}"

    @property
    def label(self) -> str:
        """A short name for the reader, such as "rsi (BTC 1h period 14)"."""
        return f"{self.indicator} ({self.detail})" if self.detail else self.indicator


def spellings(role: str, pair: str) -> list[str]:
    """Return the names that a role's column can have for this pair. FreqAI drops the colon."""
    return [role.replace(ROLE, text) for text in (pair.replace(":", ""), pair)]


def in_roles(frame: DataFrame, names: Sequence[str], pair: str) -> DataFrame:
    """Return one pair's frame, with a copy of each column that a shared agent knows by a role."""
    sources = {
        name: spelt
        for name in names
        if name not in frame
        for spelt in spellings(name, pair)
        if spelt in frame
    }
    added = frame[list(sources.values())].set_axis(list(sources), axis=1)
    return concat([frame, added], axis=1) if sources else frame


@dataclass(frozen=True)
class Naming:
    """A reader of column names, which knows only the config's pairs, timeframes and periods."""

    correlated: Sequence[str] = ()
    timeframes: Sequence[str] = ()
    periods: Sequence[int] = ()
    traded: Sequence[str] = ()

    def roles(
        self, names: Sequence[str], pair: str, others_have: Callable[[str], bool]
    ) -> dict[str, str]:
        """Map each role, a column's name for a shared agent, to this pair's column that fills it.

        FreqAI makes a correlated pair's columns once. If that pair is traded, they fill two roles.
        `others_have` says whether another pair has a column for a role.
        """
        columns = [self.parse(name, pair) for name in names]
        of_pair = [column for column in columns if column.pair in (OWN, None)]
        of_others = [column for column in columns if column.pair not in (OWN, None)]
        sources = {column.name: column.name for column in of_others}
        for column in of_pair:
            *literal, usual = _readings(column, pair)
            role = next(filter(others_have, literal), usual)
            sources[role] = column.name
        if pair in self.correlated:
            sources |= {name: name for name in self._correlated_too(columns, pair)}
        return dict(sorted(sources.items()))

    def parse(self, name: str, traded: str) -> Column:
        """Read a column's name from this traded pair's frame, or with WHITELIST a role's."""
        if traded == WHITELIST:
            column = self.parse(name.replace(ROLE, _SOME_PAIR), _SOME_PAIR)
            return replace(column, name=name)
        for pair in sorted({traded, *self.correlated}, key=len, reverse=True):
            text = pair.replace(":", "")
            match = re.fullmatch(
                rf"(?s)(.+)_({_either(['gen', *self.periods])})(?:_shift-(\d+))?"
                rf"_{re.escape(text)}_({_either(self.timeframes)})",
                name,
            )
            if match:
                stem, step, shift, timeframe = match.groups()
                period = None if step == "gen" else int(step)
                return Column(
                    name=name,
                    indicator=_indicator(stem.replace(text, "").replace(pair, ""), period),
                    key=name.replace(text, OWN) if pair == traded else name,
                    pair=OWN if pair == traded else pair,
                    timeframe=timeframe,
                    period=period,
                    shift=int(shift or 0),
                )
        text = traded.replace(":", "")
        return Column(name, _indicator(name.replace(text, ""), None), name.replace(text, OWN))

    def _correlated_too(self, columns: Sequence[Column], pair: str) -> list[str]:
        """Return those of a traded pair's columns that other pairs get from it as a correlated one.

        FreqAI also expands the features that the frame had before it. Other pairs' frames have
        no such columns of this pair.
        """
        names = {column.name for column in columns}
        endings = [f"_{pair.replace(':', '')}_{timeframe}" for timeframe in self.timeframes]
        made_before = {
            _indicator(column.name, None)
            for column in columns
            if column.pair in (OWN, None) and any(column.name + end in names for end in endings)
        }
        return [c.name for c in columns if c.pair == OWN and c.indicator not in made_before]


def _readings(column: Column, pair: str) -> list[str]:
    """List the roles that one of this pair's columns could fill, the most literal first.

    FreqAI's ending names the traded pair. Where the strategy's part of the name spells that pair,
    it may instead be the same for every pair, or the tail of a longer pair's name.
    """
    text = pair.replace(":", "")
    stem = column.name
    ending = ""
    if column.pair == OWN:
        stem, _, timeframe = column.name.rpartition(text)
        ending = ROLE + timeframe
    pieces = re.split(f"({_either([text, pair])})", stem)
    choices = [(piece, ROLE) if piece in (text, pair) else (piece,) for piece in pieces]
    readings = ("".join(chosen) + ending for chosen in product(*choices))
    return sorted(readings, key=lambda reading: reading.count(ROLE))


def _either(choices: Sequence[object]) -> str:
    """Return a regular expression for any one of these. With none, it never matches."""
    return "|".join(re.escape(str(choice)) for choice in choices) or "(?!)"


def _indicator(stem: str, period: int | None) -> str:
    """Return a name without its leading percent signs and its trailing period."""
    name = re.sub(r"^%+[-_]*", "", stem)
    if period is not None:
        # People put the period, or the word, in the name themselves.
        name = re.sub(r"[-_]period$", "", re.sub(rf"[-_]?(?<!\d){period}$", "", name))
    return name or stem
