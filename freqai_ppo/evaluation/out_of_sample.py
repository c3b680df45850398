"""What an agent did on one pair's candles after its window."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.agent.record import Groups, Record
from freqai_ppo.data.pair import PairData
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.ledger import UNREWARDED, simulate
from freqai_ppo.market.prices import Prices


@dataclass(frozen=True)
class OutOfSample:
    """Its table and figures are the agent's own, whatever was allowed."""

    record: Record
    times: NDArray  # (candles,), Unix time. Up to two later candles settle the last actions.
    prices: Prices
    table: NDArray  # (own candles, positions)
    levels: int
    log_returns: list[float]  # after costs, from a flat start: its own, then the other members'
    groups: Groups  # importance on these candles
    # In a bot: the rule that held, and the table that its signals carried out
    trade_when: str | None = None
    followed: NDArray | None = None
    reasons: Reasons | None = None  # for its entries and exits

    @property
    def step(self) -> int:
        return seconds_of(self.record.timeframe)

    @property
    def own_times(self) -> NDArray:
        return self.times[: len(self.table)]

    @property
    def fills(self) -> NDArray:
        """When each action fills: at the next candle, which may come after a weekend."""
        return np.append(self.own_times[1:], self._next_time)

    @property
    def start(self) -> datetime:
        return datetime.fromtimestamp(self.times[0], UTC)

    @property
    def until(self) -> datetime:
        return datetime.fromtimestamp(self._next_time, UTC)

    @property
    def _next_time(self) -> int:
        later = self.times[len(self.table) :]
        return int(later[0] if len(later) else self.times[-1] + self.step)

    def cut(self, until: datetime) -> "OutOfSample":
        """A backtest's window, as far as it had come by then."""
        own = int(np.searchsorted(self.own_times, until.timestamp()))
        rows = np.s_[: own + 1]
        return _scored(
            replace(self, times=self.times[rows], prices=self.prices[rows], table=self.table[:own])
        )

    def with_table(self, table: NDArray) -> "OutOfSample":
        return _scored(replace(self, table=table))

    def is_continued_by(self, later: "OutOfSample") -> bool:
        alike = self.followed is not None and terms_of(self) == terms_of(later)
        return alike and self.until == later.start

    def extended(self, later: "OutOfSample") -> "OutOfSample":
        """A bot's window, with the candles that followed. No earlier row changes."""
        assert self.followed is not None
        assert later.followed is not None
        times, prices = candles_of([self, later])
        table = np.concatenate([self.table, later.table])
        followed = np.concatenate([self.followed, later.followed])
        return _scored(replace(self, times=times, prices=prices, table=table, followed=followed))


@dataclass(frozen=True)
class OpenStretch:
    """What a bot has traded under since this candle. Its next retrain begins another."""

    since: datetime
    record: Record  # with the costs that held
    levels: int
    trade_when: str


def terms_of(traded: OutOfSample | OpenStretch) -> tuple:
    record = traded.record
    return record.fingerprint, record.costs, record.mode, traded.trade_when


def out_of_sample(
    record: Record, data: PairData, start: datetime, table: NDArray, levels: int
) -> OutOfSample:
    """For a table that begins at `start`, at the data's costs. It measures no importance."""
    first = data.before(start)
    data = data.cut(first, first + len(table) + UNREWARDED)
    record = replace(record, pair=data.spec.pair, costs=data.spec.costs, importance=[])
    table = np.array(table, np.int8)
    return _scored(OutOfSample(record, data.dates.asi8, data.prices, table, levels, [], {}))


def candles_of(run: Sequence[OutOfSample]) -> tuple[NDArray, Prices]:
    """Of consecutive windows, with the last one's later candles."""
    own = [(w, np.s_[: None if w is run[-1] else len(w.table)]) for w in run]
    arrays = zip(*(window.prices[rows].arrays for window, rows in own), strict=True)
    times = np.concatenate([window.times[rows] for window, rows in own])
    return times, Prices(*map(np.concatenate, arrays))


def periods(windows: Iterable[OutOfSample]) -> list[list[OutOfSample]]:
    """Windows that share their dates are one draw, since pairs move together.

    A bot's need not begin together, so each joins the period that holds its middle.
    """
    found: list[list[OutOfSample]] = []
    for window in sorted(windows, key=lambda w: w.times[0] + w.own_times[-1]):
        if not found or window.start + (window.until - window.start) / 2 >= found[-1][0].until:
            found.append([])
        found[-1].append(window)
    return found


def overlap(found: Sequence[Sequence[OutOfSample]]) -> float:
    """The factor on the variance of a sum over periods whose windows reach into each other's."""
    spans = [(w, period[0]) for period in found for w in period]
    inside = sum((min(w.until, p.until) - max(w.start, p.start)).total_seconds() for w, p in spans)
    return 3 - 2 * inside / sum((w.until - w.start).total_seconds() for w, _ in spans)


def _scored(window: OutOfSample) -> OutOfSample:
    table = np.pad(window.table, ((0, len(window.times) - len(window.table)), (0, 0)))
    earned = simulate(table, window.prices, window.record.costs.booked, window.levels).log_return
    return replace(window, log_returns=[earned, *window.log_returns[1:]])
