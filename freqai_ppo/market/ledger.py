"""What freqtrade books for an action table, where each pair always has a stake.

One compiled loop, `_book_markets`, follows a table and applies the rules of `market/trade.py`.
Scores and importance come from here. `market/portfolio.py` adds a wallet's slots and money.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import exact_kernel
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import FLAT, Positions, Table, exposures, positions_of, settle
from freqai_ppo.market.trade import (
    CANDLE,
    RUIN,
    TRADE,
    candle_records,
    fill,
    gross_ratio,
    hold,
    is_kept,
    profit_ratio,
    rule,
    terms_record,
    unfunded_ratio,
    worth_of,
)

# A candle's action fills at the next open and earns until the open after that. So the last two
# candles have no row in a ledger.
UNREWARDED = 2

# A closed trade, with the meanings that `Ledger` gives
CLOSED = np.dtype(
    [
        ("entry", np.int64),
        ("exit", np.int64),
        ("ratio", float),
        ("unfunded", float),
        ("forced", np.int64),
        ("closing", np.int64),
    ]
)


@dataclass(frozen=True)
class Ledger:
    """The positions, returns and trades of one action table, from a flat start."""

    positions: Positions  # (candles - 2,)
    exposure: NDArray  # (candles - 2,), from -1 to 1
    returns: NDArray  # (candles - 2,), log return after all costs, as it accrues
    gross: NDArray  # (candles - 2,), the same before fees and funding
    funding: float  # its part of the log return
    entries: NDArray  # (trades,), the candle whose action opened the trade
    exits: NDArray  # (trades,), the first candle whose action no longer holds it
    ratios: NDArray  # (trades,), freqtrade's profit ratio
    unfunded: NDArray  # (trades,), the same without funding
    forced: NDArray  # (trades,), which of `trade.REASONS` ended it, or 0 for a signal
    closings: NDArray  # (trades,), the candle in which, or at whose open, it was closed

    @property
    def log_return(self) -> float:
        """The total log return, after all costs."""
        return float(self.returns.sum())

    @property
    def earned(self) -> NDArray:
        """The log returns after costs and before them: (2, candles - 2)."""
        return np.array([self.returns, self.gross])

    @property
    def trades(self) -> int:
        """The number of trades."""
        return len(self.entries)


def simulate(table: NDArray, prices: Prices, costs: Costs, levels: int = 0) -> Ledger:
    """Book an action table from a flat start, closing the last trade at the last open."""
    terms = terms_record(costs, sized=levels > 0)
    return _ledger(settle(table, levels), candle_records(prices), terms, levels)


def follow(exposure: NDArray, prices: Prices, fee: float) -> Ledger:
    """Book any target exposure for each candle, with no stop-loss and no liquidation."""
    sides = positions_of(np.sign(exposure).astype(int))
    table = np.column_stack([sides, sides, sides])
    candles = candle_records(prices)
    candles["weight"][1:] = np.abs(exposure[:-1])
    terms = terms_record(Costs(fee, liquidation=(np.inf, np.inf)), sized=True)
    return _ledger(table, candles, terms, levels=1)


def joined(ledgers: Sequence[Ledger], dates: NDArray | None) -> Ledger:
    """Combine several pairs' ledgers at equal stakes.

    Returns become the mean by date, and the other arrays hold each pair's in turn. `dates` numbers
    the date of each row of each ledger, and is None for a single ledger.
    """
    if dates is None:
        (only,) = ledgers
        return only
    whole: dict[str, Any] = {
        field.name: np.hstack([getattr(ledger, field.name) for ledger in ledgers])
        for field in fields(Ledger)
    }
    whole["returns"] = np.bincount(dates, whole["returns"]) / len(ledgers)
    whole["gross"] = np.bincount(dates, whole["gross"]) / len(ledgers)
    whole["funding"] = whole["funding"].mean()
    return Ledger(**whole)


def candle_returns(opens: NDArray) -> NDArray:
    """Return the log price change that each candle's action is exposed to: (candles - 2,)."""
    return np.diff(np.log(opens[1:]))


class Books:
    """Several markets, laid out once so that many tables can be booked on them.

    A table holds all markets, each from its row in `firsts`. `dates` are as in `joined`.
    """

    def __init__(
        self,
        markets: Sequence[tuple[Prices, Costs]],
        firsts: NDArray,
        dates: NDArray | None,
        levels: int = 0,
    ) -> None:
        rows = [len(prices.opens[:-UNREWARDED]) for prices, _ in markets]
        self._spans = np.column_stack([firsts, rows])
        self._terms = np.hstack([terms_record(costs, sized=levels > 0) for _, costs in markets])
        self._levels = levels
        self._dates = np.arange(sum(rows)) if dates is None else dates
        last_prices, _ = markets[-1]
        self._candles = np.zeros(firsts[-1] + len(last_prices.opens), CANDLE)
        for first, (prices, _) in zip(firsts, markets, strict=True):
            self._candles[first : first + len(prices.opens)] = candle_records(prices)

    def earned(self, table: Table) -> NDArray:
        """Return `Ledger.earned` for a settled table, as the mean over the markets by date."""
        _, earned, _ = _book(table, self._candles, self._terms, self._spans, self._levels)
        by_date = [np.bincount(self._dates, returns) for returns in earned]
        return np.array(by_date) / len(self._spans)


def _ledger(table: Table, candles: NDArray, terms: NDArray, levels: int) -> Ledger:
    """Book a settled table on one market."""
    rows = len(table[:-UNREWARDED])
    positions, earned, closed = _book(table, candles, terms, np.array([[0, rows]]), levels)
    exposure = exposures(levels)[positions] * candles["weight"][1 : rows + 1]
    return _assembled(positions, exposure, earned, closed)


def ledger_of(positions: Positions, exposure: NDArray, ratios: NDArray, closed: NDArray) -> Ledger:
    """Return the ledger of these rows and `CLOSED` trades.

    `ratios` is (2, rows): the profit ratio of each row's trade so far, after costs and before them.
    """
    log_worth = np.log(np.maximum(1 + ratios, RUIN))
    earned = np.diff(log_worth, prepend=0)
    earned[:, closed["entry"]] = log_worth[:, closed["entry"]]
    earned[:, positions == FLAT] = 0
    return _assembled(positions, exposure, earned, closed)


def _assembled(positions: Positions, exposure: NDArray, earned: NDArray, closed: NDArray) -> Ledger:
    with_funding = np.maximum(1 + closed["ratio"], RUIN)
    without_funding = np.maximum(1 + closed["unfunded"], RUIN)
    return Ledger(
        positions=positions,
        exposure=exposure,
        returns=earned[0],
        gross=earned[1],
        funding=float(np.log(with_funding / without_funding).sum()),
        entries=closed["entry"].copy(),
        exits=closed["exit"].copy(),
        ratios=closed["ratio"].copy(),
        unfunded=closed["unfunded"].copy(),
        forced=closed["forced"].copy(),
        closings=closed["closing"].copy(),
    )


def check_table(table: NDArray, candles: int, levels: int) -> None:
    """Refuse a table that would lead compiled code astray, since that checks no index."""
    positions = len(exposures(levels))
    highest = table.astype(np.int8, copy=False).view(np.uint8).max(initial=0)
    if len(table) > candles or not highest < table.shape[1] <= positions:
        raise ValueError(
            f"An action table of shape {table.shape}, with positions up to {highest}, does not "
            f"fit {candles} candles and {positions} positions."
        )


@rule
def note_closed(closed: Any, trade: Any, terms: Any, held_until: int) -> None:
    """Write down a trade that has ended. `held_until` is the row after its last candle's."""
    closed.entry = held_until - trade.age
    closed.exit = held_until
    closed.ratio = profit_ratio(trade, terms, True)
    closed.unfunded = unfunded_ratio(trade, terms)
    closed.forced = trade.forced
    # A stop fires within its candle, and a signal at the next one's open.
    closed.closing = held_until if trade.forced else held_until + 1


def _book(
    table: Table, candles: NDArray, terms: NDArray, spans: NDArray, levels: int
) -> tuple[Positions, NDArray, NDArray]:
    """Book each market, and return the positions, `Ledger.earned` and the closed trades.

    `spans` has each market's first row in the table and its number of ledger rows. The results
    hold each market's in turn.
    """
    check_table(table, len(candles), levels)
    if spans[-1].sum() > len(table):
        raise ValueError(f"An action table of {len(table)} rows is too short for its markets.")
    exposure_of = exposures(levels)
    by_position = np.require(table.T, np.int8, ["C", "W"])
    rows = spans[:, 1].sum()
    positions = np.empty(rows, np.int8)
    gains = np.empty((2, rows))
    closed = np.empty(rows, CLOSED)
    count = _book_markets(by_position, candles, terms, spans, exposure_of, positions, gains, closed)
    return positions, np.log(gains, out=gains), closed[:count]


@exact_kernel
def _book_markets(
    table: NDArray,
    candles: NDArray,
    terms_by_market: NDArray,
    spans: NDArray,
    exposure_of: NDArray,
    positions: NDArray,
    gains: NDArray,
    closed: NDArray,
) -> int:
    """Fill `positions`, `gains` and `closed`, and return the number of closed trades.

    `table` is (positions, candles). `gains` is (2, rows): the factors by which each row changes
    the trade's worth, after costs and before them. NumPy is quicker at their logarithms.
    """
    trades = np.zeros(len(spans), TRADE)
    count = 0
    written = 0  # the rows of earlier markets
    for market in range(len(spans)):
        trade = trades[market]
        terms = terms_by_market[market]
        first = spans[market, 0]
        rows = spans[market, 1]
        held = FLAT
        net_before = 1.0
        gross_before = 1.0
        for row in range(rows):
            decided = first + row  # the candle whose action this is
            position = table[held, decided]
            positions[written + row] = position
            if position == FLAT:
                gains[0, written + row] = 1.0
                gains[1, written + row] = 1.0
                continue

            fill(trade, exposure_of[position], candles[decided + 1], terms)
            is_wanted = is_kept(trade, exposure_of[table[FLAT, decided]])
            hold(trade, candles[decided + 1], candles[decided + 2], terms, is_wanted)
            # The exit fee belongs to a trade's last row, so the next action is read ahead.
            ends = (
                trade.forced > 0
                or row + 1 == rows
                or not is_kept(trade, exposure_of[table[position, decided + 1]])
            )
            ratio = profit_ratio(trade, terms, ends)
            net = worth_of(ratio)
            gross = worth_of(gross_ratio(trade, terms))
            gains[0, written + row] = net / net_before
            gains[1, written + row] = gross / gross_before
            net_before = net
            gross_before = gross
            held = position

            if ends:
                note_closed(closed[count], trade, terms, row + 1)
                count += 1
                # In a settled table, a reversal is also the action from flat.
                held = FLAT
                trade.side = 0.0
                net_before = 1.0
                gross_before = 1.0
        written += rows
    return count
