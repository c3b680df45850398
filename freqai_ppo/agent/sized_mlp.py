"""A trained policy whose one output is a target exposure."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.mlp import MlpPolicy
from freqai_ppo.market.candles import Inputs
from freqai_ppo.market.sized_table import exposures, positions_of, settle_sized
from freqai_ppo.market.table import FLAT, Table


@dataclass(frozen=True)
class SizedMlpPolicy(MlpPolicy):
    shorts: bool = True
    squashed: bool = True  # by tanh, as with gSDE; else clipped

    @property
    def actions(self) -> int:
        return 3 if self.shorts else 2

    @property
    def state_inputs(self) -> int:
        return 1

    def confidence(self, inputs: Inputs, table: Table) -> NDArray:
        """The size of the entry that it would make."""
        return np.abs(exposures(self.levels)[table[:, FLAT]])

    def observations(self, stacked: NDArray, position: int) -> NDArray:
        exposure = np.full(len(stacked), exposures(self.levels)[position], np.float32)
        return np.column_stack([stacked, exposure])

    def _table(self, first: NDArray, usable: NDArray) -> Table:
        held = exposures(self.levels).astype(np.float32)
        table = np.zeros((len(usable), len(held)), np.int8)
        for position in np.flatnonzero(self.shorts | (held >= 0)):
            (output,) = self._outputs(first, held[position] * self.weights[0][-1])
            output = np.tanh(output) if self.squashed else output
            target = np.clip(output, -1 if self.shorts else 0, 1)
            table[:, position] = positions_of(np.rint(target * self.levels).astype(int)) * usable
        return settle_sized(table)
