"""What a bot's strategy must know of freqtrade's loop, beside the candles."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from freqtrade.enums import SignalDirection
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from sqlalchemy import select

from freqai_ppo.evaluation.booked import WITHIN_CANDLE
from freqai_ppo.freqai.internals import trade_in_order
from freqai_ppo.freqai.slots import NO_RANKING, Signals
from freqai_ppo.freqai.wallet import money_before, slots_of
from freqai_ppo.live.alerts import Alerts
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import LONG, SHORT
from freqai_ppo.text import markdown_escaped

QUIET = 600  # seconds without a decision, and at least a candle, before the user hears of it
PATIENCE = 15  # seconds into a candle for which scarce slots wait for a pair that is late


class OpenTrade(NamedTuple):
    """The little that a bot needs to know of an open trade."""

    is_short: bool
    leverage: float


def open_trades() -> dict[str, OpenTrade]:
    """Return the open trades by pair. Loading them whole, with their orders, is slow."""
    query = select(Trade.pair, Trade.is_short, Trade.leverage).where(Trade.is_open.is_(True))
    rows = Trade.session.execute(query)
    return {pair: OpenTrade(is_short, leverage) for pair, is_short, leverage in rows}


def forced_out_since(time: int) -> list[Trade]:
    """Return the trades that a stop or the ROI table has ended since this Unix time."""
    is_recent = Trade.close_date >= datetime.fromtimestamp(time, UTC)
    query = select(Trade).where(is_recent, Trade.exit_reason.in_(WITHIN_CANDLE))
    return list(Trade.session.scalars(query))


def tell(strategy: IStrategy, text: str) -> None:
    """Send the user a message through freqtrade, escaped for Telegram if that is enabled."""
    if strategy.config.get("telegram", {}).get("enabled"):
        text = markdown_escaped(text)
    strategy.dp.send_msg(text, always_send=True)


def _is_reversing(pair: str, left: OpenTrade, strategy: IStrategy) -> bool:
    """Say whether a pair whose trade was closed has a signal to enter on the other side."""
    frame, _ = strategy.dp.get_analyzed_dataframe(pair, strategy.timeframe)
    side, _ = IStrategy.get_entry_signal(strategy, pair, strategy.timeframe, frame)
    return side == (SignalDirection.LONG if left.is_short else SignalDirection.SHORT)


def _free_slots(strategy: IStrategy, taken: int) -> float:
    """Return how many more trades there are both slots and stakes for."""
    slots = slots_of(strategy) - taken
    stake = strategy.config["stake_amount"]
    if stake == "unlimited" or not strategy.wallets:
        return slots
    return min(slots, strategy.wallets.get_available_stake_amount() // stake)


class LoopState:
    """The pairs whose signals must not count in this loop, and a watch on undecided trades."""

    def __init__(self) -> None:
        # Pairs with a trade as the loop began. freqtrade analyses them, still listed or not.
        self.held: dict[str, OpenTrade] = {}
        self._just_left: dict[str, OpenTrade] = {}  # in the loop before, and not yet asked to enter
        self.put_off: set[str] = set()  # whose newest candle awaits its decision
        self.signals = Signals()  # of each pair's newest candle
        self._candle = 0  # the Unix time at which the newest of them fill
        self._sides_at_close: dict[str, int] = {}  # by pair, of the trades that were open then
        self._ranking = NO_RANKING
        self._awaits_rivals = False
        self._undecided_since: dict[str, float] = {}  # by held pair, in Unix time
        self._alerts: Alerts | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether a decision or an entry is held back, so that a loop in a few seconds may act."""
        return bool(self.put_off) or self._awaits_rivals

    def begin_loop(self, pairs: list[str]) -> None:
        """Note which pairs have a trade, before freqtrade closes any. `pairs` are this loop's."""
        before = self.held
        self.held = open_trades()
        self._just_left = {
            pair: before[pair] for pair in before.keys() - self.held if pair in pairs
        }

    def rank_entries(self, pairs: list[str], strategy: IStrategy) -> None:
        """Rank the newest candle's entries, and have freqtrade try the strongest first."""
        fills = [self.signals.last_fill(pair) for pair in pairs]
        newest = max(fills, default=0)
        if newest > self._candle:
            self._candle = newest
            held = self.held.items()
            self._sides_at_close = {pair: SHORT if each.is_short else LONG for pair, each in held}
        self._ranking = self.signals.ranking(self._candle, pairs, self._sides_at_close, strategy)

        # A pair whose candle or decision is still to come may have the strongest entry.
        late = fills.count(self._candle - seconds_of(strategy.timeframe))
        are_scarce = len(self._ranking.convictions) + late > self._ranking.free
        self._awaits_rivals = late > 0 and are_scarce and time.time() < self._candle + PATIENCE
        try:
            trade_in_order(self._ranking.in_order(pairs))
        except LookupError:  # it must not end a bot that has trades to watch
            self._alerts_of(strategy).report(
                "order",
                "This freqtrade cannot be told which entries are strongest, so its slots go by the "
                "whitelist's order, unlike the paper trades'. Upgrade freqai-ppo.",
            )

    def may_take_slot(self, pair: str, strategy: IStrategy) -> bool:
        """Say whether a pair may enter, or the free slots are kept for other pairs.

        The backtester reverses a trade at once, before it looks at any other pair, unless stronger
        entries outrank it. A stop or the ROI table frees slot and money only for the next candle.
        """
        outranked = self._ranking.outranked
        if self._awaits_rivals or pair in outranked:
            return False
        ended = forced_out_since(self._candle)
        if ended and not money_before(ended, strategy).stake:
            return False
        forced_out = [trade.pair for trade in ended]
        trades = open_trades()
        taken = len(trades) + len(forced_out)
        if pair in forced_out or taken >= slots_of(strategy):
            return False
        left = self._just_left.pop(pair, None)
        if left and _is_reversing(pair, left, strategy):
            return True
        gone = {**self._just_left, **self.held}
        reversing = [
            other
            for other in gone.keys() - trades - outranked - set(forced_out)
            if _is_reversing(other, gone[other], strategy)
        ]
        return not reversing or _free_slots(strategy, taken) > len(reversing)

    def end_analysis(self, strategy: IStrategy) -> None:
        """Tell the user of an open trade that has long had no decision.

        If a pair's candles stop, or its strategy fails, freqtrade only logs it.
        """
        alerts = self._alerts_of(strategy)
        now = time.time()
        step = seconds_of(strategy.timeframe)
        for pair in {*self.held, *self._undecided_since}:
            frame, _ = strategy.dp.get_analyzed_dataframe(pair, strategy.timeframe)
            is_current = not frame.empty and frame["date"].iat[-1].timestamp() + 2 * step > now
            if is_current or pair not in self.held:
                self._undecided_since.pop(pair, None)
                alerts.clear(pair)
            elif now - self._undecided_since.setdefault(pair, now) >= max(step, QUIET):
                alerts.report(
                    pair,
                    f"{pair} has an open trade, and gets no decisions: its candles have stopped, "
                    "or the strategy fails on them, as the log says. Only its stop-loss can close "
                    "it. Mend the cause, or force its exit.",
                )

    def _alerts_of(self, strategy: IStrategy) -> Alerts:
        if not self._alerts:
            self._alerts = Alerts(partial(tell, strategy))
        return self._alerts
