"""A track record's result in its wallet's money, as text and as JSON."""

from typing import Any

from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.alternatives import TREND_DAYS
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.evaluation.performance import Performance, Range, luck_of, performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Account, Booked, Wallet
from freqai_ppo.report.gate_text import lost_sentence, proof_sentence, state_sentence
from freqai_ppo.report.next_step import next_step
from freqai_ppo.text import Rows, columns, count, moment, money, printable, wrapped


def mode_name(mode: str) -> str:
    return mode.replace("_", "-")


def result_lines(track: TrackRecord, result: Performance | None) -> list[str]:
    lines = [line for sentence in lead_sentences(track, result) for line in wrapped(sentence)]
    if result:
        lines += ["", *columns(beside_rows(track, result), "<>>>>>"), ""]
        lines += [line for each in detail_sentences(track, result) for line in wrapped(each)]
    return lines


def lead_sentences(track: TrackRecord, result: Performance | None) -> list[str]:
    lost = [lost_sentence(track)] if track.lost else []
    if not result:
        return ["NO EDGE SHOWN. Too few candles have been traded.", *lost]
    account, wallet = result.account, track.wallets[0]
    profit = (
        f"Profit {money(account.profit, wallet.balance)} {printable(wallet.currency)} "
        f"({account.profit / wallet.balance:+.2%}) in {count(len(account.trades), 'trade')}"
    )
    risk = f", Sharpe ratio {result.sharpe:.2f}, drawdown {result.drawdown:.2%}"
    booked = [booked_sentence(track.booked, wallet)] if track.booked else []
    headline = f"{profit}{risk * bool(len(account.trades))}."
    return [headline, *track.all_caveats, proof_sentence(track), *booked, *lost]


def beside_rows(track: TrackRecord, result: Performance) -> Rows:
    wallet = track.wallets[0]
    heading = ("open trades at their worth", f"profit, {wallet.currency}", "return", "Sharpe")
    rows: Rows = [(*heading, "drawdown", "trades")]
    names = ("as traded", "with no gate", "holding", f"{TREND_DAYS}-day trend rule")
    accounts = (result.account, result.ungated, result.holding, result.trend)
    for name, own in zip(names, accounts, strict=True):
        profit = money(own.profit, wallet.balance), f"{own.profit / wallet.balance:+.1%}"
        rows.append(
            (name, *profit, f"{own.sharpe:.2f}", f"{own.drawdown:.1%}", str(len(own.trades)))
        )
    return [row for row in rows if row[0] != names[1] or row[1:] != rows[1][1:]]


def detail_sentences(track: TrackRecord, result: Performance) -> list[str]:
    account, gate, wallet = result.account, track.gate, track.wallets[-1]
    lines = []
    if track.trade_when == RECORD and not track.lost:
        times = count(int(gate.opened[gate.changes].sum()), "time")
        share = f"It opened {times}, for {gate.opened.mean():.0%} of the days."
        lines.append(f"{state_sentence(gate, wallet)} {share}")
    if track.earlier:
        first = moment(min(window.start for window in track.earlier))
        lines.append(
            f"The paper trades continue a backtest's, from {first}. The money is the bot's."
        )
    if track.other_mode:
        other = track.other_mode[0].record.mode
        lines.append(
            f"These figures are of its {mode_name(track.mode)} trading alone. Its "
            f"{mode_name(other)} trading counts only for the gate and the proof: see "
            f"`freqai-ppo report --mode {other}`."
        )
    if account.refused:
        lines.append(
            f"{count(account.refused, 'trade')} found no free slot or no stake, and are left out. "
            "freqtrade enters later, if the signal lasts."
        )
    if account.trades.empty:
        return lines

    def cash(amount: float) -> str:
        return money(amount, wallet.balance)

    def between(figure: Range) -> str:
        return f"{cash(figure[1])} to {cash(figure[2])}"

    luck, (gross, funding) = luck_of(track, account), account.trades[["gross", "funding"]].sum()
    fee, sharpe, drawdown = luck.break_even_fee, luck.sharpe, luck.drawdown
    return [
        *lines,
        f"Before costs {cash(gross)}, fees {cash(account.profit - gross - funding)}, funding "
        f"{cash(funding)}. "
        + (f"Break-even fee {fee:.3%}." if fee else "No fee is low enough to break even."),
        f"95% intervals: profit {between(luck.profit)}, Sharpe {sharpe[1]:.1f} to {sharpe[2]:.1f}, "
        f"drawdown {drawdown[1]:.0%} to {drawdown[2]:.0%}.",
    ]


def booked_sentence(booked: Booked, wallet: Wallet) -> str:
    def cash(amount: float) -> str:
        return money(amount, wallet.balance)

    own = (
        f"freqtrade booked {cash(booked.profit)} {printable(wallet.currency)} in "
        f"{count(booked.trades, 'trade')}"
    )
    causes = {
        f"{cash(booked.by_entries)} by entries that it skipped ({booked.skipped}) or added "
        f"({booked.added}), as a filter or full slots cause": booked.skipped + booked.added,
        f"{cash(booked.by_exits)} by {count(booked.other_exits, 'exit')} at another time": (
            booked.other_exits
        ),
        f"{cash(booked.by_stakes)} by other stakes, or their rounding": (
            abs(booked.by_stakes) > 1e-4 * wallet.balance
        ),
    }
    if booked.other_leverages:
        return (
            f"{own}, {booked.other_leverages} of them at another leverage than the agent's, up to "
            f"{booked.highest_leverage:g}. The summary is of the agent's: go by freqtrade's tables."
        )
    if not any(causes.values()):
        return f"{own}, as the summary has them, to rounding."
    gap = cash(booked.by_entries + booked.by_exits + booked.by_stakes)
    named = "; ".join(cause for cause, holds in causes.items() if holds)
    return f"{own}, which differs from the summary by {gap}: {named}."


def result_json(track: TrackRecord) -> dict[str, Any]:
    result, gate, wallet = performance(track), track.gate, track.wallets[0]
    found: dict[str, Any] = {
        "version": 1,
        "start": min(window.start for window in track.windows).isoformat(),
        "end": max(window.until for window in track.windows).isoformat(),
        "currency": wallet.currency,
        "starting_balance": wallet.balance,
        **{"profit_abs": 0.0, "profit_total": 0.0, "trades": 0, "sharpe": 0.0, "drawdown": 0.0},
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
        "freqtrade": track.booked
        and {"profit_abs": track.booked.profit, "trades": track.booked.trades},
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
        found |= _figures(result.account) | {"sharpe": result.sharpe, "drawdown": result.drawdown}
        found["marked"] = {
            "as_traded": _figures(result.account),
            "no_gate": _figures(result.ungated),
            "holding": _figures(result.holding),
            "trend_rule": _figures(result.trend),
        }
    return found


def _figures(account: Account) -> dict[str, float]:
    return {
        "profit_abs": account.profit,
        "profit_total": account.profit / account.balance,
        "trades": len(account.trades),
        "sharpe": account.sharpe,
        "drawdown": account.drawdown,
    }
