import numpy as np
import pytest
from pandas import DataFrame

from freqai_ppo.agent.predictions import ACTIONS, Predictions, may_trade
from freqai_ppo.market.table import settle


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("always", [1, 1, 1]),
        ("promising", [0, 1, 1]),
        ("edge", [0, 0, 1]),
        ("record", [1, 0, 0]),
    ],
)
def test_only_the_verdict_or_only_the_gate_decides(rule, expected):
    verdicts = [0, 1, 2]
    gates = [True, False, False]
    assert may_trade(rule, verdicts, gates).tolist() == expected
    assert [may_trade(rule, *each) for each in zip(verdicts, gates, strict=True)] == expected
    assert may_trade(rule, 2, gates).shape == may_trade(rule, verdicts, True).shape == (3,)


@pytest.mark.parametrize("levels", [0, 1, 3])
def test_predictions_come_back_from_their_columns(levels):
    rng = np.random.default_rng(0)
    positions = 2 * max(levels, 1) + 1
    table = rng.integers(positions, size=(200, positions))
    predictions = Predictions.of(
        settle(table, levels),
        levels,
        confidence=rng.random(200),
        verdict=2,
        gate_open=rng.random(200) < 0.5,
        do_predict=rng.integers(3, size=200),
    )
    again = Predictions.from_frame(predictions.to_frame(), levels)
    np.testing.assert_equal(vars(again), vars(predictions))


def test_a_row_without_sizes_holds_one_step():
    sides = DataFrame([[1, 1, 0]], columns=ACTIONS)
    assert Predictions.from_frame(sides, 2).table.tolist() == [[1, 1, 0, 1, 0]]


def test_predictions_replace_a_frames_features_and_earlier_predictions():
    frame = DataFrame(5.0, [7, 8], ["close", "%-gone", "%%-plotted", "do_predict"])
    predictions = Predictions.idle(2, 0)
    predictions[1:] = Predictions.of(np.array([[2, 2, 2]]), 0, confidence=0.5, do_predict=1)
    result = predictions.added_to(frame)
    assert list(result)[:3] == ["close", "%%-plotted", "&-action_if_flat"]
    assert result.loc[7].tolist() == [5, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    assert result.loc[8].tolist() == [5, 5, 2, 2, 2, 0.5, 0, 0, 0, 0, 1]
    assert (result.dtypes == np.float64).all()
