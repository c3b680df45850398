"""Files in each stored format, from generated candles. Add to them, and never write them again."""

from pathlib import Path

import pandas as pd
import pytest

from freqai_ppo import load_agent
from freqai_ppo.report.summary import summary
from freqai_ppo.storage.agent_file import load_export
from freqai_ppo.storage.prediction_log import PredictionLog
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from harness.user_dir import BTC

V1 = Path(__file__).parent / "v1"


def test_version_1_agents_and_exports_decide_as_they_did():
    frame = pd.DataFrame({"%%-momentum": [-0.02, 0, 0.02], "%%-volume": 7.0, "%%-hour": 3})
    stored = load_agent(next(V1.glob("backtest/*/*/best_model.zip")))
    for agent in (stored, load_export(V1 / "export.zip")[BTC]):
        assert agent.action_table(frame).tolist() == [[1, 1, 1], [0, 1, 2], [2, 2, 2]]


def test_version_1_records_and_runs_give_their_figures():
    (record,) = Store(V1, bot=False).records()
    assert record.validation.log_return == pytest.approx(0.23145)
    assert record.groups["indicator"][0].feature == "momentum"
    assert "Log return +3.8% (+1.5 to +6.1) in 14 trades" in summary(TrackStore(V1).backtest(), 3)


def test_version_1_predictions_are_saved_again_whole(tmp_path):
    stored = pd.read_pickle(V1 / "historic_predictions.pkl")
    log = PredictionLog(tmp_path, stored, levels=0)
    times = pd.DatetimeIndex(stored[BTC]["date_pred"]).as_unit("s").asi8
    log.add(BTC, times, log.at(BTC, times[-1:]))
    log.save()
    for pair, frame in pd.read_pickle(tmp_path / "historic_predictions.pkl").items():
        pd.testing.assert_frame_equal(frame, stored[pair])
