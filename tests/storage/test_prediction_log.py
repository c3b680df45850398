import numpy as np
import pandas as pd

from freqai_ppo.agent.predictions import PREDICTED, Predictions
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.prediction_log import RECENT, PredictionLog, bring_up_to_date

PAIR = "A/X"
TIMES = 3600 * np.arange(1, 5001)
LONG = Predictions.of(np.array([[1, 1, 1]]), 0, confidence=0.5, verdict=2, do_predict=PREDICTED)


def opened(folder, levels=0):
    path = folder / "historic_predictions.pkl"
    return PredictionLog(folder, pd.read_pickle(path) if path.exists() else {}, levels)


def filled(folder, candles):
    log = opened(folder)
    for stop in (1, candles):
        log.add(PAIR, TIMES[:stop], LONG)
    log.save()
    return log


def test_a_long_history_is_appended_to_and_rewritten_only_now_and_then(tmp_path):
    log = filled(tmp_path, 4000)
    path = tmp_path / "historic_predictions.pkl"
    rewrites = []
    for stop in range(4001, 4501):
        before = path.stat().st_size
        log = opened(tmp_path) if stop % 100 == 0 else log  # a kill costs no rewrite
        log.add(PAIR, TIMES[:stop], LONG)
        log.save()
        if path.stat().st_size != before:
            rewrites.append(stop)
    assert rewrites == [4210, 4431]  # once the new rows are a 20th of all
    assert opened(tmp_path).at(PAIR, TIMES).to_frame().equals(log.at(PAIR, TIMES).to_frame())

    # As --freqai-backtest-live-models does, beside a running bot
    bring_up_to_date(Folders(tmp_path / "models", tmp_path))
    assert (
        pd.read_pickle(tmp_path / "models" / path.name)[PAIR]["date_pred"].iat[-1].timestamp()
        == TIMES[4499]
    )
    assert (tmp_path / RECENT).exists()

    log.save(rewrite_at=0)
    assert len(pd.read_pickle(path)[PAIR]) == 4500
    assert not (tmp_path / RECENT).exists()


def test_a_line_that_a_kill_has_cut_costs_only_its_own_candle(tmp_path):
    log = filled(tmp_path, 4000)
    for stop in (4001, 4002, 4003):
        log.add(PAIR, TIMES[:stop], LONG)
        log.save()
        if stop == 4002:
            (tmp_path / RECENT).write_bytes((tmp_path / RECENT).read_bytes()[:-20])
    assert opened(tmp_path).at(PAIR, TIMES[3999:4003]).do_predict.tolist() == [1, 1, 0, 1]


def test_rows_from_before_a_column_existed_are_still_predictions(tmp_path):
    filled(tmp_path, 3)
    stored = pd.read_pickle(tmp_path / "historic_predictions.pkl")[PAIR].drop(columns="&-gate")
    row = PredictionLog(tmp_path, {PAIR: stored}, 0).at(PAIR, TIMES[2:3])
    assert row.to_frame().equals(LONG.to_frame())


def test_turning_sizing_on_and_off_keeps_each_stretchs_table(tmp_path):
    filled(tmp_path, 3)
    sized = opened(tmp_path, levels=2)
    assert sized.first_prediction(PAIR, 0) == TIMES[0]
    assert sized.table(PAIR, TIMES[:3], 0).tolist() == [[1, 1, 1], [0, 1, 2], [1, 1, 1]]
    sized.add(PAIR, TIMES[:4], Predictions.of(np.array([[3, 3, 3, 1, 3]]), 2, do_predict=PREDICTED))
    sized.save()
    plain = opened(tmp_path)
    plain.add(PAIR, TIMES[:6], LONG)
    assert plain.table(PAIR, TIMES[3:5], 2).tolist() == [[3, 3, 3, 1, 3], [0, 1, 2, 3, 4]]


def test_another_models_rows_are_kept_and_are_no_predictions(tmp_path):
    dates = pd.to_datetime(TIMES[:2], unit="s", utc=True)
    theirs = pd.DataFrame({"&-action": 3.0, "do_predict": 1, "date_pred": dates})
    log = PredictionLog(tmp_path, {PAIR: theirs}, 0)
    log.add(PAIR, TIMES[:3], LONG)
    log.save()
    assert log.first_prediction(PAIR, 0) == TIMES[2]
    assert pd.read_pickle(tmp_path / "historic_predictions.pkl")[PAIR]["&-action"].count() == 2
