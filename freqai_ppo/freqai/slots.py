"""Giving freqtrade's slots to the strongest entries, where it would go by the whitelist's order.

freqtrade is handed the pairs by conviction. It reverses a trade before it looks at any other pair,
so a reversal that stronger entries outrank is refused. A trade that a stop or the ROI table ends
keeps its slot and its money until the candle closes, since no bot knows of that at the open.
`market/portfolio.py` does all three on paper.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import wraps
from typing import Any, NamedTuple

from freqtrade.persistence import LocalTrade, PairLocks, Trade
from freqtrade.strategy import IStrategy
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.agent.predictions import CONVICTION
from freqai_ppo.data.schedule import times_of
from freqai_ppo.evaluation.booked import WITHIN_CANDLE
from freqai_ppo.freqai.internals import backtested_pairs
from freqai_ppo.freqai.wallet import money_before, slots_of
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, LONG, SHORT, Table, of_signals

SIGNAL_COLUMNS = ["enter_long", "exit_long", "enter_short", "exit_short"]


def signals_set(frame: DataFrame) -> NDArray:
    """Return where each of `SIGNAL_COLUMNS` is set, as freqtrade reads it: (candles, 4)."""
    return frame.reindex(columns=SIGNAL_COLUMNS).eq(1).to_numpy(bool, na_value=False).copy()


def signal_table(frame: DataFrame, strategy: IStrategy) -> Table:
    """Return `of_signals` for a frame with the strategy's signals, as freqtrade reads them."""
    is_set = signals_set(frame)
    is_set[:, 2:] &= bool(strategy.can_short)
    table = of_signals(*is_set.T)
    if not strategy.use_exit_signal:
        table[:, [LONG, SHORT]] = LONG, SHORT
    return table


class Signal(NamedTuple):
    """What a pair's signals say on one candle."""

    actions: Sequence[int]  # if flat, long and short
    conviction: float


class Ranking(NamedTuple):
    """How one candle's entries stand in line for the slots."""

    convictions: Mapping[str, float]  # by pair, of each entry that could open a trade
    free: float  # the slots, once this candle's exit signals are carried out
    outranked: frozenset[str]  # the pairs that must close their trades, and not reverse them

    def in_order(self, pairs: Sequence[str]) -> list[str]:
        """Return the pairs, the strongest entry first. Equal ones keep their order."""
        return sorted(pairs, key=lambda pair: -self.convictions.get(pair, 0.0))


NO_RANKING = Ranking({}, 0, frozenset())


def ranked(signals: Mapping[str, Signal], held: Mapping[str, int], slots: float) -> Ranking:
    """Rank a candle's entries. `held` has the side of each trade that was open at its close."""
    free = slots - len(held)
    convictions = {}
    for pair, signal in signals.items():
        side = held.get(pair, FLAT)
        action = signal.actions[side]
        if side != FLAT and action != side:
            free += 1
        if action not in (side, FLAT):
            convictions[pair] = signal.conviction

    def is_outranked(pair: str) -> bool:
        return sum(other > convictions[pair] for other in convictions.values()) >= free

    return Ranking(convictions, free, frozenset(filter(is_outranked, convictions.keys() & held)))


class _PairSignals(NamedTuple):
    """One pair's signals, with a row for each candle."""

    fills: range  # the Unix time at which each row's orders fill
    table: Table
    convictions: NDArray


class Signals:
    """Each pair's final signals, from which any candle's entries can be ranked."""

    def __init__(self) -> None:
        self._by_pair: dict[str, _PairSignals] = {}

    def note(self, pair: str, frame: DataFrame, strategy: IStrategy) -> None:
        """Keep the signals of a frame of consecutive candles, in place of the pair's last."""
        if frame.empty:
            return
        step = seconds_of(strategy.timeframe)
        first_fill = int(times_of(frame.head(1))[0]) + step
        fills = range(first_fill, first_fill + step * len(frame), step)
        convictions = frame.reindex(columns=[CONVICTION]).to_numpy(float, na_value=0)[:, 0]
        self._by_pair[pair] = _PairSignals(fills, signal_table(frame, strategy), convictions)

    def last_fill(self, pair: str) -> int:
        """Return the Unix time at which a pair's newest signal fills, or 0 if it has none."""
        return self._by_pair[pair].fills[-1] if pair in self._by_pair else 0

    def ranking(
        self, time: int, pairs: Sequence[str], held: Mapping[str, int], strategy: IStrategy
    ) -> Ranking:
        """Rank the entries that fill at this Unix time."""
        signals = {}
        for pair in {*pairs, *held} & self._by_pair.keys():
            fills, table, convictions = self._by_pair[pair]
            if time in fills:
                row = fills.index(time)
                signals[pair] = Signal(table[row].tolist(), convictions.item(row))
        slots = slots_of(strategy)
        ranking = ranked(signals, held, slots)
        if not ranking.outranked:
            return ranking
        # A locked pair outranks none. Locks are slow to look up, so that is left until it matters.
        now = datetime.fromtimestamp(time, UTC)
        for pair in ranking.convictions.keys() - held:
            side = "long" if signals[pair].actions[FLAT] == LONG else "short"
            if PairLocks.is_pair_locked(pair, now, side):
                del signals[pair]
        return ranked(signals, held, slots)


class BacktestSlots:
    """Ranks the entries of each of the backtester's candles, in a backtest and in hyperopt."""

    def __init__(self) -> None:
        self.signals = Signals()
        self._ranking = NO_RANKING
        self._pairs: list[str] = []  # the backtester's own list
        self._listed: list[str] = []  # that, in the order in which it came
        self._closed_before = 0  # how many trades were closed as this candle began

    def follow_backtester(self, strategy: Any) -> None:
        """Wrap the strategy's callbacks. An override would not do: a user's need not call it."""
        users_loop_start = strategy.bot_loop_start
        users_confirmation = strategy.confirm_trade_entry
        users_stake = strategy.custom_stake_amount

        @wraps(users_loop_start)
        def bot_loop_start(current_time: datetime, **others: Any) -> None:
            try:
                users_loop_start(current_time=current_time, **others)
            finally:
                self._begin_candle(current_time, strategy)

        @wraps(users_confirmation)
        def confirm_trade_entry(*by_place: Any, **arguments: Any) -> bool:
            may_enter = self._may_take_slot(arguments.get("pair"), strategy)
            return may_enter and users_confirmation(*by_place, **arguments)

        @wraps(users_stake)
        def custom_stake_amount(*by_place: Any, **arguments: Any) -> float:
            forced_out = self._forced_out()
            if by_place or not forced_out:  # freqtrade names every argument
                return users_stake(*by_place, **arguments)
            money = money_before(forced_out, strategy)
            if not money.stake:
                return 0.0
            arguments["proposed_stake"] = money.stake
            arguments["max_stake"] = min(arguments["max_stake"], money.free)
            return min(users_stake(**arguments) or 0.0, money.free)

        strategy.bot_loop_start = bot_loop_start
        strategy.confirm_trade_entry = confirm_trade_entry
        strategy.custom_stake_amount = custom_stake_amount

    def _forced_out(self) -> list[LocalTrade]:
        """Return the trades that a stop or the ROI table has ended within this candle."""
        closed = LocalTrade.bt_trades[self._closed_before :]
        return [trade for trade in closed if trade.exit_reason in WITHIN_CANDLE]

    def _may_take_slot(self, pair: str | None, strategy: IStrategy) -> bool:
        """Say whether a pair gets the slot that the backtester has found for it."""
        forced_out = [trade.pair for trade in self._forced_out()]
        if pair in self._ranking.outranked or pair in forced_out:
            return False
        taken = LocalTrade.bt_open_open_trade_count + len(forced_out)
        return not forced_out or taken < slots_of(strategy)

    def _begin_candle(self, now: datetime, strategy: IStrategy) -> None:
        self._closed_before = len(LocalTrade.bt_trades)
        pairs = backtested_pairs()
        trades = Trade.get_trades_proxy(is_open=True)
        held = {trade.pair: SHORT if trade.is_short else LONG for trade in trades}
        self._ranking = self.signals.ranking(int(now.timestamp()), pairs, held, strategy)
        pairs[:] = self._ranking.in_order(self._as_listed(pairs))

    def _as_listed(self, pairs: list[str]) -> list[str]:
        """Return the whitelist's order, which the last candle's ranking has changed in `pairs`."""
        if pairs is not self._pairs:
            self._pairs = pairs
            self._listed = list(pairs)
        return self._listed
