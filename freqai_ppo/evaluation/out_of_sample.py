"""What an agent did on one pair's candles after its window."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.agent.record import Groups, Record
from freqai_ppo.agent.vote import Solo
from freqai_ppo.data.pair import PairData
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.ledger import UNREWARDED, simulate
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, Table, settle, signals_of, with_sides
from freqai_ppo.market.wallet import CLAIM


@dataclass(frozen=True)
class OutOfSample:
    """One pair's candles after a training, and what the agent decided on them, allowed or not.

    A decision goes three steps. `table` is the agent's. `signalled` is that after the strategy's
    filters, which `signals` holds. A bot's `followed` is that after `trade_when`.
    """

    record: Record
    times: NDArray  # (candles,), Unix time. Up to two later candles settle the last actions.
    prices: Prices
    table: NDArray  # (candles decided on, positions)
    levels: int
    log_returns: list[float]  # after costs, from a flat start: the agent's, then other members'
    groups: Groups  # importance on these candles
    # In a bot: the rule that held, and the table that its signals carried out
    trade_when: str | None = None
    followed: NDArray | None = None
    reasons: Reasons | None = None  # for its entries and exits
    # (candles decided on, 4), the strategy's final signals while trading is allowed, as
    # `of_signals` gives them. None where they are the table's.
    signals: NDArray | None = None
    claims: NDArray | None = None  # (candles decided on,), of `CLAIM`. None stands for zeros.
    solos: Mapping[str, Solo] = field(default_factory=dict)  # by voter, in a backtest that has any

    @property
    def step(self) -> int:
        """A candle's length in seconds."""
        return seconds_of(self.record.timeframe)

    @cached_property
    def signalled(self) -> Table:
        """The action table that the strategy's signals carry out while trading is allowed."""
        if self.signals is None:
            return settle(self.table, self.levels)
        return with_sides(self.table, self.signals)

    @property
    def final_signals(self) -> NDArray:
        """A copy of `signals`, or else the table's own in that form."""
        if self.signals is not None:
            return self.signals.copy()
        return signals_of(self.signalled)

    @property
    def final_claims(self) -> NDArray:
        """A copy of `claims`, or else zeros."""
        return np.zeros(len(self.table), CLAIM) if self.claims is None else self.claims.copy()

    @property
    def decision_times(self) -> NDArray:
        """The Unix time of each candle that the agent decided on."""
        return self.times[: len(self.table)]

    @property
    def fills(self) -> NDArray:
        """The Unix time at which each action fills: the next candle's, even after a weekend."""
        return np.append(self.decision_times[1:], self._next_time)

    @property
    def start(self) -> datetime:
        """The date of its first candle."""
        return datetime.fromtimestamp(self.times[0], UTC)

    @property
    def until(self) -> datetime:
        """The date of the first candle after those that the agent decided on."""
        return datetime.fromtimestamp(self._next_time, UTC)

    @property
    def _next_time(self) -> int:
        later = self.times[len(self.table) :]
        return int(later[0] if len(later) else self.times[-1] + self.step)

    def cut(self, until: datetime) -> "OutOfSample":
        """Return a backtest's window as far as it had come by this date."""
        decided = int(np.searchsorted(self.decision_times, until.timestamp()))
        rows = slice(decided + 1)
        part = replace(
            self,
            times=self.times[rows],
            prices=self.prices[rows],
            table=self.table[:decided],
            signals=None if self.signals is None else self.signals[:decided],
            claims=self.final_claims[:decided],
            solos={},
        )
        return _scored(part)

    def with_signals(self, signals: NDArray) -> "OutOfSample":
        """Return the window with the strategy's final signals, unless they are the agent's."""
        plain = replace(self, signals=None)
        return (
            plain
            if np.array_equal(signals, plain.final_signals)
            else replace(self, signals=signals)
        )

    def with_signals_at(self, times: NDArray, signals: NDArray) -> "OutOfSample":
        """Return it with the signals of these rising Unix times. Any other candle is flat."""
        return self.with_signals(self.own_rows(times, signals))

    def own_rows(self, times: NDArray, signals: NDArray) -> NDArray:
        """Return its candles' rows of the signals at these rising Unix times. Any other is flat."""
        rows = np.searchsorted(times, self.decision_times).clip(max=len(times) - 1)
        is_known = times[rows] == self.decision_times
        return np.where(is_known[:, None], signals[rows], FLAT).astype(np.int8)

    def with_table(self, table: NDArray) -> "OutOfSample":
        """Return the window with another action table, and that table's log return."""
        return _scored(replace(self, table=table))

    def decided_by(
        self, table: NDArray, conviction: NDArray | float = 0.0, costs: Costs | None = None
    ) -> "OutOfSample":
        """Return the window as another trader would have had it, with no strategy's filter.

        With no `conviction`, slots go by the whitelist's order. `costs` replace its own.
        """
        claims = self.final_claims
        claims["conviction"] = conviction
        record = replace(self.record, costs=costs or self.record.costs)
        return replace(self, record=record, table=table, signals=None, claims=claims)

    def alone(self, voter: str) -> "OutOfSample":
        """Return the window as one of its voters would have traded it alone."""
        solo = self.solos[voter]
        window = self.decided_by(solo.signals[:, :3], solo.conviction, solo.costs)
        return replace(window, signals=solo.signals)

    def is_continued_by(self, later: "OutOfSample") -> bool:
        """Return whether this is a bot's window that the later one follows, on the same terms."""
        is_a_bots = self.followed is not None
        return is_a_bots and terms_of(self) == terms_of(later) and self.until == later.start

    def extended(self, later: "OutOfSample") -> "OutOfSample":
        """Return a bot's window with the candles that followed. No earlier row changes."""
        assert self.followed is not None
        assert later.followed is not None
        times, prices = candles_of([self, later])
        table = np.concatenate([self.table, later.table])
        followed = np.concatenate([self.followed, later.followed])
        claims = np.concatenate([self.final_claims, later.final_claims])
        whole = replace(
            self, times=times, prices=prices, table=table, followed=followed, claims=claims
        )
        signals = np.concatenate([self.final_signals, later.final_signals])
        return _scored(whole.with_signals(signals))


@dataclass(frozen=True)
class BotTerms:
    """The agent and the rule that a bot has traded under since a candle, until its next retrain."""

    since: datetime
    record: Record  # with the costs that held
    levels: int
    trade_when: str


def terms_of(traded: OutOfSample | BotTerms) -> tuple:
    """Return what must stay the same within one of a bot's windows: agent, costs, mode and rule."""
    record = traded.record
    return record.fingerprint, record.costs, record.mode, traded.trade_when


def out_of_sample(
    record: Record, data: PairData, start: datetime, table: NDArray, levels: int
) -> OutOfSample:
    """Return the window of a table that begins at `start`, at the data's costs.

    No importance is measured.
    """
    first = data.before(start)
    data = data.cut(first, first + len(table) + UNREWARDED)
    record = replace(record, pair=data.spec.pair, costs=data.spec.costs, importance=[])
    table = np.array(table, np.int8)
    return _scored(OutOfSample(record, data.dates.asi8, data.prices, table, levels, [], {}))


def candles_of(windows: Sequence[OutOfSample]) -> tuple[NDArray, Prices]:
    """Return the times and prices of consecutive windows, with the last one's later candles."""
    times = []
    prices = []
    for window in windows:
        rows = slice(None if window is windows[-1] else len(window.table))
        times.append(window.times[rows])
        prices.append(window.prices[rows])
    return np.concatenate(times), joined_prices(prices)


def joined_prices(parts: Sequence[Prices]) -> Prices:
    """Return these prices, one after the other."""
    fields = zip(*(part.arrays for part in parts), strict=True)
    return Prices(*map(np.concatenate, fields))


def periods(windows: Iterable[OutOfSample]) -> list[list[OutOfSample]]:
    """Group the windows that share their dates, in order. Pairs move together, so each is one draw.

    A bot's windows need not begin together, so each joins the period that holds its middle.
    """
    groups: list[list[OutOfSample]] = []
    for window in sorted(windows, key=lambda window: window.times[0] + window.decision_times[-1]):
        middle = window.start + (window.until - window.start) / 2
        if not groups or middle >= groups[-1][0].until:
            groups.append([])
        groups[-1].append(window)
    return groups


def overlap(groups: Sequence[Sequence[OutOfSample]]) -> float:
    """Return the factor on the variance of a sum over periods that reach into each other.

    It is 1 if every window lies inside its period, and rises to 3 with the share that does not.
    """
    seconds = 0.0
    inside = 0.0
    for period in groups:
        first = period[0]
        for window in period:
            shared = min(window.until, first.until) - max(window.start, first.start)
            inside += shared.total_seconds()
            seconds += (window.until - window.start).total_seconds()
    return 3 - 2 * inside / seconds


def _scored(window: OutOfSample) -> OutOfSample:
    """Return the window with the log return of its table as the agent's."""
    later_candles = len(window.times) - len(window.table)
    table = np.pad(window.table, ((0, later_candles), (0, 0)))
    ledger = simulate(table, window.prices, window.record.costs.booked, window.levels)
    return replace(window, log_returns=[ledger.log_return, *window.log_returns[1:]])
