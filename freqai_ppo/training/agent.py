"""A trained agent: all that it takes to turn a feature frame into an action table."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import Inputs, observe
from freqai_ppo.market.ledger import play
from freqai_ppo.market.table import Table
from freqai_ppo.report.record import Record
from freqai_ppo.training.network import Network
from freqai_ppo.training.scaling import Scaling
from freqai_ppo.training.window import feature_array


@dataclass(frozen=True)
class Agent:
    features: tuple[str, ...]
    conv_width: int
    scaling: Scaling
    network: Network
    record: Record

    def action_table(self, frame: DataFrame) -> Table:
        """For each row, the position to take if flat, if long and if short."""
        return self.network.table(self._inputs(frame))

    def observations(self, frame: DataFrame, position: int) -> NDArray:
        """For each row, what the stock PPO model takes, while it holds this position."""
        return observe(self._inputs(frame).stacked, position, self.network.actions)

    def log_return(self, frame: DataFrame) -> float:
        """What it earns after fees on a frame that has an `open` column, from a flat start."""
        opens = frame["open"].to_numpy(np.float64)
        return play(self.action_table(frame), opens, self.record.fee).log_return

    def inputs(self, features: NDArray) -> Inputs:
        return self.scaling.inputs(features, self.conv_width)

    def _inputs(self, frame: DataFrame) -> Inputs:
        if missing := [name for name in self.features if name not in frame]:
            raise UserError(f"The frame lacks features of this agent: {', '.join(missing)}.")
        return self.inputs(feature_array(frame, self.features, self.conv_width))
