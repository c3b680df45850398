"""The summary's first lines, and the step that follows from each kind of run."""

from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.evaluation.performance import performance
from freqai_ppo.evaluation.track_record import Origin
from freqai_ppo.market.exits import Exits, TrailingStop
from freqai_ppo.report.next_step import next_step
from freqai_ppo.report.summary import summary
from tests.track_records import as_booked, random_market, track_of

SKILLED = random_market(0, windows=15, skill=0.25)


def with_exits(exits):
    track = track_of(*SKILLED)
    costs = replace(track.windows[0].record.costs, exits=exits)
    windows = [replace(w, record=replace(w.record, costs=costs)) for w in track.windows]
    return replace(track, windows=windows)


def with_callback():
    track = as_booked(track_of(*SKILLED), lambda trade: float(trade.profit < 0))
    return replace(track, origin=Origin(settings={"rules": ["confirm_trade_entry"]}))


def falling():
    return track_of(*random_market(0, drift=-0.3, actions=2))


def rising_once():
    returns = np.zeros(400)
    returns[26:40] = 0.02  # within a day, so that the trend rule comes too late
    return track_of(np.zeros(400, int), returns)


RUNS = {
    "turn off the ROI table": lambda: with_exits(Exits(60, ((0, 0.001),))),
    "backtest without confirm_trade_entry": with_callback,
    "placebo` to rule out a leak": lambda: track_of(*SKILLED),
    "cheaper orders": lambda: track_of(*SKILLED, fee=0.02),
    "the trend rule beat the agents": falling,
    "holding beat the agents": rising_once,
    'set rl_config.trade_when to "record"': lambda: track_of(
        *random_market(3, windows=2, skill=0.2), verdict="no_edge"
    ),
}


@pytest.mark.parametrize("step", RUNS)
def test_the_next_step_follows_from_the_run_within_ten_lines(step):
    track = RUNS[step]()
    assert step in next_step(track, performance(track))
    lead = summary(track, 3).partition("\n\n")[0]
    assert len(lead.splitlines()) <= 10
    assert lead.count("Sharpe") == lead.count("drawdown") <= 1
    assert "Next:" in lead


def test_a_column_that_repeats_its_neighbour_is_left_out():
    assert "with no gate" not in summary(track_of(*SKILLED), 3)
    assert "profit  with no gate" in summary(track_of(*SKILLED, verdict="no_edge"), 3)


def test_net_exposure_is_the_position_over_the_wallet():
    paper = track_of(np.repeat([0, 1, 2, 0], 50), np.zeros(200), fee=0.0)
    for track in (paper, as_booked(paper, lambda trade: 1.0, fee=0.0)):
        held = track.account.net_exposure.to_numpy()[:200]
        np.testing.assert_allclose(held, np.repeat([0, 1, -1, 0], 50), atol=1e-12)


@pytest.mark.parametrize(("distance", "warned"), [(0.001, True), (0.05, False)])
def test_a_trailing_stop_that_is_tighter_than_a_candle_is_named(distance, warned):
    track = with_exits(Exits(60, trailing=TrailingStop(distance)))
    assert ("THE TRAILING STOP MAY FLATTER" in summary(track, 3)) == warned


def lead_of(track):
    return " ".join(summary(replace(track, trade_when="record"), 3).split("\n", 1)[1].split())


def test_a_closed_gate_leads_with_the_paper_result_and_how_to_trade_regardless():
    losing = track_of(*random_market(0, skill=-0.25))
    paper = performance(losing).ungated
    lead = lead_of(losing)
    assert lead.startswith(f"THE GATE NEVER OPENED. On paper, with no gate: {paper.profit:+.4f}")
    assert 'To trade regardless, set rl_config.trade_when to "always". Profit' in lead

    positions, returns = SKILLED
    turned = track_of(np.tile(positions, 3), np.concatenate([returns, -returns, -returns]))
    assert lead_of(turned).startswith("THE GATE IS CLOSED, so nothing trades now. On paper")
    assert lead_of(track_of(*SKILLED)).startswith("Profit")
    assert "THE GATE" not in summary(losing, 3)  # a verdict decides there
