"""A rehearsal's comparison, as text and as JSON."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np

from freqai_ppo.config.keys import RECORD
from freqai_ppo.market.candles import DAY
from freqai_ppo.replay.comparison import Comparison, Exit, OddColumn, Trade
from freqai_ppo.text import Rows, block, columns, count, day, money, printable, when, wrapped

EXPLAINED = 5  # entries whose cause the text gives. Later ones mostly follow from those.
_EXPLAINED_IN_JSON = 100
_BY_SIGNAL = "a signal"
_FIXES = {
    "future": "Its backtest means nothing: compute it from earlier candles alone.",
    "history": "Give it a fixed lookback, or raise startup_candle_count.",
    "column": "Look for what it reads beside the candles, or for randomness.",
}


def comparison_text(comparison: Comparison) -> str:
    """Return the verdict, the totals, what differs and why, and the exits."""
    bot = comparison.bot
    pairs = count(len(bot.track.pairs), "pair")
    title = f"Rehearsal  {day(comparison.start)} to {day(comparison.end)}  {pairs}"
    parts = [
        [*wrapped(_verdict(comparison)), *wrapped(_gate_sentence(comparison))],
        _totals(comparison),
        _entry_lines(comparison),
        _column_lines(comparison),
        _exit_lines(comparison),
    ]
    lines = [line for part in filter(None, parts) for line in (*part, "")]
    return block(title, lines[:-1])


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    """Return the same figures for a program, with more entries and every exit that differs."""
    odd_entries = comparison.odd_entries
    first_entries = []
    for odd in odd_entries[:_EXPLAINED_IN_JSON]:
        cause = comparison.cause_of(odd)
        why = {"only_in": odd.made_by.name, "cause": cause.kind, "explanation": cause.sentence}
        first_entries.append(_entry_json(odd.trade) | why)
    return {
        "version": 1,
        "trades": len(comparison.bot.trades),
        "backtest_trades": len(comparison.backtest.trades),
        "differing_entries": len(odd_entries),
        "profit_abs": comparison.bot.profit,
        "backtest_profit_abs": comparison.backtest.profit,
        "continues_backtest": bool(comparison.bot.track.earlier),
        "first_differing_entries": first_entries,
        "differing_columns": [
            {"name": column.name, "is_feature": column.is_feature, "cause": column.fault}
            for column in comparison.odd_columns
        ],
        "differing_exits": [_exit_json(each) for each in comparison.exits if _differs(each)],
    }


def _verdict(comparison: Comparison) -> str:
    trades = len(comparison.backtest.trades)
    differing = len(comparison.odd_entries)
    if differing:
        by_bot = sum(odd.made_by is comparison.bot for odd in comparison.odd_entries)
        return (
            f"ENTRIES DIFFER: the bot missed {differing - by_bot} of the backtest's {trades}, and "
            f"made {by_bot} that the backtest did not."
        )
    if not trades:
        return "NO TRADES: neither the bot nor the backtest made any, so this shows little."
    return f"SAME ENTRIES: the bot made the backtest's {count(trades, 'trade')}, and no other."


def _gate_sentence(comparison: Comparison) -> str:
    """Say how long the bot's gate was open, and on what record. Without a gate, say nothing."""
    track = comparison.bot.track
    if track.trade_when != RECORD:
        return ""
    is_open = track.gate.allows(np.arange(comparison.start, comparison.end, DAY))
    sentence = f"The gate was open on {is_open.sum()} of {count(len(is_open), 'day')}."
    if track.earlier:
        began = min(int(window.times[0]) for window in track.earlier)
        return f"{sentence} The bot continued your backtest's record, which begins on {day(began)}."
    return (
        f"{sentence} The bot began with no record, as it found no backtest of this setup that "
        "begins earlier. Its log says what differs."
    )


def _totals(comparison: Comparison) -> list[str]:
    wallet = comparison.backtest.track.wallets[0]
    rows = [("", "trades", "still open", f"closed profit, {wallet.currency}")]
    for run in (comparison.bot, comparison.backtest):
        still_open = sum(not trade.is_closed for trade in run.trades.values())
        profit = money(run.profit, wallet.balance)
        rows.append((f"the {run.name}", str(len(run.trades)), str(still_open), profit))
    return columns(rows, "<>>>")


def _entry_lines(comparison: Comparison) -> list[str]:
    """Return the first entries that differ, each with its cause."""
    lines = []
    for odd in comparison.odd_entries[:EXPLAINED]:
        trade = odd.trade
        entry = f"{when(trade.opened)}  {printable(trade.pair)} {trade.side}"
        lines.append(f"{entry}, only in the {odd.made_by.name}")
        lines += [f"  {line}" for line in wrapped(comparison.cause_of(odd).sentence)]
    return lines


def _column_lines(comparison: Comparison) -> list[str]:
    """Name each column that had other values in the bot, whether it changed a trade or not."""
    lines = []
    for column in comparison.odd_columns:
        candles = count(len({candle for _, candle in column.sizes}), "candle")
        text = f"{column.sentence} On {candles}, {_size_of(column)}. {_FIXES[column.fault]}"
        lines += wrapped(text)
    return lines


def _size_of(column: OddColumn) -> str:
    largest = max(column.sizes.values())
    if math.isinf(largest):
        return "it differed or had no value"
    size = f"{largest:,.0f}" if largest >= 10 else f"{largest:.2g}"
    return f"it differed by up to {size} standard deviations"


def _exit_lines(comparison: Comparison) -> list[str]:
    """Return a row for each way in which the backtest closed the trades that both made."""
    by_reason = defaultdict(list)
    for each in comparison.exits:
        booked = each.backtest.booked
        by_reason[booked.reason if booked.was_forced else booked.rule or _BY_SIGNAL].append(each)
    if not by_reason:
        return []
    wallet = comparison.backtest.track.wallets[0]
    header = ("exit by", "trades", "other candle", "price: mean", "worst", "best", wallet.currency)
    rows: Rows = [header]
    for reason, exits in by_reason.items():
        gains = [each.price_gain for each in exits]
        moved = sum(each.bot.closed != each.backtest.closed for each in exits)
        prices = (f"{round(gain, 4) + 0.0:+.2%}" for gain in (fmean(gains), min(gains), max(gains)))
        profit = money(sum(each.profit_gain for each in exits), wallet.balance)
        rows.append((reason, str(len(exits)), str(moved), *prices, profit))
    heading = "The bot's exits against the backtest's. Above zero, the bot did better."
    return [heading, *columns(rows, "<>>>>>>")]


def _differs(each: Exit) -> bool:
    """Say whether an exit has another candle or reason, or a price that is a basis point off."""
    bot, backtest = each
    is_alike = (bot.closed, bot.booked.reason) == (backtest.closed, backtest.booked.reason)
    return not is_alike or abs(each.price_gain) >= 1e-4


def _entry_json(trade: Trade) -> dict[str, Any]:
    return {"pair": trade.pair, "side": trade.side, "opened": when(trade.opened)}


def _exit_json(each: Exit) -> dict[str, Any]:
    def closing(trade: Trade) -> dict[str, Any]:
        booked = trade.booked
        price = booked.orders[-1].price
        return {"closed": when(int(trade.closed)), "reason": booked.reason, "price": price}

    return _entry_json(each.bot) | {
        "bot": closing(each.bot),
        "backtest": closing(each.backtest),
        "price_gain": each.price_gain,
        "profit_gain": each.profit_gain,
    }
