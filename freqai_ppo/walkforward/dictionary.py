"""What `fit` is given: FreqAI's usual `data_dictionary`, and the window that it describes."""

from collections import UserDict
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import labels
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.errors import UserError
from freqai_ppo.training.trainer import TrainingState


class _Unread(partial):
    """An entry that is made when it is first read."""


class _LazyDictionary(UserDict):
    """A dictionary whose frames are made when read: a shared agent's copy every pair's rows."""

    def __getitem__(self, key: str) -> Any:
        if isinstance(self.data[key], _Unread):
            self.data[key] = self.data[key]()
        return self.data[key]


def dictionary_of(
    window: Window, previous: Agent | None = None, state: TrainingState | None = None
) -> dict[str, Any]:
    """Return the `data_dictionary` of a window.

    `previous` is the agent to go on from, and `state` is where the trainer notes its progress.
    """
    dictionary = _LazyDictionary(window=window, previous=previous, state=state or TrainingState())
    for part, panel in (("train", window.training), ("test", window.validation)):
        for kind in ("features", "labels", "weights", "dates", "pairs"):
            dictionary[f"{part}_{kind}"] = _Unread(_entry, kind, panel, window.config.levels)
    return cast(dict[str, Any], dictionary)


def _entry(kind: str, panel: Panel, levels: int) -> Any:
    """Return one kind of entry, with a row for each of a panel's usable candles."""
    counts = [int(data.usable.sum()) for data in panel]
    match kind:
        case "features":
            return panel.usable_features.copy(deep=False)
        case "labels":  # zeros, as for FreqAI's own RL models: the reward takes their place
            return pd.DataFrame(0.0, pd.RangeIndex(sum(counts)), labels(levels))
        case "weights":
            return np.ones(sum(counts))
        case "dates":
            dates = [pd.Series(data.dates[data.usable], name="date") for data in panel]
            return pd.concat(dates, ignore_index=True)
        case _:
            pairs = pd.Series([data.spec.pair for data in panel], name="pair")
            return pairs.repeat(counts).reset_index(drop=True)


def window_of(data_dictionary: dict[str, Any]) -> Window:
    """Return the window of a `data_dictionary`, and refuse one whose features were edited.

    An agent learns from the window's candles, so such an edit would have no effect.
    """
    window = data_dictionary["window"]
    entries = getattr(data_dictionary, "data", data_dictionary)  # so that nothing is made
    for key, panel in (("train_features", window.training), ("test_features", window.validation)):
        if not (isinstance(entries[key], _Unread) or panel.usable_features.equals(entries[key])):
            raise UserError(
                f'fit has changed data_dictionary["{key}"], which is there to be read. Change '
                "features in the strategy, or list them in rl_config.exclude_features."
            )
    return window
