"""Advice, the next step, verdicts' reasons, months, and what differs between runs."""

from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.agent.record import Importance
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.evaluation.track_record import Origin
from freqai_ppo.importance.pooled import pooled
from freqai_ppo.report.page import month_rows
from freqai_ppo.report.ranking import advice, pooled_rows
from freqai_ppo.report.runs_text import differences
from freqai_ppo.report.summary import summary
from freqai_ppo.report.window_table import window_line
from freqai_ppo.screening.screen import Relation, Screen
from tests.track_records import CANDLES, random_market, record_of, track_of


def relation(name, score=0.5, fee=0.01, **groups):
    groups = {"indicator": [name]} | {kind: [f"{kind} {value}"] for kind, value in groups.items()}
    return Relation(
        name, "", groups, [0.02] * 4, 1, score, 0.001 if score > 4 else 0.9, [0.02], fee
    )


def screen_of(*relations, detectable=1.5):
    return Screen(
        0, 10**8, 1, 3600, [1, 6, 24, 96], [2024], 0.001, 3.5, detectable, list(relations)
    )


def window(once=0.0):
    reliances = {"used": 0.3, "once": once, "idle": 0.01, "missed": 0.0}
    return {
        "indicator": [Importance(name, share, columns=2) for name, share in reliances.items()],
        "shift": [Importance(f"shift {n}", share) for n, share in enumerate((0.3, once, 0))],
        "timeframe": [Importance(f"timeframe {t}", 0.3 * (t == "1d")) for t in ("1h", "4h", "1d")],
    }


def track_with(missed=0.5, **record):
    """`missed` is the screen's score of a feature that no agent used."""
    relations = [
        relation("used", 5, shift=0, timeframe="1d"),
        relation("missed", missed, shift=2, timeframe="4h"),
        relation("once", shift=1, timeframe="1h"),
        relation("idle", shift=2, timeframe="4h"),
    ]
    track = track_of(*random_market(0, windows=2), [window(), window(0.1)], **record)
    return replace(track, screen=screen_of(*relations))


def tips(track):
    return [line.strip() for line in advice(track) if line.startswith("  ")][1:]


def test_advice_drops_only_what_no_window_relied_on():
    assert tips(track_with()) == [
        "delete, or list in exclude_features (8 columns become 4): idle, missed",
        "include_timeframes: remove 4h",
        "include_shifted_candles: 2 -> 1",
    ]


@pytest.mark.parametrize("score", [2.1, -2.1, 4.5])
def test_advice_never_drops_a_feature_or_a_group_that_the_screen_has_even_a_hint_of(score):
    assert tips(track_with(score)) == [
        "delete, or list in exclude_features (8 columns become 6): idle"
    ]


def test_there_is_no_advice_without_a_screen_or_from_agents_that_learned_nothing():
    track = track_with()
    flat = replace(track.windows[0].record.validation, verdict="no_edge", long=0, short=0)
    windows = [replace(w, record=replace(w.record, validation=flat)) for w in track.windows]
    assert advice(replace(track, windows=windows)) == advice(replace(track, screen=None)) == []


def test_the_table_gives_the_second_opinion_and_lists_what_only_the_screen_found():
    track = track_with(4.5)
    rows = pooled_rows(track, "indicator", pooled(track, "indicator"), 10)
    assert {row[0]: row[-1] for row in rows[1:]} == {
        "used": "used and informative",
        "once": "used but noise",
        "idle": "unused, and noise",
        "missed": "informative and unused",
    }


@pytest.mark.parametrize(
    ("skill", "screen", "step"),
    [
        (0, None, "run `freqai-ppo screen`"),
        (0, screen_of(relation("used")), "such as funding or another pair"),
        (0, screen_of(relation("used"), detectable=6), "use more years"),
        (0, screen_of(relation("used", 5, fee=0.0002)), "try a slower timeframe"),
        (0, screen_of(relation("missed", 5)), 'set rl_config.history_days to "all"'),
        (0.12, screen_of(relation("used", 5)), "gather more paper trades"),
        (1, screen_of(relation("used", 5)), "`freqai-ppo placebo` to rule out a leak"),
    ],
)
def test_a_summary_ends_with_the_step_that_its_findings_call_for(skill, screen, step):
    track = track_of(*random_market(0, skill=skill), [window()] * 10)
    text = " ".join(summary(replace(track, screen=screen), 5).split())
    assert step in text.rpartition("Next: ")[2]


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({}, "edge, as its +10.0% beats luck's +5.0% (p 0.01)"),
        ({"p_value": 0.41}, "no edge, as luck often matches its +10.0% (p 0.41)"),
        ({"p_value": 0.6, "log_return": 0.01}, "no edge, as its +1.0% is behind luck's +5.0%"),
        (
            {"p_value": 0.6, "long": 0.9, "short": 0, "buy_and_hold": 0.2},
            "no edge, as its +10.0% only rode the market (+20.0%)",
        ),
    ],
)
def test_a_verdicts_one_line_gives_its_reason(changes, line):
    verdict = "no_edge" if changes else "edge"
    validation = replace(record_of(verdict=verdict).validation, **changes)
    assert window_line(replace(record_of(), validation=validation), "1/9") == f"A/B 1/9: {line}"


def test_a_months_return_is_that_of_its_own_candles():
    positions = np.zeros(8 * CANDLES, int)
    returns = np.zeros(8 * CANDLES)
    last = 31 * 24 - 2  # the action that is held through January's last candle
    positions[last : last + 2] = [1, 2]
    returns[last : last + 2] = np.log([1.1, 1.22])
    track = track_of(positions, returns, fee=0.0)
    rows = month_rows(performance(track).account, track.windows[-1].until)
    assert rows == [
        ("month", "2024"),
        *[("Jan", "+10.0%"), ("Feb", "-20.0%"), ("Mar", "-")],
        ("year", "-12.0%"),
    ]


def test_a_change_that_only_the_fingerprints_show_is_named():
    def with_parts(**changes):
        track = track_with()
        parts = dict.fromkeys(["learner", "reward", "fee", "candles", "values"], "a") | changes
        windows = [
            replace(w, record=replace(w.record, fingerprint_parts=parts)) for w in track.windows
        ]
        return replace(track, windows=windows)

    assert differences(with_parts(), with_parts(reward="b", fee="b", values="b")) == [
        "the reward changed",
        "the feature values changed",
    ]


def test_only_what_differs_between_two_runs_is_named():
    first = replace(track_with(), origin=Origin(1, "Mine", source="a", settings={"conv_width": 1}))
    second = track_with(fee=0.002)
    groups = {"indicator": [*window()["indicator"][1:], Importance("funding")]}
    second = replace(
        second,
        windows=[replace(traded, groups=groups) for traded in second.windows],
        origin=Origin(2, "Mine", source="b", settings={"conv_width": 1, "rl_config.agents": 2}),
    )
    assert differences(first, first) == differences(first, replace(first, origin=Origin())) == []
    assert differences(first, second) == [
        "fee: 0.001 -> 0.002",
        "rl_config.agents: unset -> 2",
        "indicators added: funding",
        "indicators removed: used",
        "the strategy's file was edited",
    ]
