"""What is said of the gate, and of the proof."""

import numpy as np

from freqai_ppo.evaluation.gate import CLOSES, OPENS, OUTLOOK, Gate, needed
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.text import count, listed, moment, money, printable


def change_sentence(gate: Gate, entry: int, wallet: Wallet) -> str:
    """With what the paper trades have made since the score last turned."""
    opened, first = gate.opened[entry], max(gate.changes[gate.changes < entry], default=0)
    what, how = ("OPENED", f"above {OPENS}") if opened else ("CLOSED", f"below {CLOSES}")
    turn = first + (np.argmin if opened else np.argmax)(gate.scores[first:entry])
    recent = gate.profits[turn + 1 : entry + 1]
    return (
        f"The gate {what} on {moment(gate.date(entry))}: its score is {gate.scores[entry]:.2f}, "
        f"{how}, after {_paper(recent.sum(), wallet)} on paper in {count(len(recent), 'day')}."
    )


def state_sentence(gate: Gate, wallet: Wallet) -> str:
    since = f" since {moment(gate.date(gate.changes[-1]))}" if len(gate.changes) else ""
    score = f"its score is {gate.scores[-1]:.2f}"
    if gate.opened[-1]:
        return f"The gate is open{since}: {score}, and it closes below {CLOSES}."
    return f"The gate is closed{since}: {score}. {distance_sentence(gate, wallet)}"


def distance_sentence(gate: Gate, wallet: Wallet) -> str:
    if not gate.shortfall:
        return f"It opens above {OPENS}, which takes a run of good paper trades."
    profit = _paper(gate.shortfall, wallet)
    return f"It opens above {OPENS}, which takes about {profit} on paper in {OUTLOOK} days."


def evidence_text(gate: Gate) -> str:
    return f"{gate.evidence:,.1f}" if gate.evidence < 1e6 else "over a million"


def proof_sentence(track: TrackRecord) -> str:
    if track.doubts:
        names = " and ".join(doubt.name for doubt in track.doubts)
        return f"NO EDGE SHOWN. Because of its {names}, this result is no evidence."
    gate, least = track.gate, needed(track.trials)
    evidence = evidence_text(gate)
    figures = (
        f"The evidence from {count(len(gate.scores) - 1, 'day')} of paper trades is {evidence}, "
        f"and a proof needs {least:,.0f} after {count(track.trials, 'trial')}."
    )
    if track.proven:
        return f"EDGE PROVEN ON THESE DATES. {figures} Edges can die."
    reached = np.flatnonzero(gate.log_evidence >= np.log(least))
    faded = f" It last had that on {moment(gate.date(reached[-1]))}." if len(reached) else ""
    return f"NO EDGE SHOWN. {figures}{faded * (not track.lost)}"


def lost_sentence(track: TrackRecord) -> str:
    return (
        f"{count(len(track.lost), 'file')} of the track record cannot be read in either copy, and "
        f"may hold losses: {listed(track.lost, 2)}. So the gate stays closed, and nothing counts "
        "as proven. Restore them, or delete both copies to go on without them."
    )


def _paper(stakes: float, wallet: Wallet) -> str:
    return f"{money(stakes * wallet.usual_stake, wallet.balance)} {printable(wallet.currency)}"
