"""A track record's result in its wallet's money, as text and as JSON."""

from functools import partial
from typing import Any

from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.evaluation.performance import (
    TREND_DAYS,
    Performance,
    break_even_fee,
    intervals_of,
    performance,
)
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Account, Booked, Wallet
from freqai_ppo.report.gate_text import lost_sentence, proof_sentence, state_sentence
from freqai_ppo.report.next_step import next_step
from freqai_ppo.text import Rows, columns, count, moment, money, printable, wrapped

_ROUNDING = 1e-4  # of the balance: a difference in stakes that is not worth naming


def mode_name(mode: str) -> str:
    """Return a bot's mode as it is written in a sentence: "dry-run" for "dry_run"."""
    return mode.replace("_", "-")


def result_lines(track: TrackRecord, result: Performance | None) -> list[str]:
    """Return the first part of a summary: the profit, the proof, the alternatives and the costs."""
    lines = []
    for sentence in lead_sentences(track, result):
        lines += wrapped(sentence)
    if result:
        lines += ["", *columns(beside_rows(track, result), "<>>>>>"), ""]
        for sentence in detail_sentences(track, result):
            lines += wrapped(sentence)
    return lines


def lead_sentences(track: TrackRecord, result: Performance | None) -> list[str]:
    """Say what it made, what speaks against believing that, and whether an edge is proven."""
    wallet = track.wallets[0]
    if result:
        sentences = [_profit_sentence(result, wallet), *track.all_caveats, proof_sentence(track)]
        if track.booked:
            sentences.append(booked_sentence(track.booked, wallet))
    else:
        sentences = ["NO EDGE SHOWN. Too few candles have been traded."]
    if track.lost:
        sentences.append(lost_sentence(track))
    return sentences


def _profit_sentence(result: Performance, wallet: Wallet) -> str:
    account = result.account
    profit = (
        f"Profit {money(account.profit, wallet.balance)} {printable(wallet.currency)} "
        f"({account.total_return:+.2%}) in {count(len(account.trades), 'trade')}"
    )
    if account.trades.empty:
        return f"{profit}."
    return f"{profit}, Sharpe ratio {result.sharpe:.2f}, drawdown {result.drawdown:.2%}."


def beside_rows(track: TrackRecord, result: Performance) -> Rows:
    """Return a table of the account beside its alternatives. "With no gate" only if it differs."""
    wallet = track.wallets[0]

    def cells(account: Account) -> tuple[str, ...]:
        return (
            money(account.profit, wallet.balance),
            f"{account.total_return:+.1%}",
            f"{account.sharpe:.2f}",
            f"{account.drawdown:.1%}",
            str(len(account.trades)),
        )

    as_traded = cells(result.account)
    no_gate = cells(result.ungated)
    profit = f"profit, {wallet.currency}"
    rows: Rows = [("open trades at their worth", profit, "return", "Sharpe", "drawdown", "trades")]
    rows.append(("as traded", *as_traded))
    if no_gate != as_traded:
        rows.append(("with no gate", *no_gate))
    rows.append(("holding", *cells(result.holding)))
    rows.append((f"{TREND_DAYS}-day trend rule", *cells(result.trend)))
    return rows


def detail_sentences(track: TrackRecord, result: Performance) -> list[str]:
    """Say how the gate stands, what the figures leave out, and what the costs and intervals are."""
    account = result.account
    sentences = []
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
            f"The paper trades continue a backtest's, from {first}. The money is the bot's."
        )
    if track.other_mode:
        other = track.other_mode[0].record.mode
        sentences.append(
            f"These figures are of its {mode_name(track.mode)} trading alone. Its "
            f"{mode_name(other)} trading counts only for the gate and the proof: see "
            f"`freqai-ppo report --mode {other}`."
        )
    if account.refused:
        sentences.append(
            f"{count(account.refused, 'trade')} found no free slot or no stake, and are left out. "
            "freqtrade enters later, if the signal lasts."
        )
    if not account.trades.empty:
        sentences += [_costs_sentence(track, account), _intervals_sentence(track, account)]
    return sentences


def _costs_sentence(track: TrackRecord, account: Account) -> str:
    cash = partial(money, balance=track.wallets[-1].balance)
    gross = account.trades["gross"].sum()
    funding = account.trades["funding"].sum()
    fees = account.profit - gross - funding
    costs = f"Before costs {cash(gross)}, fees {cash(fees)}, funding {cash(funding)}."
    fee = break_even_fee(track, account)
    if fee is None:
        return f"{costs} No fee is low enough to break even."
    return f"{costs} Break-even fee {fee:.3%}."


def _intervals_sentence(track: TrackRecord, account: Account) -> str:
    cash = partial(money, balance=track.wallets[-1].balance)
    ranges = intervals_of(account, track.windows[-1].step)
    return (
        f"95% intervals: profit {cash(ranges.profit.low)} to {cash(ranges.profit.high)}, "
        f"Sharpe {ranges.sharpe.low:.1f} to {ranges.sharpe.high:.1f}, "
        f"drawdown {ranges.drawdown.low:.0%} to {ranges.drawdown.high:.0%}."
    )


def booked_sentence(booked: Booked, wallet: Wallet) -> str:
    """Say what freqtrade booked, and why that differs from the summary, if it does."""
    cash = partial(money, balance=wallet.balance)
    total = (
        f"freqtrade booked {cash(booked.profit)} {printable(wallet.currency)} in "
        f"{count(booked.trades, 'trade')}"
    )
    if booked.other_leverages:
        return (
            f"{total}, {booked.other_leverages} of them at another leverage than the agent's, up "
            f"to {booked.highest_leverage:g}. The summary is of the agent's: go by freqtrade's "
            "tables."
        )

    causes = []
    if booked.skipped or booked.added:
        causes.append(
            f"{cash(booked.by_entries)} by entries that it skipped ({booked.skipped}) or added "
            f"({booked.added}), as a filter or full slots cause"
        )
    if booked.other_exits:
        exits = count(booked.other_exits, "exit")
        causes.append(f"{cash(booked.by_exits)} by {exits} at another time")
    if abs(booked.by_stakes) > _ROUNDING * wallet.balance:
        causes.append(f"{cash(booked.by_stakes)} by other stakes, or their rounding")
    if not causes:
        return f"{total}, as the summary has them, to rounding."
    gap = cash(booked.by_entries + booked.by_exits + booked.by_stakes)
    return f"{total}, which differs from the summary by {gap}: {'; '.join(causes)}."


def result_json(track: TrackRecord) -> dict[str, Any]:
    """Return what `freqai-ppo report --format json` prints."""
    result = performance(track)
    gate = track.gate
    wallet = track.wallets[0]
    booked = track.booked
    report: dict[str, Any] = {
        "version": 1,
        "start": track.start.isoformat(),
        "end": track.until.isoformat(),
        "currency": wallet.currency,
        "starting_balance": wallet.balance,
        "profit_abs": result.account.profit if result else 0.0,
        "profit_total": result.account.total_return if result else 0.0,
        "trades": len(result.account.trades) if result else 0,
        "sharpe": result.sharpe if result else 0.0,
        "drawdown": result.drawdown if result else 0.0,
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
        "freqtrade": {"profit_abs": booked.profit, "trades": booked.trades} if booked else None,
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
    return report


def _account_json(account: Account) -> dict[str, float]:
    """Return an account's figures, with open trades at their worth."""
    return {
        "profit_abs": account.profit,
        "profit_total": account.total_return,
        "trades": len(account.trades),
        "sharpe": account.sharpe,
        "drawdown": account.drawdown,
    }
