"""What the summary says of a vote, on track records made by hand."""

import re
from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.agent.record import Voter
from freqai_ppo.agent.vote import Solo
from freqai_ppo.market.exits import Exits, TrailingStop
from freqai_ppo.market.table import signals_of
from freqai_ppo.report.result import result_json
from freqai_ppo.report.summary import summary
from tests.track_records import CANDLES, random_market, track_of

SKILLED, RETURNS = random_market(0, skill=0.3)
IDLE, _ = random_market(1)
OTHER_IDLE, _ = random_market(2)


def voted(vote, agents, rule, exits=None):
    """A track record in which the vote and each voter hold these positions."""
    track = track_of(vote, RETURNS)
    voters = [Voter("agents", 0, 1, 0.5), Voter("%-rule", 0, 1, 0.5, "%-rule")]
    windows = []
    for number, window in enumerate(track.windows):
        rows = slice(number * CANDLES, (number + 1) * CANDLES)
        signals = [signals_of(each[rows, None].repeat(3, axis=1)) for each in (agents, rule)]
        costs = replace(window.record.costs, stoploss=-0.5, exits=exits) if exits else None
        zeros = np.zeros(CANDLES)
        solos = {"agents": Solo(signals[0], zeros), "%-rule": Solo(signals[1], zeros, costs)}
        if exits:
            prices = window.prices
            wicks = replace(prices, highs=prices.highs * 1.005, lows=prices.lows * 0.998)
            window = replace(window, prices=wicks)
        windows.append(replace(window, record=replace(window.record, voters=voters), solos=solos))
    return replace(track, windows=windows)


def said(track):
    return " ".join(summary(track, 3).split())


@pytest.mark.parametrize(
    ("positions", "words"),
    [
        (
            (IDLE, OTHER_IDLE, SKILLED),
            "Your rule alone did better than the vote: .* more than luck",
        ),
        ((IDLE, SKILLED, OTHER_IDLE), 'The agents alone did better .* Next: backtest with "voters'),
        ((SKILLED, IDLE, OTHER_IDLE), "The vote beat each voter: .* That is more than luck"),
        ((IDLE, IDLE[::-1], OTHER_IDLE), "on paper. That could be luck"),
        ((SKILLED, IDLE, SKILLED), "The vote made the same trades as your rule alone"),
    ],
)
def test_the_summary_says_who_did_best_and_whether_by_luck(positions, words):
    assert re.search(words, said(voted(*positions)))


def test_each_voters_result_is_what_it_makes_as_an_agent_of_its_own():
    report = result_json(voted(IDLE, OTHER_IDLE, SKILLED))
    assert report["vote"] == report["paper"]
    for voter, positions in (("agents", OTHER_IDLE), ("%-rule", SKILLED)):
        figures = report["voters"][voter]
        assert result_json(track_of(positions, RETURNS))["paper"].items() <= figures.items()
        lead = report["vote"]["profit_total"] - figures["profit_total"]
        assert figures["vote_lead"]["low"] < lead < figures["vote_lead"]["high"]


def test_a_rule_that_wins_by_a_trailing_stops_fills_is_not_recommended():
    text = said(
        voted(IDLE, OTHER_IDLE, SKILLED, Exits(60, trailing=TrailingStop(0.001, 0.01, True)))
    )
    assert "better than a bot can: sold at the next open" in text
    assert "without the agents" not in text
