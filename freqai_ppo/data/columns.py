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

OWN = "own"
ROLE = "{pair}"  # in a shared agent's column names, whichever pair it is trading
_SOME_PAIR = "\0/\0"


@dataclass(frozen=True)
class Column:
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
        return f"{self.indicator} ({self.detail})" if self.detail else self.indicator


def spellings(role: str, pair: str) -> list[str]:
    """Return the names that a role's column can have for this pair. FreqAI drops the colon."""
    return [role.replace(ROLE, text) for text in (pair.replace(":", ""), pair)]


def in_roles(frame: DataFrame, names: Sequence[str], pair: str) -> DataFrame:
    """One pair's frame, with a shared agent's names for the columns that lack them."""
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
    """The config's own pairs, timeframes and periods: nothing else is taken for one."""

    correlated: Sequence[str] = ()
    timeframes: Sequence[str] = ()
    periods: Sequence[int] = ()
    traded: Sequence[str] = ()

    def roles(
        self, names: Sequence[str], own: str, others_have: Callable[[str], bool]
    ) -> dict[str, str]:
        """For a shared agent: by the name that a column has for every pair, this pair's own.

        FreqAI makes a correlated pair's columns once. If that pair is traded, they fill two roles.
        `others_have` says whether another pair has a column for a role.
        """
        columns = [self.parse(name, own) for name in names]
        text = own.replace(":", "")
        mine = [column.name for column in columns if column.pair in (OWN, None)]
        found = {name: name for name in set(names).difference(mine)}
        for column in columns:
            if column.pair in (OWN, None):
                *literal, usual = _readings(column, own)
                found[next(filter(others_have, literal), usual)] = column.name
        if own in self.correlated:
            # FreqAI also expands what came before it, which no other pair's frame has of this one.
            known = set(names)
            early = {n for n in mine if any(f"{n}_{text}_{t}" in known for t in self.timeframes)}
            copied = {_indicator(name, None) for name in early}
            both = (c.name for c in columns if c.pair == OWN and c.indicator not in copied)
            found |= {name: name for name in both}
        return dict(sorted(found.items()))

    def parse(self, name: str, own: str) -> Column:
        """With WHITELIST for `own`, the name is one of the `roles`."""
        if own == WHITELIST:
            column = self.parse(name.replace(ROLE, _SOME_PAIR), _SOME_PAIR)
            return replace(column, name=name)
        for pair in sorted({own, *self.correlated}, key=len, reverse=True):
            text = pair.replace(":", "")
            match = re.fullmatch(
                rf"(?s)(.+)_({_either(['gen', *self.periods])})(?:_shift-(\d+))?"
                rf"_{re.escape(text)}_({_either(self.timeframes)})",
                name,
            )
            if match:
                stem, step, shift, timeframe = match.groups()
                period = None if step == "gen" else int(step)
                indicator = _indicator(stem.replace(text, "").replace(pair, ""), period)
                role = OWN if pair == own else pair
                key = name.replace(text, OWN) if pair == own else name
                return Column(name, indicator, key, role, timeframe, period, int(shift or 0))
        text = own.replace(":", "")
        return Column(name, _indicator(name.replace(text, ""), None), name.replace(text, OWN))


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
    return "|".join(re.escape(str(choice)) for choice in choices) or "(?!)"


def _indicator(stem: str, period: int | None) -> str:
    name = re.sub(r"^%+[-_]*", "", stem)
    if period is not None:
        # People put the period, or the word, in the name themselves.
        name = re.sub(r"[-_]period$", "", re.sub(rf"[-_]?(?<!\d){period}$", "", name))
    return name or stem
