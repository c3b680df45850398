"""The feature check, on more rows than its sample holds."""

import numpy as np
import pandas as pd
import pytest

from freqai_ppo.data.checks import check_features
from freqai_ppo.data.columns import Naming


def notes_on(**features):
    columns = [Naming().parse(f"%-{name}", "A/X") for name in features]
    values = np.column_stack(list(features.values()))
    return check_features(values, np.random.default_rng(1).uniform(1, 2, len(values)), columns)


@pytest.mark.parametrize("span", [2, 4, 6, 24])
def test_a_slower_timeframes_column_is_no_copy_of_one_that_it_meets_at_each_close(span):
    moves = np.random.default_rng(0).standard_normal(2000 * span + 1)
    rolling = pd.Series(moves).rolling(span, min_periods=1).sum().to_numpy()
    slower = rolling[np.arange(len(rolling)) // span * span]
    assert np.corrcoef(rolling, slower)[0, 1] < 0.8
    assert notes_on(rolling=rolling, slower=slower) == []
    assert notes_on(rolling=rolling, doubled=2 * rolling) == [
        "Near-copies: doubled = rolling. One of each would do."
    ]


def test_rows_that_are_lost_in_a_rhythm_are_counted_at_their_true_share():
    values = np.random.default_rng(0).standard_normal(8000)
    values[::4] = np.nan
    (note,) = notes_on(patchy=values)
    assert int(note.partition("%")[0]) == pytest.approx(25, abs=3)
