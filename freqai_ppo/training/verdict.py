"""Whether the chosen checkpoint did better than picking the luckiest of them would."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.ledger import Ledger, candle_returns
from freqai_ppo.market.table import EXPOSURE, LONG, SHORT
from freqai_ppo.report.record import Validation
from freqai_ppo.training.metrics import score

MIN_TRADES = 5  # fewer is a bet on the market's direction
SIGNIFICANCE = 0.05
DRAWS = 2000
_CHUNK = 2048  # candles whose random signs are held at once


def judge(chosen: Ledger, tried: Sequence[NDArray], opens: NDArray, seed: int) -> Validation:
    """`tried` holds the positions of every checkpoint that the chosen one was compared with."""
    returns = candle_returns(opens)
    exposure = EXPOSURE[np.stack([chosen.positions, *tried])]
    # Demeaned positions earn nothing from a market that only rose or fell.
    earned = np.stack([exposure, exposure - exposure.mean(axis=1, keepdims=True)]) * returns
    gross = earned[:, 0].sum(axis=1)  # (raw, demeaned)
    null = _best_by_luck(earned, seed)  # (raw, demeaned) by draw
    luck = null.mean(axis=1)
    p_value = float((1 + (null >= gross[:, None] - 1e-9).sum(axis=1).max()) / (1 + DRAWS))

    costs = gross[0] - chosen.log_return
    verdict = "no_edge"
    if chosen.trades >= MIN_TRADES and (gross - costs > luck).all():
        verdict = "edge" if p_value <= SIGNIFICANCE else "promising"
    return Validation(
        verdict=verdict,
        p_value=p_value,
        luck=float(luck[0]),
        buy_and_hold=float(returns.sum()),
        long=float((chosen.positions == LONG).mean()),
        short=float((chosen.positions == SHORT).mean()),
        checkpoints=len(tried),
        **vars(score(chosen)),
    )


def _best_by_luck(earned: NDArray, seed: int) -> NDArray:
    """The best checkpoint's gross return when each candle's direction is a coin toss."""
    rng = np.random.default_rng(seed)
    totals = np.zeros((*earned.shape[:-1], DRAWS))
    for first in range(0, earned.shape[-1], _CHUNK):
        part = earned[..., first : first + _CHUNK]
        totals += part @ (2.0 * rng.integers(0, 2, (part.shape[-1], DRAWS), np.int8) - 1)
    return totals.max(axis=1)
