"""Our quick join of features gives what FreqAI's own merge does."""

import numpy as np
import pandas as pd
import pytest
from freqtrade.freqai.data_kitchen import FreqaiDataKitchen

from freqai_ppo.freqai.features.correlated import Correlated, FeatureKitchen

CONFIG = {"freqai": {"feature_parameters": {}}, "exchange": {"pair_whitelist": []}}
CHANGES = {
    "nothing added": lambda frame: frame,
    "NaN and other types": lambda frame: frame.assign(
        **{"%-gaps": frame["close"].where(frame.index % 3 == 1), "%-up": True, "note": "text"}
    ),
    "another index": lambda frame: frame.assign(**{"%-a": 1}).set_axis(frame.index[::-1]),
    "another order": lambda frame: frame.assign(**{"%-a": 1}).iloc[:, ::-1],
    "fewer candles": lambda frame: frame.assign(**{"%-a": np.arange(len(frame))}).iloc[2:-2],
    "a name that is taken": lambda frame: frame.assign(taken=2.0),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_it_is_freqais_merge(candles, change):
    frame = pd.read_feather(candles / "BTC_USDT-1h.feather").iloc[5:25]
    arguments = (frame.assign(taken_7=1.0), change(frame), "1h", "1h", "7")
    kitchen = FeatureKitchen(CONFIG, "BTC/USDT", Correlated())
    expected = FreqaiDataKitchen.merge_features(kitchen, *arguments)
    pd.testing.assert_frame_equal(kitchen.merge_features(*arguments), expected)
