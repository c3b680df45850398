"""What is said of the gate, and of the proof."""

from freqai_ppo.evaluation.gate import OUTLOOK, Gate, needed
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.text import count, listed, moment, money, printable


def change_sentence(gate: Gate, entry: int, wallet: Wallet) -> str:
    """Say that the gate opened or closed on the day with this index.

    The sentence gives what the track record has gained since the score last turned.
    """
    last_change = max(gate.changes[gate.changes < entry], default=0)
    scores_since = gate.scores[last_change:entry]
    if gate.opened[entry]:
        verb = "OPENED"
        threshold = f"above {gate.rule.opens}"
        turn = last_change + scores_since.argmin()
        where = " on paper"
    else:
        verb = "CLOSED"
        threshold = f"below {gate.rule.closes}"
        turn = last_change + scores_since.argmax()
        where = ""
    profits = gate.profits[turn + 1 : entry + 1]
    return (
        f"The gate {verb} on {moment(gate.date(entry))}: its score is {gate.scores[entry]:.2f}, "
        f"{threshold}, after {_in_money(profits.sum(), wallet)}{where} in "
        f"{count(len(profits), 'day')}."
    )


def state_sentence(gate: Gate, wallet: Wallet) -> str:
    """Say whether the gate is open, since when, and what would change that."""
    since = f" since {moment(gate.date(gate.changes[-1]))}" if len(gate.changes) else ""
    score = f"its score is {gate.scores[-1]:.2f}"
    if gate.opened[-1]:
        return f"The gate is open{since}: {score}, and it closes below {gate.rule.closes}."
    return f"The gate is closed{since}: {score}. {distance_sentence(gate, wallet)}"


def distance_sentence(gate: Gate, wallet: Wallet) -> str:
    """Say what the paper trades must make for a closed gate to open."""
    if not gate.to_open:
        return f"It opens above {gate.rule.opens}, which takes a run of good paper trades."
    profit = _in_money(gate.to_open, wallet)
    return (
        f"It opens above {gate.rule.opens}, which takes about {profit} on paper in {OUTLOOK} days."
    )


def evidence_text(gate: Gate) -> str:
    """Return the evidence as a number, or in words where it is huge."""
    return f"{gate.evidence:,.1f}" if gate.evidence < 1e6 else "over a million"


def proof_sentence(track: TrackRecord) -> str:
    """Say whether an edge is proven, with the evidence and what a proof needs."""
    if track.doubts:
        names = " and ".join(doubt.name for doubt in track.doubts)
        return f"NO EDGE SHOWN. Because of its {names}, this result is no evidence."
    gate = track.gate
    least = needed(track.trials)
    figures = (
        f"Evidence {evidence_text(gate)}, where a proof needs {least:,.0f} after "
        f"{count(track.trials, 'trial')}."
    )
    if track.proven:
        return (
            f"EDGE PROVEN ON THESE DATES: luck would hardly do this, but edges can die. {figures}"
        )
    if gate.evidence >= least and track.objection:
        return f"NO EDGE SHOWN: {track.objection}. {figures}"
    return f"NO EDGE SHOWN: luck alone could do this. {figures}"


def lost_sentence(track: TrackRecord) -> str:
    """Say which of a bot's files cannot be read, what follows from that, and what to do."""
    return (
        f"{count(len(track.lost), 'file')} of the track record cannot be read in either copy, and "
        f"may hold losses: {listed(track.lost, 2)}. So the gate stays closed, and nothing counts "
        "as proven. Restore them, or delete both copies to go on without them."
    )


def _in_money(stakes: float, wallet: Wallet) -> str:
    """Return a profit in stakes as an amount of the wallet's currency."""
    return f"{money(stakes * wallet.usual_stake, wallet.balance)} {printable(wallet.currency)}"
