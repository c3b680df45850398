"""A track record's result in its wallet's money, as text and as JSON."""

import re
from functools import partial
from typing import Any

import numpy as np

from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.account import Account
from freqai_ppo.evaluation.booked import BY_CUSTOM_EXIT, BY_ROI, BY_TRAILING_STOP
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.evaluation.performance import (
    TREND_DAYS,
    Performance,
    break_even_fee,
    freqtrades_sharpe,
    intervals_of,
    performance,
)
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.report.gate_text import lost_sentence, proof_sentence, state_sentence
from freqai_ppo.report.next_step import next_step
from freqai_ppo.report.vote_text import vote_rows, vote_sentence
from freqai_ppo.text import Rows, columns, count, joined, moment, money, percent, printable, wrapped

NO_GATE = "with no gate"
_LEAST_SHARPE_DAYS = 3


def mode_name(mode: str) -> str:
    """Return a bot's mode as it is written in a sentence: "dry-run" for "dry_run"."""
    return mode.replace("_", "-")


def lead_lines(track: TrackRecord, result: Performance | None) -> list[str]:
    """Say what it made, what plainer means made, and whether it could be luck."""
    sentences = ["NO EDGE SHOWN. Too few candles have been traded."]
    if result:
        sentences = [
            closed_gate_sentence(track, result),
            profit_sentence(track, result),
            *(doubt.sentence for doubt in track.doubts),
            _risk_sentence(track, result.account),
            _alternatives_sentence(track, result),
            exits_sentence(result),
            vote_sentence(result),
            proof_sentence(track),
        ]
    if track.lost:
        sentences.append(lost_sentence(track))
    return [line for sentence in sentences for line in wrapped(sentence)]


def detail_lines(track: TrackRecord, result: Performance | None) -> list[str]:
    """Return the table of the alternatives, and all that a reader may want after the lead."""
    if not result:
        return []
    lines = ["", *columns(beside_rows(track, result), "<>>>>>"), ""]
    if result.voting:
        lines += [*columns(vote_rows(track, result.voting), "<>>>>>"), ""]
    for sentence in (*track.caveats, *detail_sentences(track, result)):
        lines += wrapped(sentence)
    return lines


def closed_gate_sentence(track: TrackRecord, result: Performance) -> str:
    """Say that the gate is closed, what the paper trades made, and how to trade regardless."""
    if not track.is_gate_closed:
        return ""
    paper = result.ungated
    wallet = track.wallets[0]
    state = "IS CLOSED, so nothing trades now" if len(track.gate.changes) else "NEVER OPENED"
    return (
        f"THE GATE {state}. On paper, with no gate: {money(paper.profit, wallet.balance)} "
        f"{printable(wallet.currency)} ({percent(paper.total_return)}) in "
        f"{count(len(paper.trades), 'trade')}. To trade regardless, set rl_config.trade_when to "
        '"always".'
    )


def profit_sentence(track: TrackRecord, result: Performance) -> str:
    """Say what it made, and whose books that is from. An open trade has booked nothing yet."""
    account = result.account
    wallet = track.wallets[0]
    profit = (
        f"{money(account.closed_profit, wallet.balance)} {printable(wallet.currency)} "
        f"({account.closed_profit / account.balance:+.2%}) in {count(len(account.trades), 'trade')}"
    )
    if track.booked is None:
        return f"Profit {profit}, ON PAPER: these are not freqtrade's own trades."
    still_open = len(account.trades) - len(account.closed)
    if not still_open:
        return f"Profit {profit}, as freqtrade booked them."
    worth = money(account.profit - account.closed_profit, wallet.balance)
    return f"Profit {profit}, as freqtrade booked them. Still open: {still_open}, at {worth}."


def _risk_sentence(track: TrackRecord, account: Account) -> str:
    if account.trades.empty:
        return ""
    if (track.until - track.start).days < _LEAST_SHARPE_DAYS:
        return f"Drawdown {account.drawdown:.1%}. It is too short for a Sharpe ratio."
    ranges = intervals_of(account, track.windows[-1].step)
    return (
        f"Sharpe ratio {account.sharpe:.2f} (95% interval {ranges.sharpe.low:.1f} to "
        f"{ranges.sharpe.high:.1f}), drawdown {account.drawdown:.1%} ({ranges.drawdown.low:.0%} to "
        f"{ranges.drawdown.high:.0%})."
    )


def _alternatives_sentence(track: TrackRecord, result: Performance) -> str:
    sentence = (
        f"Holding made {percent(result.holding.total_return)}, and the {TREND_DAYS}-day trend rule "
        f"{percent(result.trend.total_return)}."
    )
    if not result.was_gated or track.is_gate_closed:
        return sentence
    return f"{sentence} With no gate, on paper: {percent(result.ungated.total_return)}."


def exits_sentence(result: Performance) -> str:
    """Say what the strategy's own exits cost or gained, or nothing if they closed no trade."""
    if not result.without_exits:
        return ""
    rules = result.account.closed["rule"]
    names = [name for name in (BY_ROI, BY_TRAILING_STOP, BY_CUSTOM_EXIT) if rules.eq(name).any()]
    subject = re.sub("^trailing", "Trailing", joined(names))
    return (
        f"{subject} closed {rules.ne('').sum()} of {count(len(rules), 'trade')}. Without them, on "
        f"paper: {percent(result.without_exits.total_return)}."
    )


def beside_rows(track: TrackRecord, result: Performance) -> Rows:
    """Return a table of the account beside its alternatives, with no row that repeats another."""
    wallet = track.wallets[0]

    def row(name: str, account: Account) -> tuple[str, ...]:
        return (
            name,
            money(account.profit, wallet.balance),
            percent(account.total_return),
            f"{account.sharpe:.2f}",
            f"{account.drawdown:.1%}",
            str(len(account.trades)),
        )

    profit = f"profit, {wallet.currency}"
    rows: Rows = [("open trades at their worth", profit, "return", "Sharpe", "drawdown", "trades")]
    rows.append(row(account_name(track), result.account))
    if not result.is_like(result.allowed):
        rows.append(row("the same signals on paper", result.allowed))
    if result.was_gated:
        rows.append(row(f"on paper, {NO_GATE}", result.ungated))
    rows.append(row("holding", result.holding))
    rows.append(row(f"{TREND_DAYS}-day trend rule", result.trend))
    return rows


def account_name(track: TrackRecord) -> str:
    """Return what tables and charts call a track record's own account."""
    return "on paper" if track.booked is None else "as traded"


def detail_sentences(track: TrackRecord, result: Performance) -> list[str]:
    """Say how the gate stands, where other figures differ from these, and what the costs were."""
    account = result.account
    sentences = [
        _tight_stop_sentence(track),
        _freqtrade_sentence(track, account),
        _shortfall_sentence(track, result),
    ]
    if track.trade_when == RECORD and not track.lost:
        gate = track.gate
        openings = int(gate.opened[gate.changes].sum())
        sentences.append(
            f"{state_sentence(gate, track.wallets[-1])} It opened {count(openings, 'time')}, for "
            f"{gate.opened.mean():.0%} of the days."
        )
    if track.earlier:
        first = moment(min(window.start for window in track.earlier))
        sentences.append(
            f"The track record continues a backtest's, from {first}. The money is the bot's."
        )
    if track.other_mode:
        other = track.other_mode[0].record.mode
        sentences.append(
            f"These figures are of its {mode_name(track.mode)} trading alone. Its "
            f"{mode_name(other)} trading counts only for the gate and the proof: see "
            f"`freqai-ppo report --mode {other}`."
        )
    if not account.trades.empty:
        sentences.append(_costs_sentence(track, account))
    return list(filter(None, sentences))


def _tight_stop_sentence(track: TrackRecord) -> str:
    """Warn of a trailing stop that a backtest fills better than a bot could."""
    costs = track.windows[-1].record.costs
    trailing = costs.exits and costs.exits.trailing
    if not trailing or track.mode or "timeframe_detail" in track.origin.settings:
        return ""
    distance = costs.stop if trailing.positive is None else trailing.positive / costs.leverage
    ranges = [window.prices.highs / window.prices.lows - 1 for window in track.windows]
    usual_range = np.median(np.concatenate(ranges))
    if distance >= usual_range:
        return ""
    return (
        f"THE TRAILING STOP MAY FLATTER THIS: it trails by {distance:.2%}, and a usual candle "
        f"spans {usual_range:.2%}. A backtest lets the best price come first. The gate and the "
        "proof do not. Check it with --timeframe-detail."
    )


def _freqtrade_sentence(track: TrackRecord, account: Account) -> str:
    """Name the figures of freqtrade's tables that differ from the summary's."""
    wallet = track.wallets[0]
    total = track.booked_total
    if total:
        return (
            f"freqtrade booked {money(total.profit, wallet.balance)} {printable(wallet.currency)} "
            f"in {count(total.trades, 'trade')}. Run the backtest again, for a report of those."
        )
    if track.booked is None or track.mode:
        return ""
    figures = []
    sharpe = f"{freqtrades_sharpe(track, account):.2f}"
    if sharpe != f"{account.sharpe:.2f}":
        figures.append(f'"Sharpe (daily wallet balance)" is {sharpe}')
    if f"{account.closed_drawdown:.1%}" != f"{account.drawdown:.1%}":
        figures.append(f'"Absolute drawdown" is {account.closed_drawdown:.2%}')
    if not figures:
        return ""
    return f"freqtrade counts in another way: its {' and its '.join(figures)}."


def _shortfall_sentence(track: TrackRecord, result: Performance) -> str:
    """Say how freqtrade's trades differ from the same signals on paper, if they do."""
    if result.is_like(result.allowed):
        return ""
    gap = result.account.profit - result.allowed.profit
    amount = money(abs(gap), result.account.balance).removeprefix("+")
    settings = track.origin.settings
    unknown = list(settings.get("rules", []))
    if "timeframe_detail" in settings:
        unknown.append("--timeframe-detail")
    if track.mode:
        unknown = ["real fills", "forced orders", "callbacks"]
    unknown = unknown or ["the exchange's least stake", "its lot sizes"]
    return (
        f"freqtrade made {amount} {'more' if gap > 0 else 'less'} than the same signals on paper, "
        f"which know nothing of {joined(unknown, 'or')}. "
        "The gate and the proof count that."
    )


def _costs_sentence(track: TrackRecord, account: Account) -> str:
    cash = partial(money, balance=track.wallets[-1].balance)
    gross = account.trades["gross"].sum()
    funding = account.trades["funding"].sum()
    fees = account.profit - gross - funding
    costs = f"Before costs {cash(gross)}, fees {cash(fees)}, funding {cash(funding)}."
    fee = break_even_fee(account)
    if fee is None:
        return f"{costs} No fee is low enough to break even."
    return f"{costs} Break-even fee {fee:.3%}."


def result_json(track: TrackRecord) -> dict[str, Any]:
    """Return what `freqai-ppo report --format json` prints."""
    result = performance(track)
    gate = track.gate
    wallet = track.wallets[0]
    account = track.account
    report: dict[str, Any] = {
        "version": 1,
        "start": track.start.isoformat(),
        "end": track.until.isoformat(),
        "currency": wallet.currency,
        "starting_balance": wallet.balance,
        "on_paper": track.booked is None,
        "profit_abs": account.closed_profit if account else 0.0,
        "profit_total": account.closed_profit / account.balance if account else 0.0,
        "trades": len(account.trades) if account else 0,
        "open_trades": len(account.trades) - len(account.closed) if account else 0,
        "sharpe": account.sharpe if account else 0.0,
        "drawdown": account.drawdown if account else 0.0,
        "paper": _account_json(result.ungated) if result else {"profit_abs": 0.0, "trades": 0},
        "proven": track.proven,
        "evidence": gate.evidence,
        "evidence_needed": needed(track.trials),
        "trials": track.trials,
        "trade_when": track.trade_when,
        "gate": {
            "open": bool(gate.opened[-1]) and not track.lost,
            "score": gate.scores[-1],
            "share_open": gate.opened.mean(),
            "changes": [
                {"date": gate.date(entry).isoformat(), "open": bool(gate.opened[entry])}
                for entry in gate.changes
            ],
        },
        "freqtrade": _freqtrade_json(track),
        "unreadable": list(track.lost),
        "doubts": [doubt.name for doubt in track.doubts],
        "caveats": track.all_caveats,
        "run": track.label,
        "mode": track.mode or "backtest",
        "strategy": track.origin.strategy or None,
        "pairs": track.pairs,
        "next": next_step(track, result),
    }
    if result:
        report["marked"] = {
            "as_traded": _account_json(result.account),
            "no_gate": _account_json(result.ungated),
            "holding": _account_json(result.holding),
            "trend_rule": _account_json(result.trend),
        }
    if result and result.voting:
        report["vote"] = _account_json(result.voting.vote)
        report["voters"] = {
            alone.voter: _account_json(alone.account)
            | {"weight": alone.weight, "vote_lead": alone.vote_lead._asdict()}
            for alone in result.voting.alone
        }
    return report


def _freqtrade_json(track: TrackRecord) -> dict[str, float] | None:
    """Return the figures of freqtrade's own tables, as far as they are known."""
    if track.booked_total:
        return {"profit_abs": track.booked_total.profit, "trades": track.booked_total.trades}
    account = track.account
    if track.booked is None or not account:
        return None
    return {
        "profit_abs": account.closed_profit,
        "trades": len(account.trades),
        "sharpe": freqtrades_sharpe(track, account),
        "drawdown": account.closed_drawdown,
    }


def _account_json(account: Account) -> dict[str, float]:
    """Return an account's figures, with open trades at their worth."""
    return {
        "profit_abs": account.profit,
        "profit_total": account.total_return,
        "trades": len(account.trades),
        "sharpe": account.sharpe,
        "drawdown": account.drawdown,
    }
