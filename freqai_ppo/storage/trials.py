"""Counting the tries that some dates have seen. Each is another chance for luck.

A try is a set of agents with a strategy's rules and stakes. `trade_when` is no part of it, since
the proof counts every signal, allowed or not.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.hashing import digest
from freqai_ppo.storage.formats import stored

StoredRun = dict[str, Any]  # the JSON of a file in `runs/`


def rules_key(track: TrackRecord) -> str:
    """Return a digest of a run's exits, stakes, filters and callbacks, as they are written."""
    wallet = track.wallets[0]
    exits = set()
    for window in track.windows:
        costs = window.record.costs
        exits.add(digest(costs.stoploss, costs.leverage, stored(costs).get("exits")))
    slots = min(wallet.slots, len(wallet.pairs))
    return digest(track.origin.rules or "", sorted(exits), wallet.stake, slots)


def outcome_of(track: TrackRecord) -> str | None:
    """Return a digest of freqtrade's trades. It shows a rule that reads a config or a file."""
    if track.booked is None:
        return None
    stake = track.wallets[0].usual_stake
    trades = [
        (trade.pair, trade.opened, trade.orders[-1].time, round(trade.stake / stake, 1))
        for trade in track.booked
    ]
    return digest(trades)


def is_rival(other: StoredRun, run: StoredRun) -> bool:
    """Say whether a stored run traded some of a run's dates."""
    return bool(other["first"] < run["last"] and run["first"] < other["last"])


def count_tries(run: StoredRun, rivals: Sequence[StoredRun]) -> int:
    """Count the distinct tries among a new run and its rivals.

    A shorter or longer range of the same agents is none. Nor is a run that was only run again
    under a later release.
    """
    run_again = {number for each in (run, *rivals) for number in each.get("reruns", [])}
    ours = set(run["agents"])
    # By try, and then by what may differ within it, the outcomes that were seen
    tries: dict[tuple, dict[tuple, set]] = defaultdict(lambda: defaultdict(set))
    for each in (run, *(rival for rival in rivals if rival["origin"]["number"] not in run_again)):
        theirs = set(each["agents"])
        agents = frozenset(ours if theirs <= ours or ours <= theirs else theirs)
        by_setting = tries[agents, each.get("rules", run["rules"])]
        if each.get("outcome"):
            by_setting[each["trade_when"], each["first"], each["last"]].add(each["outcome"])
    return sum(max(map(len, by_setting.values()), default=1) for by_setting in tries.values())
