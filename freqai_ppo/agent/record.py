"""The record of one training. `storage/formats.py` says how it is stored."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.prices import Costs
from freqai_ppo.text import count

VERDICTS = ("no_edge", "promising", "edge")  # the index is the value of `&-verdict`
_THROUGHOUT = 0.99  # the share of the candles from which one position was held throughout
SIGNIFICANCE = 0.05  # the level of every test
PROMISING = 0.25  # the highest p-value of a verdict that is not `no_edge`
LEAK = 0.45  # a position's correlation with the coming return, which no real market allows
LEAK_ERRORS = 4.5  # standard errors: over few rows, luck reaches that correlation too
DRY_RUN = "dry_run"
LIVE = "live"


def bot_mode(mode: str) -> str:
    """Return the mode of a bot that calls itself this: only a live one is no dry-run."""
    return LIVE if mode == LIVE else DRY_RUN


@dataclass(frozen=True)
class Span:
    """The dates of a window."""

    start: datetime
    split: datetime  # the first validation candle
    end: datetime  # the first traded candle


@dataclass(frozen=True)
class Validation:
    """What the chosen policy did on its window's validation rows, and the verdict on it."""

    verdict: str  # one of VERDICTS
    log_return: float  # after fees
    luck: float  # what the best checkpoint would gross, on average, with nothing to find
    p_value: float
    buy_and_hold: float  # log return
    sharpe: float
    drawdown: float
    trades: int
    long: float  # share of the candles
    short: float
    checkpoints: int  # that competed on these candles
    trials: int  # of tuning, on these candles
    detectable_sharpe: float  # the least yearly one that is called an edge four times in five
    foresight: float  # the correlation of the position with the return that it earns

    @property
    def stayed(self) -> str | None:
        """The one position that it held, if it learned nothing."""
        shares = {"flat": 1 - self.long - self.short, "long": self.long, "short": self.short}
        held = max(shares, key=shares.__getitem__)
        return held if self.verdict == "no_edge" and shares[held] >= _THROUGHOUT else None


@dataclass(frozen=True)
class MemberResult:
    """How one member did on the validation rows."""

    log_return: float  # of its best checkpoint
    curve: list[tuple[int, float]]  # steps and validation log return, at each evaluation


@dataclass(frozen=True)
class Importance:
    """What changes when a column, or a group of them, no longer lines up with the candles."""

    feature: str
    reliance: float = 0.0  # share of the action table that changes
    value: float = 0.0  # log return after costs that is lost
    value_low: float = 0.0  # its 95% interval
    value_high: float = 0.0
    significant: bool = False
    gross: float = 0.0  # the part of the value that is lost before costs
    fees: float = 0.0  # the part that goes to fees and funding
    error: float = 0.0  # the standard error of the value
    gross_error: float = 0.0
    direction: float = 0.0  # from -1 to 1: whether a high reading pushes short or long
    agreement: float | None = None  # share of the window's members that rely on it as well
    columns: int = 1
    strongest: str = ""  # a group's column with the most reliance
    repeats: dict[str, list[float]] = field(default_factory=dict, compare=False)  # not stored


Groups = dict[str, list[Importance]]  # by kind of group, such as "indicator"


@dataclass(frozen=True)
class Response:
    """How the agent's entries follow one feature, when it is held at several readings."""

    feature: str
    readings: list[float]  # in the feature's own unit
    exposure: list[float]  # the mean position taken from flat at each, from -1 to 1


@dataclass(frozen=True)
class Baseline:
    """What LightGBM achieved on the same rows."""

    log_return: float  # on the validation rows, after costs
    trades: int
    rounds: int
    enter: float  # the forecast that opens a trade
    leave: float  # a trade is kept while the forecast in its favour is above this
    gains: dict[str, float]  # by indicator, its share of the trees' gain; falling
    booster: str  # its file, beside the record


@dataclass(frozen=True)
class Voter:
    """One voter's record on the rows of a window that it has not learnt from, and its weight."""

    name: str  # "agents", or its entry of `voters`
    sharpe: float  # a year, trading alone
    error: float  # the standard error of that
    weight: float = 0.0  # its share of the vote
    feature: str = ""  # the column that holds its side, if it is a rule


@dataclass
class Record:
    """All that is known of one training: its market, window, verdict and importance."""

    pair: str  # WHITELIST for a shared agent, except in a track record
    timeframe: str
    trading_mode: str
    costs: Costs
    steps: int  # trained on, over all members
    seconds: float  # from the first member's start to the last one's end
    window: Span
    validation: Validation
    agents: list[MemberResult]  # one for each member
    # Added when the agent is stored
    mode: str = ""  # backtest, dry_run or live: where it trained or, in a bot's record, traded
    fingerprint: str = ""
    fingerprint_parts: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    # Added by the hooks
    importance: list[Importance] = field(default_factory=list)  # columns, by falling value
    groups: Groups = field(default_factory=dict)
    responses: list[Response] = field(default_factory=list)
    importance_method: str = ""  # a digest of the settings that measured these
    baseline: Baseline | None = None
    # For a shared agent, the pairs that it learnt from. `costs` are then the first one's.
    pairs: dict[str, Costs] = field(default_factory=dict)
    refitted: bool = False  # whether it went on to learn from the validation rows
    restarted: bool = False  # whether, for that, it was trained anew
    voters: list[Voter] = field(default_factory=list)  # the agents first; empty if they trade alone

    @property
    def owner(self) -> str:
        """The name that its agent is stored under: its pair, or WHITELIST if it is shared."""
        return WHITELIST if self.pairs else self.pair

    @property
    def has_leak_alarm(self) -> bool:
        """Whether it foresaw the validation rows better than a market or luck allows."""
        rows = (self.window.end - self.window.split).total_seconds() / seconds_of(self.timeframe)
        by_luck = math.tanh(LEAK_ERRORS / math.sqrt(max(rows - 3, 1)))  # Fisher's z
        result = self.validation
        return result.verdict == "edge" and result.foresight >= max(LEAK, by_luck)

    def costs_of(self, pair: str) -> Costs:
        """Return the costs that it learnt this pair at, or `costs` for any other pair."""
        return self.pairs.get(pair, self.costs)

    @property
    def title(self) -> str:
        """Its name in the log: the pair, or the whitelist and its number of pairs."""
        return f"{WHITELIST} ({count(len(self.pairs), 'pair')})" if self.pairs else self.pair
