"""Scoring checkpoints, and the verdict: a sign-flip test of the maximum over all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.record import SIGNIFICANCE, Validation
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.ledger import Ledger, candle_returns
from freqai_ppo.screening.screen import POWER_Z
from freqai_ppo.threads import in_parallel

DRAWS = 2000
_CHUNK = 2048  # candles whose random signs are held at once
_ROUNDING = 1e-9
_LEAST_Z = 1.645  # the normal's quantile at 95%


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


def judge(
    chosen: Ledger,
    tried: Sequence[NDArray],
    markets: Markets,
    *,
    seed: int,
    candles_a_year: float,
    trials: int = 1,
) -> Validation:
    """`tried` holds the exposure of every checkpoint that the chosen one was compared with.

    `trials` is how many such trainings, with other settings, were compared on these candles.
    """
    parts = [candle_returns(market.prices.opens) for market in markets.each]
    sizes, returns = [len(part) for part in parts], np.concatenate(parts)
    moved = np.repeat([market.costs.leverage for market in markets.each], sizes) * returns

    def by_date(exposure: NDArray) -> NDArray:
        """One coin for each date, however many pairs it has."""
        # Demeaned positions earn nothing from a market that only rose or fell.
        by_pair = np.split(exposure.astype(float), np.cumsum(sizes)[:-1])
        demeaned = np.concatenate([own - own.mean() for own in by_pair])
        return markets.by_date(np.stack([exposure * moved, demeaned * moved]))

    earned = np.stack([by_date(exposure) for exposure in (chosen.exposure, *tried)], axis=1)
    gross = earned[:, 0].sum(axis=1)  # (raw, demeaned)
    null = np.sort(_best_by_luck(earned, seed))  # (raw, demeaned) by draw
    # The chance that each draw is the best of `trials`, which are taken to be independent.
    chances = np.diff((np.arange(DRAWS + 1) / DRAWS) ** trials)
    luck = null @ chances
    alone = (1 + (null >= gross[:, None] - _ROUNDING).sum(axis=1).max()) / (1 + DRAWS)
    p_value = float(1 - (1 - alone) ** trials)

    costs = gross[0] - chosen.log_return
    verdict = "no_edge"
    # Funding that was received is a gain, but no sign of timing.
    if (gross - [costs, max(costs, 0)] > np.maximum(luck, 0) + _ROUNDING).all():
        verdict = "edge" if p_value <= SIGNIFICANCE else "promising"

    hurdle = np.quantile(null[0], (1 - SIGNIFICANCE) ** (1 / trials))
    z = max(hurdle / (np.linalg.norm(earned[0], axis=1).max() or 1), _LEAST_Z) + POWER_Z
    moves = np.linalg.norm(earned[1, 0]) > 1e-12
    return Validation(
        verdict=verdict,
        p_value=p_value,
        luck=float(luck[0]),
        buy_and_hold=float(markets.by_date(returns).sum()),
        long=float((chosen.exposure > 0).mean()),
        short=float((chosen.exposure < 0).mean()),
        checkpoints=len(tried),
        trials=trials,
        detectable_sharpe=float(z * np.sqrt(candles_a_year / earned.shape[-1])),
        foresight=float(np.corrcoef(chosen.exposure, returns)[0, 1]) if moves else 0.0,
        **vars(score(chosen)),
    ).graded()


def _best_by_luck(earned: NDArray, seed: int) -> NDArray:
    """The best checkpoint's gross return when each candle's direction is a coin toss."""
    rng, rows = np.random.default_rng(seed), earned.reshape(-1, earned.shape[-1])
    parts = np.split(rows, range(_CHUNK, rows.shape[1], _CHUNK), axis=1)
    coins = [rng.integers(0, 256, (part.shape[1], DRAWS // 8), np.uint8) for part in parts]

    def total(chunk: int) -> NDArray:
        signs = np.unpackbits(coins[chunk], axis=1).view(np.int8) * 2 - 1
        return parts[chunk] @ signs.astype(float)

    totals = np.sum(in_parallel(total, range(len(parts))), axis=0)
    return totals.reshape(*earned.shape[:-1], DRAWS).max(axis=1)
