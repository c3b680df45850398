"""What `fit` is given: FreqAI's usual `data_dictionary`, and the window that it describes."""

from typing import Any

import numpy as np
import pandas as pd

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import labels
from freqai_ppo.data.window import Window
from freqai_ppo.errors import UserError


def dictionary_of(window: Window, previous: Agent | None = None) -> dict[str, Any]:
    """As for FreqAI's own RL models, the labels are zeros: the reward takes their place."""
    found: dict[str, Any] = {"window": window, "previous": previous}
    for part, panel in (("train", window.training), ("test", window.validation)):
        features = found[f"{part}_features"] = panel.usable_features.copy(deep=False)
        found[f"{part}_labels"] = pd.DataFrame(0.0, features.index, labels(window.config.levels))
        found[f"{part}_weights"] = np.ones(len(features))
        dates = [pd.Series(data.dates[data.usable], name="date") for data in panel]
        found[f"{part}_dates"] = pd.concat(dates, ignore_index=True)
        counts = [len(own) for own in dates]
        found[f"{part}_pairs"] = (
            pd.Series([d.spec.pair for d in panel], name="pair")
            .repeat(counts)
            .reset_index(drop=True)
        )
    return found


def window_of(data_dictionary: dict[str, Any]) -> Window:
    """An agent learns from the window's candles, so an edit to a frame must not pass unseen."""
    window = data_dictionary["window"]
    for key, panel in (("train_features", window.training), ("test_features", window.validation)):
        if not panel.usable_features.equals(data_dictionary[key]):
            raise UserError(
                f'fit has changed data_dictionary["{key}"], which is there to be read. Change '
                "features in the strategy, or list them in rl_config.exclude_features."
            )
    return window
