import numpy as np
import pandas as pd
import pytest

from freqai_ppo.config.keys import RLConfig
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import feature_array, prices_of
from freqai_ppo.data.scaling import fit_scaling
from freqai_ppo.data.window import Panel, Split, TooEarlyError
from freqai_ppo.errors import UserError
from harness.arrays import config_of, data_from, hour, window_from


def features(rows=400):
    return np.random.default_rng(0).standard_normal((rows, 3))


def window(values, **settings):
    config = config_of(**settings)
    data = data_from(values, 1.0 + np.arange(len(values)), width=config.conv_width)
    return window_from(data, len(values), config)


def test_validation_is_the_last_rows_and_looks_back_into_training():
    values = features()
    result = window(values, conv_width=3, test_size=100)
    (training,) = result.training
    (validation,) = result.validation
    assert (len(training.dates), len(validation.dates)) == (298, 100)
    np.testing.assert_allclose(validation.features, values[298:], rtol=1e-6)
    assert validation.usable.all()


def test_a_panel_is_split_on_one_date_whenever_its_pairs_were_listed():
    listed = {"C/X": 0, "A/X": 200, "B/X": 350, "D/X": 500}
    pairs = [
        data_from(features(), np.arange(1.0, 401), first=at, pair=p) for p, at in listed.items()
    ]
    result = Panel(*pairs).window(Split(hour(0), hour(400)), config_of())
    spans = [
        {data.spec.pair: (data.dates[0], data.dates[-1]) for data in part}
        for part in (result.training, result.validation)
    ]
    assert spans[0] == {"A/X": (hour(200), hour(299)), "C/X": (hour(0), hour(299))}
    assert spans[1] == {
        "A/X": (hour(300), hour(399)),
        "B/X": (hour(350), hour(399)),
        "C/X": (hour(300), hour(399)),
    }


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_feature_without_values_is_named(bad):
    values = features()
    values[:, 1] = bad
    with pytest.raises(UserError, match="%-f1 is NaN or infinite on 100%") as error:
        window(values)
    assert not isinstance(error.value, TooEarlyError)


def test_a_history_that_has_just_begun_is_too_early():
    values = features()
    values[:350] = np.nan
    with pytest.raises(TooEarlyError):
        window(values)


@pytest.mark.parametrize("width", [1, 10])
def test_a_window_too_short_to_split_says_what_to_raise(width):
    with pytest.raises(UserError, match="train_period_days"):
        window(features(90), conv_width=width)


def test_constant_features_alone_are_refused():
    with pytest.raises(UserError, match=r"Every feature .* is constant"):
        window(np.ones((400, 2)))


def test_flags_and_whole_numbers_are_features_and_text_is_not():
    frame = pd.DataFrame({"%-a": [True, False], "%-b": pd.array([3, None]), "%-c": ["up", "down"]})
    np.testing.assert_array_equal(feature_array(frame, ("%-a", "%-b"), 1), [[1, 3], [0, np.nan]])
    frame["%-b"] = frame["%-b"].astype(object)
    np.testing.assert_array_equal(feature_array(frame, ("%-b",), 1), [[3], [np.nan]])
    with pytest.raises(UserError, match="%-c is not one column of numbers"):
        feature_array(frame, ("%-c",), 1)


def test_scaling_standardises_clips_and_silences_constants():
    values = features() * [1e-8, 1e6, 0] + [0, 5e6, 7]
    scaling = fit_scaling(values, pca=False)
    np.testing.assert_allclose(scaling.inputs(values, 1).values.std(axis=0), [1, 1, 0], atol=1e-5)
    np.testing.assert_array_equal(
        scaling.inputs(np.array([[1, -1e9, 8.0]]), 1).values, [[5, -5, 0]]
    )


def test_pca_merges_copies():
    values = features()[:, [0, 0, 1]]
    inputs = fit_scaling(values, pca=True).inputs(values, 1).values
    np.testing.assert_allclose(np.cov(inputs.T), np.eye(2), atol=0.01)


def test_prices_do_not_keep_their_frames_features_alive():
    frame = pd.DataFrame(np.ones((9, 4)), columns=["open", "high", "low", "%-a"])
    assert all(array.base is None for array in prices_of(frame).arrays)


@pytest.mark.parametrize(("rows", "last"), [(5, 2.0), (5, pd.NA), (2, 1e300)])
def test_a_bots_latest_rows_are_those_of_the_whole_array(rows, last):
    frame = pd.DataFrame(
        {"date": hour(0), "%-b": np.arange(rows) > 2, "%-a_A/X_1h": np.arange(rows)}
    )
    frame["%-c"] = pd.array([*range(rows - 1), last], "Float64")
    shared = Features(RLConfig(), Naming(timeframes=("1h",), traded=("A/X",)), shared=True)
    names = shared.names("A/X", frame)[::-1]
    assert "%-a_{pair}_1h" in names
    expected = feature_array(shared.as_known("A/X", frame), names, 3)[-3:]
    np.testing.assert_array_equal(shared.latest("A/X", frame, names, 3), expected, strict=True)
