"""What an agent did on the candles that followed its window."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.record import Groups, Record
from freqai_ppo.data.pair import PairData
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.ledger import UNREWARDED, simulate
from freqai_ppo.market.prices import Prices


@dataclass(frozen=True)
class OutOfSample:
    """Its table and figures are the agent's own, whatever its verdict allowed."""

    record: Record
    times: NDArray  # (candles,), Unix time. Up to two later candles settle the last actions.
    prices: Prices
    table: NDArray  # (own candles, positions)
    levels: int
    log_returns: list[float]  # after costs, from a flat start: its own, then the other members'
    groups: Groups  # importance on these candles
    trade_when: str | None = None  # in a bot, where it can differ from one window to the next

    @property
    def start(self) -> datetime:
        return datetime.fromtimestamp(self.times[0], UTC)

    @property
    def until(self) -> datetime:
        last = self.times[len(self.table) - 1]
        return datetime.fromtimestamp(last + seconds_of(self.record.timeframe), UTC)


def out_of_sample(
    record: Record, data: PairData, start: datetime, table: NDArray, levels: int
) -> OutOfSample:
    """For a table that begins at `start`, at the data's costs. It measures no importance."""
    first, costs = data.before(start), data.spec.costs
    data = data.cut(first, first + len(table) + UNREWARDED)
    padded = np.pad(table, ((0, len(data.dates) - len(table)), (0, 0)))
    earned = simulate(padded, data.prices, costs.booked, levels).log_return
    record = replace(record, pair=data.spec.pair, costs=costs, importance=[])
    table = np.array(table, np.int8)
    return OutOfSample(record, data.dates.asi8, data.prices, table, levels, [earned], {})


@dataclass(frozen=True)
class OpenStretch:
    """What a bot has traded under since this candle. Its next retrain makes it an `OutOfSample`."""

    since: datetime
    record: Record  # with the costs that held
    levels: int
    trade_when: str


@dataclass(frozen=True)
class TrackRecord:
    """The traded windows of one backtest, or of a bot's life so far."""

    name: str
    windows: Sequence[OutOfSample]
    trade_when: str
    checks: Sequence[str] = ()  # what was said of the features
    trials: int = 1  # backtests and tuning trials that these dates have seen, this one included

    @property
    def pairs(self) -> list[str]:
        return list(dict.fromkeys(window.record.pair for window in self.windows))

    @property
    def trainings(self) -> list[list[OutOfSample]]:
        """Each window with what it traded: one pair, or with a shared agent several."""
        found = defaultdict(list)
        for window in self.windows:
            record = window.record
            found[record.fingerprint if record.pairs else record.pair, window.start].append(window)
        return list(found.values())

    def allowed(self, window: OutOfSample) -> bool:
        return window.record.validation.may_trade(window.trade_when or self.trade_when)
