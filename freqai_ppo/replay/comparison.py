"""A rehearsed bot's trades beside its backtest's, and why an entry is in only one of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.booked import BY_CUSTOM_EXIT, BookedTrade
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.text import joined, listed, moment, printable, when

BOT = "bot"
BACKTEST = "backtest"
_AT_THE_END = "force_exit"  # the backtester's reason for closing what is left
# Of `rules_of`, those that can refuse an entry or an exit
_REFUSING_ENTRIES = ("confirm_trade_entry", "custom_stake_amount", "protections")
_REFUSING_EXITS = ("confirm_trade_exit", "exit_profit_only")
# By why a column has other values in the bot, how a sentence says so
FAULTS = {
    "future": "sees the future",
    "history": "depends on where the history starts",
    "column": "has other values in a bot",
}


@dataclass(frozen=True)
class OddColumn:
    """A feature or an indicator whose values in the bot were not the backtest's."""

    name: str
    is_feature: bool
    fault: str  # a key of FAULTS
    # By pair and candle, the difference in standard deviations. It is infinite where one has NaN.
    sizes: Mapping[tuple[str, int], float]

    @property
    def sentence(self) -> str:
        """What is wrong with it."""
        kind = "feature" if self.is_feature else "indicator"
        return f"The {kind} {printable(self.name)} {FAULTS[self.fault]}."


class Trade(NamedTuple):
    """A trade, dated by the opens of its candles in Unix time."""

    opened: int
    pair: str
    side: str  # long or short
    closed: float  # infinite if it was still open at the end
    booked: BookedTrade

    @property
    def entry(self) -> tuple[int, str, str]:
        """What two trades share if they count as the same."""
        return self.opened, self.pair, self.side

    @property
    def is_closed(self) -> bool:
        """Whether it was closed before the end."""
        return math.isfinite(self.closed)

    def keeps_slot(self, time: int) -> bool:
        """Say whether it is older than the candle at this time, and keeps its slot through it."""
        ends_within = self.closed == time and self.booked.was_forced
        return self.opened < time and (self.closed > time or ends_within)


class Decision(NamedTuple):
    """What a run made of one pair's candle, step by step."""

    agent: str  # its fingerprint
    trained_until: datetime
    table: list[int]
    signals: list[int]  # after the strategy's own code
    followed: list[int]  # after `trade_when`
    conviction: float


class Run:
    """The bot's or the backtest's trades and decisions, up to a Unix time."""

    def __init__(self, name: str, track: TrackRecord, end: int) -> None:
        self.name = name
        self.track = track
        self.step = track.windows[0].step
        trades = (self._dated(booked, end) for booked in track.booked or ())
        self.trades = {trade.entry: trade for trade in trades if trade.opened < end}

    @property
    def profit(self) -> float:
        """That of its closed trades."""
        return sum(trade.booked.profit or 0 for trade in self.trades.values() if trade.is_closed)

    def decision(self, pair: str, candle: int) -> Decision | None:
        """Return what was decided on the candle at this Unix time, if any agent was there."""
        for window in self.track.windows:
            if window.record.pair == pair and candle in window.decision_times:
                row = window.decision_times.searchsorted(candle)
                return Decision(
                    agent=window.record.fingerprint,
                    trained_until=window.record.window.end,
                    table=window.table[row].tolist(),
                    signals=window.final_signals[row].tolist(),
                    followed=self.track.followed(window)[row].tolist(),
                    conviction=float(window.final_claims["conviction"][row]),
                )
        return None

    def _dated(self, booked: BookedTrade, end: int) -> Trade:
        origin = int(self.track.windows[0].times[0])
        opened, last = (
            order.time - (order.time - origin) % self.step
            for order in (booked.orders[0], booked.orders[-1])
        )
        is_open = booked.is_open or last >= end or booked.reason == _AT_THE_END
        side = "long" if booked.orders[0].coins > 0 else "short"
        return Trade(opened, booked.pair, side, math.inf if is_open else last, booked)


class Cause(NamedTuple):
    """Why the two runs parted."""

    kind: str
    sentence: str


class OddEntry(NamedTuple):
    """A trade that only one of the two runs opened."""

    trade: Trade
    made_by: Run
    missed_by: Run


class Exit(NamedTuple):
    """How the two runs closed a trade that both opened."""

    bot: Trade
    backtest: Trade

    @property
    def price_gain(self) -> float:
        """By how much the bot's price was better, as a share of the backtest's."""
        ratio = self.bot.booked.orders[-1].price / self.backtest.booked.orders[-1].price
        return ratio - 1 if self.bot.side == "long" else 1 - ratio

    @property
    def profit_gain(self) -> float:
        """The bot's profit less the backtest's."""
        return (self.bot.booked.profit or 0) - (self.backtest.booked.profit or 0)


@dataclass(frozen=True)
class Comparison:
    """A bot and a backtest over the same dates, trade by trade."""

    bot: Run
    backtest: Run
    start: int  # Unix time
    end: int
    odd_columns: Sequence[OddColumn]
    # By each pair and candle on which the bot asked an agent, the features that could sway it
    in_use: Mapping[tuple[str, int], frozenset[str]]

    @cached_property
    def odd_entries(self) -> list[OddEntry]:
        """The entries that differ, oldest first."""
        entries = [
            OddEntry(trade, made_by, missed_by)
            for made_by, missed_by in ((self.backtest, self.bot), (self.bot, self.backtest))
            for entry, trade in made_by.trades.items()
            if entry not in missed_by.trades
        ]
        return sorted(entries, key=lambda odd: odd.trade.opened)

    @cached_property
    def exits(self) -> list[Exit]:
        """The exits of the trades that both opened and closed, oldest first."""
        shared = sorted(self.bot.trades.keys() & self.backtest.trades)
        exits = (Exit(self.bot.trades[entry], self.backtest.trades[entry]) for entry in shared)
        return [each for each in exits if each.bot.is_closed and each.backtest.is_closed]

    def cause_of(self, odd: OddEntry) -> Cause:
        """Return the first step, from the features to the order, at which the runs parted."""
        return (
            self._other_signal(odd.trade.pair, odd.trade.opened)
            or self._earlier_trade(odd)
            or self._no_slot(odd)
            or self._no_order(odd.missed_by, "entry", _REFUSING_ENTRIES)
        )

    def _other_signal(self, pair: str, fill: int) -> Cause | None:
        """Return why the signals for the orders at this Unix time differ, if they do."""
        candle = fill - self.bot.step
        bots = self.bot.decision(pair, candle)
        backtests = self.backtest.decision(pair, candle)
        if not bots or (pair, candle) not in self.in_use:
            return Cause("no_decision", "The bot had no decision for it, and its log says why.")
        if not backtests or candle < self.backtest.track.firsts.get(pair, 0):
            return Cause("no_decision", "The pair is too new for the backtester to trade it.")
        if (bots.signals, bots.followed) == (backtests.signals, backtests.followed):
            return None

        features = self._suspects(pair, candle, is_feature=True)
        is_missing = features and math.isinf(features[0].sizes[pair, candle])
        if features and (is_missing or bots.table != backtests.table):
            return _blamed(features)
        if bots.table != backtests.table:
            return _other_agent(bots, backtests)
        if bots.signals == backtests.signals:
            rule = "The gate" if self.bot.track.trade_when == RECORD else "The verdict"
            return Cause("gate", f"{rule} let only one of the two trade on that day.")
        indicators = self._suspects(pair, candle, is_feature=False)
        if indicators:
            return _blamed(indicators)
        return Cause("signals", "Your signal methods make other signals of the same predictions.")

    def _earlier_trade(self, odd: OddEntry) -> Cause | None:
        """Return why the run that missed an entry still held the pair, if it did."""
        trade, made_by, missed_by = odd
        for held in missed_by.trades.values():
            # freqtrade enters no side on the candle on which it has left that side.
            is_locked = held.closed == trade.opened and held.side == trade.side
            if held.pair == trade.pair and (is_locked or held.keeps_slot(trade.opened)):
                return self._held_by_one(held, missed_by, made_by)
        return None

    def _no_slot(self, odd: OddEntry) -> Cause | None:
        """Return who had the slots of the run that missed an entry, if none was left for it."""
        trade, made_by, missed_by = odd
        candle = trade.opened - self.bot.step

        def conviction(pair: str) -> float:
            decision = missed_by.decision(pair, candle)
            return decision.conviction if decision else 0.0

        rivals = [
            other
            for other in missed_by.trades.values()
            if other.keeps_slot(trade.opened)
            or (other.opened == trade.opened and conviction(other.pair) >= conviction(trade.pair))
        ]
        if len(rivals) < missed_by.track.wallets[0].slots:
            return None
        pairs = listed([rival.pair for rival in rivals])
        sentence = f"The {missed_by.name} had given its slots to {pairs}."
        for rival in rivals:
            twin = made_by.trades.get(rival.entry)
            if twin and rival.opened < trade.opened and not twin.keeps_slot(trade.opened):
                root = self._held_by_one(rival, missed_by, made_by)
                kind = root.kind if root.kind in FAULTS else "slot"
                return Cause(kind, f"{sentence} {root.sentence}")
            if not twin and rival.opened == trade.opened:
                for pair in (trade.pair, rival.pair):
                    features = self._misranking(pair, candle)
                    if features:
                        root = _blamed(features)
                        return Cause(root.kind, f"{sentence} {root.sentence}")
        return Cause("slot", sentence)

    def _misranking(self, pair: str, candle: int) -> list[OddColumn]:
        """Return the features by which an entry has another conviction in the bot, if it has."""
        bots = self.bot.decision(pair, candle)
        backtests = self.backtest.decision(pair, candle)
        if bots and backtests and math.isclose(bots.conviction, backtests.conviction, rel_tol=1e-4):
            return []
        return self._suspects(pair, candle, is_feature=True)

    def _held_by_one(self, held: Trade, holder: Run, other: Run) -> Cause:
        """Return why one run held a trade at a time when the other did not."""
        twin = other.trades.get(held.entry)
        if not twin:
            text = f"Only the {holder.name} had entered on {when(held.opened)}, and it still held."
            return Cause("earlier_entry", text)
        closed = int(min(twin.closed, held.closed))
        left = (
            f"Only the {other.name} had left {printable(held.pair)} on {when(closed)}, by "
            f"{printable(twin.booked.reason)}"
        )
        if twin.booked.was_forced:
            return Cause("fill", f"{left}: they see a candle's prices in different ways.")
        if twin.booked.rule == BY_CUSTOM_EXIT:
            return Cause("callback", f"{left}: your custom_exit answered them differently.")
        cause = self._other_signal(held.pair, closed)
        cause = cause or self._no_order(holder, "exit", _REFUSING_EXITS)
        return Cause(cause.kind, f"{left}. {cause.sentence}")

    def _no_order(self, run: Run, order: str, refusing: Sequence[str]) -> Cause:
        """Return why a run did not follow a signal that it had."""
        rules = self.backtest.track.origin.settings.get("rules", ())
        callbacks = [name for name in refusing if name in rules]
        had_signal = f"The {run.name} had the {order} signal too"
        if callbacks:
            return Cause("callback", f"{had_signal}, which {joined(callbacks, 'or')} refused.")
        if "limit orders" in rules:
            return Cause("fill", f"{had_signal}, and its limit order did not fill on that candle.")
        return Cause("fill", f"{had_signal}, and no order filled, as when money is short.")

    def _suspects(self, pair: str, candle: int, *, is_feature: bool) -> list[OddColumn]:
        """Return the features, or the indicators, that differ on a pair's candle, largest first.

        A feature that the agent ignores counts only where it has no value, which stops the agent.
        """

        def counts(column: OddColumn) -> bool:
            size = column.sizes.get((pair, candle))
            if not size or column.is_feature != is_feature:
                return False
            return not is_feature or math.isinf(size) or column.name in self.in_use[pair, candle]

        columns = filter(counts, self.odd_columns)
        return sorted(columns, key=lambda column: -column.sizes[pair, candle])


def _blamed(suspects: Sequence[OddColumn]) -> Cause:
    """Return the cause that names these columns. Any of them may have tipped the decision."""
    first, *others = suspects
    if not others:
        return Cause(first.fault, first.sentence)
    names = listed([column.name for column in others])
    return Cause(first.fault, f"{first.sentence} Or it was another that differs there: {names}.")


def _other_agent(bots: Decision, backtests: Decision) -> Cause:
    """Return why the two agents answer the same features differently."""
    if bots.trained_until != backtests.trained_until:
        return Cause(
            "agent",
            f"The bot's agent was trained up to {moment(bots.trained_until)}, and the backtest's "
            f"up to {moment(backtests.trained_until)}. See live_retrain_hours.",
        )
    if bots.agent != backtests.agent:
        return Cause("agent", "The two agents learnt from other candles, features or funding.")
    return Cause("agent", "The same agent was undecided, so that rounding tipped it.")
