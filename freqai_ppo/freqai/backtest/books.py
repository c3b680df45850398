"""Following freqtrade's backtester as it trades: the gate on each day, and its trades at the end.

freqtrade calls nothing at a backtest's end. It does call `bot_loop_start` on every candle, and
`order_filled` for each trade that it closes after the last.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
from freqtrade.exchange import price_to_precision
from freqtrade.persistence import LocalTrade, Order, PairLocks, Trade
from freqtrade.persistence.pairlock import PairLock

from freqai_ppo.config.keys import RECORD
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.booked import BookedTrade
from freqai_ppo.evaluation.gate import Gate
from freqai_ppo.evaluation.shortfall import Shortfall
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.freqai.backtest.trimming import Frames
from freqai_ppo.freqai.bot.host import stop_bot
from freqai_ppo.freqai.config import ends_with_process, file_trouble
from freqai_ppo.freqai.internals import backtested_pairs
from freqai_ppo.freqai.rehearsal.terms import Terms
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.freqai.wallet import booked_trade
from freqai_ppo.market.candles import DAY
from freqai_ppo.walkforward.recording import Recording


class DailyGate:
    """Judges the gate each midnight, from the paper trades and from freqtrade's until then.

    The backtester has read all signals before it begins. So a closed gate stops entries by one of
    freqtrade's locks on all pairs, and the strategy's `should_exit` ends the open trades.
    """

    def __init__(
        self, track: TrackRecord, strategy: AgentStrategy, start: int, earlier: Shortfall
    ) -> None:
        """Before the Unix time `start`, all is on paper, and has the `earlier` shortfall."""
        self._start = start
        self._earlier = earlier
        firsts = {pair: max(first, start) for pair, first in track.firsts.items()}
        self._track = replace(track, firsts=firsts) if start else track
        self._meter = track.new_meter()
        self._strategy = strategy
        self._day = -1
        self._counted = 0  # of the closed trades
        self._lock: PairLock | None = None
        strategy.signals_ignore_trade_when = True
        strategy.gate_forces_exit = True

    def begin_candle(self, now: datetime) -> None:
        """Open or close the gate, if this is a day's first candle."""
        time = int(now.timestamp())
        if time // DAY == self._day or not self._track.paper_days:
            return
        if self._day < 0 and time <= self._start:  # a lock lasts to the end of its last candle
            PairLocks.lock_pair("*", datetime.fromtimestamp(self._start, UTC), "no bot", now=now)
        self._day = time // DAY
        closed = Trade.get_trades_proxy(is_open=False)
        self._meter.add_closed(_booked(closed[self._counted :], self._strategy))
        self._counted = len(closed)
        open_trades = _booked(Trade.get_trades_proxy(is_open=True), self._strategy)
        paper_days = self._track.paper_days
        measured = self._meter.measured(open_trades, time)
        missed, held = np.add(measured, self._earlier.on(paper_days.days))
        gate = paper_days.gate_so_far(missed, held, time)

        is_closed = not gate.opened[-1]
        if is_closed != self._strategy.gate_forces_exit:
            self._strategy.gate_forces_exit = is_closed
            self._lock = None
            self._follow(gate)
        if is_closed:
            self._lock_until_midnight(now)

    def shortfall(self, closed: list[LocalTrade]) -> Shortfall:
        """Return the shortfall that the gate was judged on, given all trades of the backtest."""
        others = _booked(closed[self._counted :], self._strategy)
        return self._meter.shortfall(others).plus(self._earlier)

    def _follow(self, gate: Gate) -> None:
        """Paper-trade under the gate so far, as if it stayed as it now is."""
        track = self._track
        followed = partial(track.followed, gate=gate)
        self._meter.follow(track.books.stretches(followed, track.comparable_costs))

    def _lock_until_midnight(self, now: datetime) -> None:
        """Lock all pairs for the day. It extends one lock, as each entry looks through all."""
        midnight = now.replace(hour=0, minute=0, second=0) + timedelta(days=1)
        self._lock = self._lock or PairLocks.lock_pair("*", now, "gate", now=now)
        self._lock.lock_end_time = midnight


class BacktestBooks:
    """Stores a run with freqtrade's own trades, once it has closed the last of them.

    A backtest that fails or is stopped never gets there, and leaves no run.
    """

    def __init__(
        self, recording: Recording, track: TrackRecord, strategy: AgentStrategy, candles: Frames
    ) -> None:
        self._recording = recording
        self._track = track
        self._strategy = strategy
        self._has_failed = False
        self._last_rows = {pair: frame.iloc[-1] for pair, frame in candles.items()}
        ends = {pair: row["date"].timestamp() for pair, row in self._last_rows.items()}
        self._last_candle = max(end for pair, end in ends.items() if end >= track.firsts[pair])
        self._gate = None
        if track.trade_when == RECORD and track.books.listings:
            terms = Terms.of(strategy.config)
            self._gate = DailyGate(track, strategy, terms.start, Shortfall(**terms.shortfall))

    def follow_backtester(self) -> None:
        """Wrap the strategy's callbacks. An override would not do: a user's need not call it."""
        strategy: Any = self._strategy
        users_loop_start = strategy.bot_loop_start
        users_order_filled = strategy.order_filled

        def order_filled(trade: LocalTrade, order: Order, **others: Any) -> None:
            closing = _closed_by(order, trade)
            try:
                users_order_filled(trade=trade, order=order, **others)
            finally:
                if closing:
                    with self._ending_on_failure():
                        self._publish_if_over(closing)

        def bot_loop_start(current_time: datetime, **others: Any) -> None:
            with self._ending_on_failure():
                backtested_pairs()  # without that list, slots would go otherwise than on paper
                if self._gate:
                    self._gate.begin_candle(current_time)
                if current_time.timestamp() >= self._last_candle:
                    # Only now, since freqtrade copies the trade for each call of such a callback.
                    strategy.order_filled = order_filled
                    self._publish_if_over(None)
            users_loop_start(current_time=current_time, **others)

        strategy.bot_loop_start = bot_loop_start

    def _publish_if_over(self, closing: LocalTrade | None) -> None:
        """Publish the run, unless a trade other than `closing` has yet to be closed.

        If an order that was resting fills after that, the run is published again.
        """
        if self._has_failed:
            return
        for trade in Trade.get_trades_proxy(is_open=True):
            if not (closing and trade.id == closing.id) and self._will_be_closed(trade):
                return
        closed = [*Trade.get_trades_proxy(is_open=False), *filter(None, [closing])]
        track = replace(self._track, booked=_booked(closed, self._strategy))
        shortfall = self._gate.shortfall(closed) if self._gate else track.measured_shortfall()
        self._recording.publish(replace(track, shortfall=shortfall))

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        """End the command on an error, which freqtrade would take for the strategy's, and go on.

        Under FreqUI's server the backtest does go on, but no run is stored.
        """
        try:
            yield
        except Exception as error:
            if self._has_failed:
                return
            self._has_failed = True
            if isinstance(error, OSError):
                trouble = file_trouble(error)
            else:
                logger.exception("freqai-ppo failed.")
                trouble = UserError("This backtest's gate or summary failed, so it is not stored.")
            if ends_with_process():
                stop_bot(trouble)
            logger.error(trouble)

    def _will_be_closed(self, trade: LocalTrade) -> bool:
        """Say whether the backtester can close a trade at its pair's last open.

        It rounds that to the price step of the trade's entry, and leaves out what does not fill.
        """
        row = self._last_rows[trade.pair]
        price = price_to_precision(row["open"], trade.price_precision, trade.precision_mode_price)
        return trade.has_open_position and row["low"] <= price <= row["high"]


def _closed_by(order: Order, trade: LocalTrade) -> LocalTrade | None:
    """Return a copy of the trade as the backtester is about to close it, if this order ends it."""
    if order.ft_order_side != trade.exit_side or order.safe_amount_after_fee != trade.amount:
        return None
    closing = deepcopy(trade)
    closing.close(order.ft_price, show_msg=False)
    return closing


def _booked(trades: Iterable[LocalTrade], strategy: AgentStrategy) -> list[BookedTrade]:
    return list(filter(None, (booked_trade(trade, strategy) for trade in trades)))
