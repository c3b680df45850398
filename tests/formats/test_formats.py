"""Files in each stored format, from generated candles. Add to them, and never write them again."""

import ast
import io
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from freqai_ppo import load_agent, walk_forward
from freqai_ppo.errors import UserError
from freqai_ppo.evaluation.booked import BookedTotal
from freqai_ppo.evaluation.gate import GateRule
from freqai_ppo.report.result import result_json
from freqai_ppo.report.summary import summary
from freqai_ppo.storage import formats
from freqai_ppo.storage.agent_file import load_export
from freqai_ppo.storage.bot_record import BotRecord
from freqai_ppo.storage.bot_status import load_fills, load_status
from freqai_ppo.storage.candle_log import CandleLog
from freqai_ppo.storage.prediction_log import PredictionLog, with_recent
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from harness.arrays import PAIR, hour
from harness.user_dir import BTC
from tests.followers import Follower
from tests.stand_in import SWING, Bot, candles_with

V1 = Path(__file__).parent / "v1"
V2 = V1.with_name("v2")


def test_version_1_agents_and_exports_decide_as_they_did():
    frame = pd.DataFrame({"%%-momentum": [-0.02, 0, 0.02], "%%-volume": 7.0, "%%-hour": 3})
    stored = load_agent(next(V1.glob("backtest/*/*/best_model.zip")))
    for agent in (stored, load_export(V1 / "export.zip")[BTC]):
        assert agent.action_table(frame).tolist() == [[1, 1, 1], [0, 1, 2], [2, 2, 2]]


def test_a_version_1_sized_agent_behind_pca_decides_as_it_did():
    agent = load_export(V1 / "sized_export.zip")[PAIR]
    frame = pd.DataFrame(np.outer([-2, -0.4, 0.4, 2], [1, 1, 1]), columns=agent.features)
    assert agent.action_table(frame).tolist() == [[4] * 5, [0, 0, 2, 0, 4], [1] * 5, [3] * 5]


def test_a_version_1_shared_mean_that_was_refitted_opens_whole():
    agent = load_export(V1 / "shared_export.zip")["whitelist"]
    frame = pd.DataFrame(np.outer([-2, 2], [1, 1, 1]), columns=agent.features)
    assert agent.action_table(frame).tolist() == [[2, 2, 2], [1, 1, 1]]
    assert {pair: costs.fee for pair, costs in agent.record.pairs.items()} == {
        "A/X": 0.0005,
        "B/X": 0.001,
    }
    assert (agent.record.refitted, agent.last_row.shape) == (True, (2, 3))
    assert [len(p.biases[0]) for p in (agent.policy, agent.judged, *agent.members)] == [
        16,
        16,
        8,
        8,
    ]
    assert agent.policy.key != agent.judged.key


def test_version_1_files_are_written_again_with_their_keys_and_values():
    text = next(V1.glob("reports/*/*.json")).read_text()
    old = json.loads(text)
    again = json.loads(formats.write_record(formats.read_record(text)))
    for translated in ("settings", "fingerprint_parts"):
        del old[translated]
    assert old.items() <= again.items()

    path = next(V1.glob("traded/backtest/*/*.npz"))
    arrays = dict(np.load(path))
    again = dict(np.load(io.BytesIO(formats.write_traded(formats.read_traded(path.read_bytes())))))
    headers = [json.loads(each.pop("header").tobytes()) | {"record": 0} for each in (arrays, again)]
    assert headers[0] == headers[1]
    np.testing.assert_equal(again, arrays)


def test_an_unknown_key_is_no_damage_and_a_later_version_is_refused():
    text = next(V1.glob("reports/*/*.json")).read_text()
    data = json.loads(text)
    for block in (data, data["costs"], data["window"], data["validation"], data["importance"][0]):
        block["later"] = 1
    assert formats.read_record(json.dumps(data)) == formats.read_record(text)
    with pytest.raises(UserError, match="Upgrade freqai-ppo"):
        formats.read_record(json.dumps(data | {"version": 2}))


def test_version_1_open_stretches_and_recent_predictions_give_their_values():
    *_, stretch = BotRecord(V1).terms[BTC]
    assert (str(stretch.since), stretch.trade_when) == ("2024-03-11 00:00:00+00:00", "always")
    frame = with_recent(V1, pd.read_pickle(V1 / "historic_predictions.pkl"))[BTC]
    assert frame.iloc[50].tolist() == [2, 2, 2, 0.75, 2, 1, pd.Timestamp("2024-03-12 01:00Z")]


def test_a_version_1_candle_log_gives_its_rows():
    rows = CandleLog(V1 / "candles" / "binance", BTC, 3600, "futures", 6).rows()
    assert rows.tolist() == [[1710028800, 1, 4, 0.5, 2, 70], [1710032400, 2, 3, 1.5, 2.5, 80]]


def test_version_1_records_and_runs_give_their_figures():
    (record,) = Store(V1, bot=False).records()
    assert record.validation.log_return == pytest.approx(0.23145)
    assert record.groups["indicator"][0].feature == "momentum"
    track = TrackStore(V1).backtest()
    assert np.mean([s.ledger.log_return for s in track.stretches]) == pytest.approx(0.038, abs=5e-4)
    assert "stakes (+3.79%) in 14 trades" in summary(track, 3)


def test_version_1_predictions_are_saved_again_whole(tmp_path):
    stored = pd.read_pickle(V1 / "historic_predictions.pkl")
    log = PredictionLog(tmp_path, stored, levels=0)
    times = pd.DatetimeIndex(stored[BTC]["date_pred"]).as_unit("s").asi8
    log.add(BTC, times, log.at(BTC, times[-1:]))
    log.save()
    for pair, frame in pd.read_pickle(tmp_path / "historic_predictions.pkl").items():
        newer = ["&-gate", "&-conviction", "&-recent_volatility"]
        pd.testing.assert_frame_equal(frame.drop(columns=newer), stored[pair])


def test_a_version_1_run_keeps_its_wallet_its_gate_and_what_freqtrade_booked():
    track = TrackStore(V1 / "gated").backtest()
    figures = result_json(track)
    assert (figures["profit_abs"], figures["trades"]) == (pytest.approx(55.039195), 16)
    assert figures["gate"]["changes"] == [{"date": "2024-01-20T00:00:00+00:00", "open": True}]
    assert track.gate.rule == GateRule(1.3, 0.3)
    assert track.booked_total == BookedTotal(20.5, 14)
    assert figures["on_paper"]
    assert figures["freqtrade"] == {"profit_abs": 20.5, "trades": 14}
    assert "ON PAPER" in summary(track, 3).splitlines()[1]
    assert track.firsts == {"A/X": hour(302).timestamp()}


def test_a_version_1_bot_record_has_its_backtests_paper_trades_and_its_latest_candles():
    track = BotRecord(V1 / "gated").track()
    figures = result_json(replace(track, gate_rule=GateRule(1.3, 0.3)))
    assert (figures["profit_abs"], figures["trades"]) == (pytest.approx(26.664794), 11)
    assert figures["end"] == "2024-01-23T03:00:00+00:00"
    assert figures["gate"]["score"] == pytest.approx(2.128488)


def test_a_bot_goes_on_from_version_1_windows_that_do_not_say_what_was_followed(tmp_path, pool):
    shutil.copytree(V1 / "ungated", tmp_path, dirs_exist_ok=True)
    (before,) = BotRecord(tmp_path).track().stretches
    assert before.ledger.ratios[:3] == pytest.approx(
        [-0.03104107, 0.00601254, 0.00003694], abs=1e-8
    )
    Bot(tmp_path, pool, trade_when="edge").run(range(15, 18))
    (after,) = BotRecord(tmp_path).track().stretches
    assert after.ledger.positions[:12].tolist() == [1, 1, 1, 2, 2, 2] * 2
    assert len(after.ledger.positions) == 17


def test_a_version_1_run_keeps_its_name_its_screen_and_its_reasons():
    track = TrackStore(V1 / "named").backtest()
    assert (track.label, track.origin.settings["train_period_days"]) == ("named@1", 20)
    assert [relation.indicator for relation in track.screen.informative] == ["swing"]
    assert track.windows[0].reasons.of(0) == [("swing", 1, 1, True)]
    ((_, stored),) = TrackStore(V1 / "named").listing()
    ((origin, made),) = TrackStore(V1 / "gated").listing()
    assert (stored.trades, made.trades, origin.number, origin.strategy) == (26, 16, 1, "")


def test_a_version_1_status_and_its_fills_give_their_values():
    (decision,) = load_status(V1 / "named").decisions
    (fill,) = load_fills(V1 / "named")
    assert (decision.pair, decision.position, decision.reasons) == (
        "A/X",
        1,
        [("swing", 1, 1, True)],
    )
    assert (fill.price, fill.candle, fill.buys) == (pytest.approx(100.1), decision.candle, True)


def test_a_version_1_frame_brings_its_settings_and_costs(tmp_path):
    frame = candles_with(0).assign(**{"%-swing": SWING})
    frame.attrs = json.loads((V1 / "named" / "frame_attrs.json").read_text())
    result = walk_forward(frame, "20240215-20240217", model=Follower, folder=tmp_path)
    (record,) = (agent.record for agent in result.agents)
    assert (record.costs.stoploss, record.settings["history_days"]) == (-0.006, "all")
    assert (result.summary["currency"], result.summary["trade_when"]) == ("USDT", "record")


def test_a_version_1_record_of_both_modes_keeps_them_apart():
    record = BotRecord(V1 / "two_modes")
    for mode, profit in (("dry_run", -3.229666), ("live", -0.6363026)):
        assert result_json(record.track(mode))["profit_abs"] == pytest.approx(profit)
        assert len(load_fills(V1 / "two_modes", mode)) == 1


def test_a_version_1_agent_in_float64_still_sees_past_a_large_offset():
    agent = load_agent(V1 / "float64_export.zip")
    frame = pd.DataFrame({"%-swing": [1e9 + 1, 1e9 - 1]})
    assert agent.action_table(frame).tolist() == [[1, 1, 1], [2, 2, 2]]


def test_version_1_booked_trades_keep_their_signals_exits_and_shortfall():
    track = TrackStore(V1 / "booked").backtest()
    figures = result_json(track)
    assert (figures["profit_abs"], figures["trades"]) == (pytest.approx(32.84966053), 47)
    assert figures["paper"]["profit_abs"] == pytest.approx(68.781796)
    assert track.windows[0].signals is not None
    assert track.windows[0].record.costs.exits.roi == ((0, 0.005),)
    assert sum(track.shortfall.missed) == pytest.approx(0.03069573)

    figures = result_json(BotRecord(V1 / "booked").track())
    assert figures["profit_abs"] == pytest.approx(5.0853513)
    assert (figures["trades"], figures["open_trades"], figures["paper"]["trades"]) == (15, 1, 6)


def test_a_version_1_run_keeps_its_convictions_its_stakes_by_risk_and_its_gate_rule():
    track = TrackStore(V1 / "ranked").backtest()
    figures = result_json(track)
    assert (figures["profit_abs"], figures["trades"]) == (pytest.approx(0.05561924), 22)
    assert figures["paper"]["profit_abs"] == pytest.approx(0.26335339)
    assert (track.gate_rule, track.wallets[0].volatility_target) == (GateRule(0.7, 0.3), 0.4)
    assert set(track.account.trades["pair"]) == {"A/X", "B/X"}  # with one slot


def test_no_two_threads_parse_an_arrays_header_at_once(monkeypatch):
    parse = ast.literal_eval
    parsing = []
    most_at_once = []

    def slowly(text):
        parsing.append(text)
        time.sleep(0.001)
        most_at_once.append(len(parsing))
        parsing.pop()
        return parse(text)

    window = next(V1.glob("ranked/traded/backtest/*/*.npz")).read_bytes()
    reads = [lambda: load_export(V1 / "export.zip"), lambda: formats.read_traded(window)] * 4
    monkeypatch.setattr(ast, "literal_eval", slowly)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda read: read(), reads))
    assert max(most_at_once) == 1


def test_a_version_2_agent_keeps_its_voters_their_weights_and_its_trees():
    agent = load_agent(V2 / "export.zip")
    weights = {voter.name: round(voter.weight, 3) for voter in agent.record.voters}
    assert weights == {"agents": 0.599, "%-rule": 0.096, "lightgbm": 0.305}
    frame = pd.DataFrame({"%-first": [2, -2, 0.5], "%-rule": [1, -1, -1], "%-noise": [0, 1, 0]})
    explained = agent.explain(frame, position=0)
    assert explained["action"].tolist() == [1, 2, 0]
    assert explained["vote_lightgbm"].tolist() == pytest.approx([1, -1, 0.022636], abs=1e-6)
    assert agent.trees_before_refit


def test_a_run_with_voters_keeps_what_each_made_alone():
    report = result_json(TrackStore(V2 / "voted").backtest())
    made = {voter: round(figures["profit_abs"], 4) for voter, figures in report["voters"].items()}
    assert made == {"agents": 0.0757, "%-rule": -0.0077, "lightgbm": 0.0343}
