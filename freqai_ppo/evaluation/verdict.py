"""Scoring checkpoints, and the verdict: a sign-flip test of the maximum over all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.record import PROMISING, SIGNIFICANCE, Validation
from freqai_ppo.market.candles import Markets
from freqai_ppo.market.ledger import Ledger, candle_returns
from freqai_ppo.screening import signflip

_LEAST_Z = 1.645  # the normal's quantile at 95%


@dataclass(frozen=True)
class Score:
    """A checkpoint's figures on the validation rows."""

    log_return: float  # after fees
    sharpe: float  # for one candle, not annualised
    drawdown: float  # the deepest fall from a peak, as a share of it
    trades: int

    def merit(self, metric: str) -> float:
        """Return the figure with this name, signed so that more is better."""
        return -self.drawdown if metric == "drawdown" else getattr(self, metric)

    def improves_on(self, other: "Score", metrics: Sequence[str]) -> bool:
        """Return whether one of the metrics is better than the other's, and none is worse."""
        gains = [self.merit(metric) - other.merit(metric) for metric in metrics]
        return all(gain >= 0 for gain in gains) and any(gain > 0 for gain in gains)


def score(ledger: Ledger) -> Score:
    """Return the figures by which a ledger is compared with others."""
    log_equity = np.concatenate([[0.0], ledger.returns.cumsum()])
    below_peak = log_equity - np.maximum.accumulate(log_equity)
    spread = ledger.returns.std()
    return Score(
        log_return=ledger.log_return,
        sharpe=float(ledger.returns.mean() / spread) if spread > 0 else 0.0,
        drawdown=float(1 - np.exp(below_peak.min())),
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
    """Test whether the chosen checkpoint beat what the best checkpoint would make by luck.

    `tried` holds the exposure of every checkpoint that the chosen one was compared with. `trials`
    is how many such trainings, with other settings, were compared on these candles.

    The test is made twice, and both must pass: on the exposure itself, and on its timing, which is
    the exposure less its mean. Timing earns nothing from a market that only rose or fell.
    """
    pair_returns = [candle_returns(market.prices.opens) for market in markets.each]
    returns = np.concatenate(pair_returns)
    gains, timing_gains = _gains_by_date([chosen.exposure, *tried], markets, pair_returns)
    draws, timing_draws = signflip.best_by_luck(np.stack([gains, timing_gains]), seed=seed)
    gross = gains[0].sum()
    timing_gross = timing_gains[0].sum()

    # The trials are taken to be independent of each other.
    p_alone = max(
        float(signflip.p_value(gross, draws)),
        float(signflip.p_value(timing_gross, timing_draws)),
    )
    p_value = 1 - (1 - p_alone) ** trials
    luck = _expected_best(draws, trials)
    timing_luck = _expected_best(timing_draws, trials)

    # Funding that was received is a gain, but no sign of timing.
    timing_costs = max(gross - chosen.log_return, 0)
    is_ahead = _beats(chosen.log_return, luck) and _beats(timing_gross - timing_costs, timing_luck)
    if not is_ahead or p_value > PROMISING:
        verdict = "no_edge"
    elif p_value > SIGNIFICANCE:
        verdict = "promising"
    else:
        verdict = "edge"

    has_timing = np.linalg.norm(timing_gains[0]) > 1e-12
    return Validation(
        verdict=verdict,
        p_value=p_value,
        luck=luck,
        buy_and_hold=float(markets.by_date(returns).sum()),
        long=float((chosen.exposure > 0).mean()),
        short=float((chosen.exposure < 0).mean()),
        checkpoints=len(tried),
        trials=trials,
        detectable_sharpe=_detectable_sharpe(gains, draws, trials, candles_a_year),
        foresight=float(np.corrcoef(chosen.exposure, returns)[0, 1]) if has_timing else 0.0,
        **vars(score(chosen)),
    )


def _gains_by_date(
    exposures: Sequence[NDArray], markets: Markets, pair_returns: Sequence[NDArray]
) -> tuple[NDArray, NDArray]:
    """Return what each exposure earns before costs, and what its timing earns.

    Both are (exposures, dates): a date has one entry, however many pairs it has.
    """
    sizes = [len(returns) for returns in pair_returns]
    leverages = np.repeat([market.costs.leverage for market in markets.each], sizes)
    moves = leverages * np.concatenate(pair_returns)
    gains = []
    timing_gains = []
    for exposure in exposures:
        by_pair = np.split(exposure.astype(float), np.cumsum(sizes)[:-1])
        timing = np.concatenate([part - part.mean() for part in by_pair])
        gains.append(markets.by_date(exposure * moves))
        timing_gains.append(markets.by_date(timing * moves))
    return np.stack(gains), np.stack(timing_gains)


def _expected_best(draws: NDArray, trials: int) -> float:
    """Return the expected maximum of so many picks from the draws, which are in rising order."""
    chance_of_being_best = np.diff((np.arange(len(draws) + 1) / len(draws)) ** trials)
    return float(draws @ chance_of_being_best)


def _beats(log_return: float, luck: float) -> bool:
    """Return whether a result is above both zero and what luck is expected to give."""
    return log_return > max(luck, 0) + signflip.ROUNDING


def _detectable_sharpe(gains: NDArray, draws: NDArray, trials: int, candles_a_year: float) -> float:
    """Return the least yearly Sharpe ratio that would be called an edge four times in five."""
    hurdle = np.quantile(draws, (1 - SIGNIFICANCE) ** (1 / trials))
    standard_error = np.linalg.norm(gains, axis=1).max() or 1
    needed_z = max(hurdle / standard_error, _LEAST_Z) + signflip.POWER_Z
    return float(needed_z * np.sqrt(candles_a_year / gains.shape[1]))
