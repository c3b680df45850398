"""A bot that continues its backtest's track record, or says why it does not."""

from dataclasses import replace

import numpy as np
import pytest

from freqai_ppo.data.window import Panel, Split
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.walkforward.paper import walked
from harness.arrays import hour
from tests.stand_in import FIRST, SWING, A, B, candles_with

PERIOD = 72  # hours
TURN = FIRST + 24 * 13
CANDLES = candles_with(np.where(np.arange(len(SWING)) < TURN, 0.01, -0.01))


@pytest.fixture
def gated(bot):
    def start(days=PERIOD / 24, **options):
        freqai = {"backtest_period_days": days, "live_retrain_hours": None}
        running = bot(freqai=freqai, trade_when="record", **options)
        running.candles = CANDLES
        return running

    return start


def backtest(running, hours):
    """From FIRST on, with this bot's settings."""
    loop, last = (
        replace(running.loop, store=Store(running.folder, bot=False), hooks=()),
        FIRST + hours,
    )
    panels = [Panel(running.load(running.spec(p), hour(0), hour(last + 1))) for p in running.pairs]
    splits = [
        Split(loop.settings.window_start(hour(end)), hour(end), hour(min(end + PERIOD, last)))
        for end in range(FIRST, last, PERIOD)
    ]
    windows = walked(loop, running.fit, [(panel, split) for panel in panels for split in splits])
    tracks = TrackStore(running.folder)
    paths = [tracks.traded_path(w.record.pair, w.start, str(len(w.table))) for w in windows]
    for path, window in zip(paths, windows, strict=True):
        tracks.save_traded(path, window)
    return tracks.save_backtest(TrackRecord("", windows, "record"), paths)[0]


def test_it_catches_up_and_has_the_backtests_scores_across_a_restart(gated, tmp_path):
    backtest(gated(pairs=(A, B)), 100)
    first = gated(pairs=(A, B))
    assert first.run(range(230, 300))[:2] == [1, 1]
    assert first.told[0].startswith("The track record continues the backtest's")
    second = gated(pairs=(A, B))
    second.run(range(310, 24 * 26))
    whole, own = backtest(second, 24 * 26 - 1).gate, BotRecord(tmp_path).settled().gate
    assert len(whole.changes) == 2
    np.testing.assert_allclose(own.scores, whole.scores[: len(own.scores)], atol=1e-9)
    assert len(own.scores) >= 26
    said = [text for text in second.told if text.startswith("The gate")]
    closed = f"The gate CLOSED on {whole.date(whole.changes[1]):%Y-%m-%d}: its score is"
    assert [text[:16] for text in said[:1]] == ["The gate is open"]
    assert said[1].startswith(closed)
    assert "It opens above 1.3, which takes about +" in said[1]


def test_a_late_retrain_keeps_the_backtests_date(gated, tmp_path):
    backtest(gated(), 100)
    gated().run([130])
    gated().run([150])
    assert Store(tmp_path, bot=True).records()[-1].window.end == hour(FIRST + 144)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"fee": 0.002}, "the fee changed"),
        ({"agents": 3}, "the settings changed"),
        ({"pairs": (A, B)}, f"only one of the two trades {B}"),
        ({"days": 4}, "backtest_period_days changed"),
        ({}, "the values of %-swing differ"),
    ],
)
def test_another_setup_starts_a_record_of_its_own_and_says_why(gated, tmp_path, options, reason):
    assert backtest(gated(), 24 * 10).gate.opened[-1]
    running = gated(**options)
    if not options:
        running.features = lambda _, candles: {"%-swing": 2 * SWING[candles.index]}
    running.run([240, 241])
    assert running.told[0].startswith("This bot starts a track record of its own")
    assert reason in running.told[0]
    assert not BotRecord(tmp_path).track().gate.opened.any()


def test_a_backtest_that_is_run_later_goes_in_front_and_replaces_none_of_the_bots_own(
    gated, tmp_path
):
    running = gated()
    running.run(range(200, 230))
    assert "its identifier holds no backtest" in running.told[0]
    before = BotRecord(tmp_path).track().windows
    backtest(running, 228)
    gated().run([230])
    track = BotRecord(tmp_path).track()
    assert max(window.until for window in track.earlier) == before[0].start
    assert track.windows[0].followed.any(axis=1).tolist() == [False] * 30 + [True]


def test_an_agent_that_arrives_while_the_gate_waits_decides_that_candle(gated):
    running = gated()
    running.run(range(2))
    own, gatekeeper = running.trader.scheduler.pairs[A].own, running.trader._gatekeeper
    agent, own.agent, allows = own.agent, None, gatekeeper.allows

    def slowly(now):
        own.agent = agent
        return allows(now)

    gatekeeper.allows = slowly
    assert running.run([2]) == [1]
