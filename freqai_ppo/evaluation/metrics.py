"""How checkpoints are scored and compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freqai_ppo.market.ledger import Ledger


@dataclass(frozen=True)
class Score:
    log_return: float  # after fees
    sharpe: float  # for one candle, not annualised
    drawdown: float  # the deepest fall from a peak, as a share of it
    trades: int

    def merit(self, metric: str) -> float:
        """The metric, signed so that more is better."""
        return -self.drawdown if metric == "drawdown" else getattr(self, metric)

    def improves_on(self, other: "Score", metrics: Sequence[str]) -> bool:
        """Whether one metric is better and none is worse."""
        gains = [self.merit(metric) - other.merit(metric) for metric in metrics]
        return all(gain >= 0 for gain in gains) and any(gain > 0 for gain in gains)


def score(ledger: Ledger) -> Score:
    equity = np.concatenate([[0.0], ledger.returns.cumsum()])
    spread = ledger.returns.std()
    return Score(
        log_return=ledger.log_return,
        sharpe=float(ledger.returns.mean() / spread) if spread > 0 else 0.0,
        drawdown=float(1 - np.exp((equity - np.maximum.accumulate(equity)).min())),
        trades=ledger.trades,
    )
