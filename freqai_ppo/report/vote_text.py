"""What is said of voters: their weights, their ballots, and whether the vote beat each of them."""

from freqai_ppo.agent.record import Record
from freqai_ppo.agent.vote import Ballot
from freqai_ppo.config.keys import AGENTS, LIGHTGBM
from freqai_ppo.evaluation.account import Account
from freqai_ppo.evaluation.performance import Alone, Performance, Voting
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.text import Rows, interval, joined, money, percent, printable

_NAMES = {AGENTS: "the agents", LIGHTGBM: "LightGBM"}


def voter_name(voter: str) -> str:
    """Return a voter's name as a sentence has it."""
    return _NAMES.get(voter, printable(voter))


def ballot_text(ballot: Ballot) -> str:
    """Say how one voter voted, and with what weight."""
    side = "flat"
    if round(ballot.side, 2):
        side = f"{'long' if ballot.side > 0 else 'short'} ({ballot.side:+.2f})"
    return f"{voter_name(ballot.voter)} voted {side}, with {ballot.weight:.0%} of the weight"


def weights_sentence(record: Record) -> str:
    """Say what weight each of a window's voters has, and why. With no voters, say nothing."""
    if not record.voters:
        return ""
    parts = []
    for voter in record.voters:
        sharpe = round(voter.sharpe, 1) + 0.0  # the sum turns -0.0 into 0.0
        name = voter_name(voter.name)
        parts.append(f"{name} {voter.weight:.0%} ({sharpe:+.1f} ± {voter.error:.1f})")
    return f"Weights, by each voter's Sharpe ratio so far: {joined(parts)}."


def vote_sentence(result: Performance) -> str:
    """Say whether the vote did better than the best of its voters, and whether that may be luck."""
    voting = result.voting
    if not voting:
        return ""
    best = max(voting.alone, key=lambda alone: alone.account.profit)
    if best.account.gains.equals(voting.vote.gains):
        return f"The vote made the same trades as {_who(best, voting)} alone."
    made = percent(voting.vote.total_return)
    alone = percent(best.account.total_return)
    if best.account.profit > voting.vote.profit:
        who = _who(best, voting)
        finding = (
            f"{who[0].upper()}{who[1:]} alone did better than the vote: {alone} against {made}"
        )
        is_clear = best.vote_lead.high < 0
    else:
        finding = (
            f"The vote beat each voter: {made}, against {alone} for {_who(best, voting)} alone"
        )
        is_clear = all(each.vote_lead.low > 0 for each in voting.alone)
    chance = "That is more than luck." if is_clear else "That could be luck."
    if best.is_flattered:
        chance += (
            " A backtest fills a trailing stop better than a bot can: sold at the next open, "
            f"{_who(best, voting)} makes {percent(best.unflattered.total_return)}."
        )
    has_filters = not voting.vote.gains.equals(result.ungated.gains)
    return f"{finding}, on paper{', before your filters' if has_filters else ''}. {chance}"


def vote_rows(track: TrackRecord, voting: Voting) -> Rows:
    """Return a table of the vote's paper result, beside each voter's alone."""
    wallet = track.wallets[0]

    def cells(account: Account) -> tuple[str, ...]:
        return (
            money(account.profit, wallet.balance),
            f"{account.sharpe:.2f}",
            str(len(account.trades)),
        )

    lead = "the vote's lead (95% interval)"
    rows: Rows = [
        ("on paper, no gate", "weight", f"profit, {wallet.currency}", "Sharpe", "trades", lead)
    ]
    rows.append(("the vote", "", *cells(voting.vote), ""))
    for alone in voting.alone:
        gap = voting.vote.total_return - alone.account.total_return
        name = f"{voter_name(alone.voter)} alone"
        rows.append(
            (name, f"{alone.weight:.0%}", *cells(alone.account), interval(gap, *alone.vote_lead))
        )
    return rows


def _is_rule(alone: Alone) -> bool:
    return alone.voter not in _NAMES


def _who(alone: Alone, voting: Voting) -> str:
    """Return a voter's name, or "your rule" for the only one that is a feature."""
    is_only_rule = [each.voter for each in voting.alone if _is_rule(each)] == [alone.voter]
    return "your rule" if is_only_rule else voter_name(alone.voter)
