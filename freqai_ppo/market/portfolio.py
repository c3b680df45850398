"""The ledger of all pairs together, whose trades compete for a wallet's slots and money.

It follows freqtrade's backtester: date by date, first the pairs with a trade, oldest first, and
then the others by their conviction, as `freqai/slots.py` has it do. The rules for each trade are
those of `market/trade.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.compiling import exact_kernel
from freqai_ppo.market.ledger import CLOSED, UNREWARDED, Ledger, check_table, ledger_of, note_closed
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.risk import stake_share
from freqai_ppo.market.table import FLAT, LONG, SHORT, exposures
from freqai_ppo.market.trade import (
    TRADE,
    candle_records,
    fill,
    gross_ratio,
    hold,
    is_kept,
    profit_ratio,
    rule,
    sell_at_open,
    terms_record,
)
from freqai_ppo.market.wallet import LeastOrder, Wallet, next_stake, wallets_at

_WALLET = np.dtype(
    [
        ("capital", float),
        ("tradable", float),
        ("stake", float),  # 0 is "unlimited"
        ("least_last_stake", float),
        ("slots", np.int64),
        ("has_hindsight", bool),
    ],
    align=True,
)
# What an entry that is decided on a candle asks of the wallet
_ENTRY = np.dtype(
    [
        ("signals", np.int8),  # as `of_signals` has them
        ("conviction", np.float32),
        ("share", float),  # of the usual stake
        ("least", float),  # the full stake below which the share does not take it
    ],
    align=True,
)
# A market while it is booked
_STATE = np.dtype(
    [
        ("decided", np.int64),  # the candle whose action is to be carried out next
        ("end", np.int64),  # the candle after its last ledger row
        ("keeps_slot", bool),
        # Of its open trade
        ("position", np.int8),
        ("terms", np.int64),  # the number of those that held at its entry
        ("turn", np.int64),  # it is served before the trades that were opened later
        ("stake", float),  # the full stake, in the wallet's currency
        ("share", float),  # that over the usual stake
        ("margin", float),  # what it ties up of its stake
    ],
    align=True,
)
_ROW = np.dtype([("position", np.int8), ("ratio", float), ("gross", float)], align=True)
_TRADED_FIELDS = ("stake", "share", "entry_price", "exit_price")
_TRADED = np.dtype([*CLOSED.descr, *((name, float) for name in _TRADED_FIELDS)])
_NO_TURN = 2**62
_next_stake = rule(next_stake)


@dataclass(frozen=True)
class Listing:
    """One pair's consecutive candles, as a portfolio trades them."""

    pair: str
    times: NDArray  # (candles,), Unix time
    prices: Prices
    ticks: NDArray  # (candles,), as in `CANDLE`
    entry_signals: NDArray  # (candles,), as `of_signals` has them
    claims: NDArray  # (candles,), of `CLAIM`
    levels: int
    costs: Sequence[Costs]  # each that holds at some time
    costs_by_candle: NDArray  # (candles,), which of them an entry decided there keeps
    # Its candles end, as at a delisting. freqtrade then leaves its trade in its slot for good.
    keeps_slot: bool = False


class Traded(NamedTuple):
    """What a portfolio made of one listing."""

    ledger: Ledger
    # Each (trades,)
    stakes: NDArray  # the full stake, in the wallet's currency
    shares: NDArray  # that over the wallet's usual stake
    entry_prices: NDArray  # the mean, where a trade was added to
    exit_prices: NDArray


class Portfolio:
    """Listings and their wallets, laid out once so that many sets of tables can be booked."""

    def __init__(
        self, listings: Sequence[Listing], wallets: Sequence[Wallet], last_candle: float = np.inf
    ) -> None:
        """Lay out the candles. `wallets` are oldest first, and each holds from its `since`.

        As in the backtester, no trade opens on the `last_candle`, which is a Unix time.
        """
        self.listings = listings
        self._firsts = np.cumsum([0, *(len(listing.times) for listing in listings)])
        self._candles = np.concatenate([_candles_of(listing) for listing in listings])
        self._entries = np.concatenate([_entries_of(listing, wallets) for listing in listings])

        # A market has a turn on each open at which an action fills, and one to close its trade.
        fills = [listing.times[1:] for listing in listings]
        times = np.concatenate(fills)
        markets = np.repeat(np.arange(len(listings)), list(map(len, fills)))
        wallet_numbers = wallets_at(wallets, times)
        ranks = np.array([_ranks(listings, wallet) for wallet in wallets])
        order = np.lexsort([ranks[wallet_numbers, markets], times])
        convictions = np.delete(self._entries["conviction"], self._firsts[1:] - 1)
        self._queue = markets[order][np.lexsort([-convictions[order], times[order]])]
        date_starts = np.flatnonzero(np.diff(times[order], prepend=-np.inf))
        self._date_bounds = np.append(date_starts, len(times))
        firsts_of_date = order[date_starts]
        records = np.array([_wallet_fields(wallet) for wallet in wallets], _WALLET)
        self._wallets = records[wallet_numbers[firsts_of_date]]  # by date
        self._wallets["slots"][times[firsts_of_date] >= last_candle] = 0

    def book(
        self, tables: Sequence[NDArray], costs: Sequence[Sequence[Costs]], *, compounding: bool
    ) -> list[Traded]:
        """Book a table for each listing, as it is: an exit and an entry need not go together.

        `costs` stand in for each listing's own. Without `compounding`, no profit or loss changes
        what the wallet can stake.
        """
        positions = max(table.shape[1] for table in tables)
        actions = np.full((len(self._candles), positions), FLAT, np.int8)
        exposure_of = np.zeros((len(tables), positions))
        states = np.zeros(len(tables), _STATE)
        terms: list[NDArray] = []
        terms_by_candle = []
        for market, (listing, table) in enumerate(zip(self.listings, tables, strict=True)):
            check_table(table, len(listing.times), listing.levels)
            first = self._firsts[market]
            rows = table[: len(listing.times) - UNREWARDED]
            actions[first : first + len(rows), : table.shape[1]] = rows
            shares = exposures(listing.levels)[:positions]
            exposure_of[market, : len(shares)] = shares
            terms_by_candle.append(len(terms) + listing.costs_by_candle)
            terms += [terms_record(each, sized=listing.levels > 0) for each in costs[market]]
        states["decided"] = self._firsts[:-1]
        states["end"] = self._firsts[1:] - UNREWARDED
        states["keeps_slot"] = [listing.keeps_slot for listing in self.listings]
        states["turn"] = _NO_TURN

        rows = np.zeros(len(self._candles), _ROW)
        closed = np.empty(len(self._candles), _TRADED)
        count = _book_dates(
            self._queue.copy(),
            self._date_bounds,
            self._wallets,
            compounding,
            states,
            actions,
            self._entries,
            exposure_of,
            self._candles,
            np.concatenate(terms),
            np.concatenate(terms_by_candle),
            rows,
            closed,
        )
        closed = closed[np.argsort(closed["entry"][:count])]
        by_market = np.split(closed, np.searchsorted(closed["entry"], self._firsts[1:-1]))
        return [self._traded(market, rows, trades) for market, trades in enumerate(by_market)]

    def _traded(self, market: int, all_rows: NDArray, closed: NDArray) -> Traded:
        """Return one market's part of the results, with its own rows numbered from zero."""
        first = self._firsts[market]
        rows = all_rows[first : self._firsts[market + 1] - UNREWARDED]
        closed["entry"] -= first
        closed["exit"] -= first
        closed["closing"] -= first
        positions = rows["position"].copy()
        exposure = exposures(self.listings[market].levels)[positions]
        ledger = ledger_of(positions, exposure, np.array([rows["ratio"], rows["gross"]]), closed)
        return Traded(ledger, *(closed[name] for name in _TRADED_FIELDS))


def _candles_of(listing: Listing) -> NDArray:
    candles = candle_records(listing.prices)
    candles["ticks"] = listing.ticks
    return candles


def _entries_of(listing: Listing, wallets: Sequence[Wallet]) -> NDArray:
    """Return a listing's `_ENTRY` for each candle, in the wallet that holds when it would fill."""
    next_candles = np.minimum(np.arange(len(listing.times)) + 1, len(listing.times) - 1)
    numbers = wallets_at(wallets, listing.times[next_candles])
    targets = np.array([wallet.most_volatility for wallet in wallets])[numbers]
    orders = [wallet.least_orders.get(listing.pair, LeastOrder()) for wallet in wallets]
    values, coins = np.array([(order.value, order.coins) for order in orders])[numbers].T
    least_values = np.maximum(values, coins * listing.prices.opens[next_candles])
    leverages = np.array([costs.leverage for costs in listing.costs])[listing.costs_by_candle]

    entries = np.empty(len(listing.times), _ENTRY)
    entries["signals"] = listing.entry_signals
    entries["conviction"] = listing.claims["conviction"]
    entries["share"] = stake_share(listing.claims["volatility"], targets)
    # With sizing, each step is an order.
    entries["least"] = least_values / leverages * max(listing.levels, 1)
    return entries


def _wallet_fields(wallet: Wallet) -> tuple:
    stake = wallet.stake or 0.0
    money = (wallet.capital, wallet.tradable, stake, wallet.least_last_stake)
    return *money, wallet.slots, wallet.has_hindsight


def _ranks(listings: Sequence[Listing], wallet: Wallet) -> list[int]:
    """Return each listing's place in the wallet's whitelist. One that is not on it comes last."""
    places = {pair: place for place, pair in enumerate(wallet.pairs)}
    return [places.get(listing.pair, len(places)) for listing in listings]


@exact_kernel
def _book_dates(
    queue: NDArray,
    date_bounds: NDArray,
    wallets: NDArray,
    compounding: bool,
    states: NDArray,
    actions: NDArray,
    entries: NDArray,
    exposure_of: NDArray,
    candles: NDArray,
    all_terms: NDArray,
    terms_by_candle: NDArray,
    rows: NDArray,
    closed: NDArray,
) -> int:
    """Fill `rows` and `closed`, and return the number of closed trades.

    `queue` has each date's markets in the order of their claims to a slot, between that date's
    `date_bounds`, and `wallets` each date's wallet. Arrays by candle hold each market's in turn.
    """
    trades: NDArray = np.zeros(len(states), TRADE)
    opened = 0
    exits = 0
    slots_taken = 0
    earned = 0.0
    for date in range(len(wallets)):
        wallet = wallets[date]
        markets = queue[date_bounds[date] : date_bounds[date + 1]]
        free = wallet.slots - slots_taken
        least_conviction = _last_to_get_a_slot(markets, free, states, actions, entries, exposure_of)
        _open_trades_first(markets, states)
        # Of this candle's forced exits, which no entry at its open can count on
        late_slots = 0
        late_margin = 0.0
        late_profit = 0.0
        for market in markets:
            state = states[market]
            trade = trades[market]
            decided = state.decided
            state.decided += 1
            entry = entries[decided]
            if_flat = actions[decided, FLAT]
            entry_side = np.sign(exposure_of[market, if_flat])

            # A second round opens the other side, if the first has closed a trade.
            for _ in range(2):
                side_before = trade.side
                position = actions[decided, state.position]
                if side_before == 0:
                    if entry_side == 0 or slots_taken >= wallet.slots:
                        break
                    usual = _stake(wallet, earned, late_margin, states)
                    if usual <= 0:
                        break
                    state.share = min(max(entry.share, entry.least / usual), 1.0)
                    state.stake = usual * state.share
                    state.terms = terms_by_candle[decided]
                    state.turn = opened
                    opened += 1
                    slots_taken += 1

                terms = all_terms[state.terms]
                exposure = exposure_of[market, position]
                stays = side_before == 0 or is_kept(trade, exposure)
                if stays:
                    fill(trade, exposure, candles[decided + 1], terms)
                    is_wanted = entry.signals & (LONG if trade.side > 0 else SHORT) > 0
                    hold(trade, candles[decided + 1], candles[decided + 2], terms, is_wanted)
                    state.position = position
                    state.margin = state.stake * trade.stake
                else:
                    sell_at_open(trade, candles[decided + 1])

                ends = trade.forced > 0 or not stays
                is_outranked = not stays and entry.conviction < least_conviction
                is_unforeseen = stays and not wallet.has_hindsight
                may_reverse = not (is_outranked or is_unforeseen)
                reverses = ends and side_before * entry_side < 0 and may_reverse
                # An exit at this open, or one before another trade here, ends the row before.
                row = decided if stays and not reverses else decided - 1
                if row == decided:
                    rows[row].position = position
                rows[row].ratio = profit_ratio(trade, terms, ends)
                rows[row].gross = gross_ratio(trade, terms)
                if not ends:
                    break

                _note(closed[exits], trade, terms, state, decided + stays, row)
                exits += 1
                if not (state.keeps_slot and decided == state.end):
                    profit = state.stake * _stakes_made(trade, terms) if compounding else 0.0
                    if is_unforeseen:
                        late_slots += 1
                        late_margin += state.margin
                        late_profit += profit
                    else:
                        slots_taken -= 1
                        earned += profit
                    state.margin = 0.0
                trade.side = 0.0
                state.position = FLAT
                state.turn = _NO_TURN
                if not reverses:
                    break
        slots_taken -= late_slots
        earned += late_profit
    return exits


@rule
def _last_to_get_a_slot(
    markets: NDArray,
    free: int,
    states: NDArray,
    actions: NDArray,
    entries: NDArray,
    exposure_of: NDArray,
) -> float:
    """Return the conviction of the weakest entry that gets a slot, or 0 if slots are left over.

    The markets come strongest first. `free` counts the slots before this date's exit signals.
    """
    for market in markets:
        state = states[market]
        is_stuck = state.keeps_slot and state.decided == state.end
        if _is_leaving(state, actions, exposure_of[market]) and not is_stuck:
            free += 1
    for market in markets:
        state = states[market]
        held = exposure_of[market, state.position]
        wanted = exposure_of[market, actions[state.decided, FLAT]]
        reverses = held * wanted < 0 and _is_leaving(state, actions, exposure_of[market])
        if reverses or (held == 0 and wanted != 0):
            free -= 1
            if free == 0:
                return entries[state.decided].conviction
    return 0.0


@rule
def _is_leaving(state: Any, actions: NDArray, by_position: NDArray) -> bool:
    """Say whether a market has a trade that its next action ends."""
    held = by_position[state.position]
    return held != 0 and held * by_position[actions[state.decided, state.position]] <= 0


@rule
def _open_trades_first(markets: NDArray, states: NDArray) -> None:
    """Sort the markets by their turns. An insertion sort keeps the order of those with none."""
    for place in range(1, len(markets)):
        market = markets[place]
        goes_to = place
        while goes_to and states[markets[goes_to - 1]].turn > states[market].turn:
            markets[goes_to] = markets[goes_to - 1]
            goes_to -= 1
        markets[goes_to] = market


@rule
def _stake(wallet: Any, earned: float, late_margin: float, states: NDArray) -> float:
    """Return the full stake that the wallet gives a new trade, or 0 if it has too little left."""
    total = (wallet.capital + earned) * wallet.tradable
    free = total - late_margin
    for market in range(len(states)):
        free -= states[market].margin
    return _next_stake(total, free, wallet.stake, wallet.slots, wallet.least_last_stake)


@rule
def _stakes_made(trade: Any, terms: Any) -> float:
    """Return a closed trade's profit in full stakes. Unsized, its ratio is over its fee too."""
    ratio = profit_ratio(trade, terms, True)
    return ratio if terms.sized else ratio * (1 + trade.side * terms.per_order)


@rule
def _note(closed: Any, trade: Any, terms: Any, state: Any, held_until: int, last_row: int) -> None:
    """Write down a trade that has ended. `held_until` is the row after its last candle's."""
    note_closed(closed, trade, terms, held_until)
    closed.exit = last_row + 1
    closed.stake = state.stake
    closed.share = state.share
    closed.entry_price = trade.entry
    closed.exit_price = trade.entry * trade.growth
