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
    target = [wallet.volatility_target] if wallet.volatility_target else []
    return digest(track.origin.rules or "", sorted(exits), wallet.stake, slots, *target)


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
    counted = [run, *(rival for rival in rivals if rival["origin"]["number"] not in run_again)]
    ours = frozenset(run["agents"])
    by_try = defaultdict(list)
    for each in counted:
        theirs = frozenset(each["agents"])
        agents = ours if theirs <= ours or ours <= theirs else theirs
        by_try[agents, each.get("rules", run["rules"])].append(each)
    epochs = sum(each.get("epochs", 0) for each in counted)
    return sum(map(_outcomes, by_try.values())) + epochs


def _outcomes(alike: Sequence[StoredRun]) -> int:
    """Count the different results of runs that look like one try. Each shows a hidden change."""
    by_dates_and_rule = defaultdict(set)
    for run in alike:
        if run.get("outcome"):
            by_dates_and_rule[run["first"], run["last"], run["trade_when"]].add(run["outcome"])
    return max(map(len, by_dates_and_rule.values()), default=1)
