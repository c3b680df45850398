"""Judging a track record on the candles that it traded. Figures are means over its pairs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from freqai_ppo.agent.record import SIGNIFICANCE
from freqai_ppo.evaluation.track_record import OutOfSample, TrackRecord
from freqai_ppo.market.candles import YEAR
from freqai_ppo.market.ledger import UNREWARDED, Ledger, candle_returns, simulate
from freqai_ppo.market.prices import Prices

BLOCKS = 120  # of consecutive candles, which the bootstrap draws
DRAWS = 2000
_SHIFTS = np.linspace(0.05, 0.95, 200)  # shares of a stretch, for random timing
_FEW_WINDOWS = 6

Range = tuple[float, float, float]  # a figure, and the ends of its 95% interval


@dataclass(frozen=True)
class Stretch:
    """One pair's consecutive windows as one ledger, so that trades run across their boundaries."""

    pair: str
    times: NDArray  # (candles,), Unix time
    prices: Prices
    ledger: Ledger
    leverage: float

    @cached_property
    def market(self) -> NDArray:
        return candle_returns(self.prices.opens)


@dataclass(frozen=True)
class Performance:
    log_return: Range
    sharpe: Range  # a year
    drawdown: Range
    gross: float
    fees: float
    funding: float
    trades: int
    break_even_fee: float | None
    buy_and_hold: float
    random_timing: Range  # the same positions and costs, at other times
    timing_p: float  # the chance of timing the market this well by luck
    deflated: float  # the chance that the Sharpe ratio is above what the best trial has by luck

    @property
    def shows_edge(self) -> bool:
        return self.timing_p <= SIGNIFICANCE and self.deflated >= 1 - SIGNIFICANCE


def stretches(track: TrackRecord) -> list[Stretch]:
    found = (_stretch(run, track) for pair in track.pairs for run in _unbroken(track, pair))
    return [stretch for stretch in found if stretch]


def by_candle(
    parts: Sequence[Stretch], of: Callable[[Stretch], NDArray]
) -> tuple[NDArray, NDArray]:
    """Times, and the mean over pairs of a figure for each action's candle."""
    times = np.concatenate([part.times[:-UNREWARDED] for part in parts])
    times, index = np.unique(times, return_inverse=True)
    pairs = len({part.pair for part in parts})
    return times, np.bincount(index, np.concatenate([of(part) for part in parts])) / pairs


def performance(parts: Sequence[Stretch], trials: int) -> Performance:
    def total(of: Callable[[Stretch], NDArray | float]) -> float:
        return float(sum(np.sum(of(part)) for part in parts)) / len({p.pair for p in parts})

    times, returns = by_candle(parts, lambda part: part.ledger.returns)
    starts = np.unique(np.linspace(0, len(returns), BLOCKS, endpoint=False).astype(int))
    blocks = np.add.reduceat(returns, starts)
    drawn = np.random.default_rng(0).choice(blocks, (DRAWS, len(blocks)))
    years = len(times) * (parts[0].times[1] - parts[0].times[0]) / YEAR
    yearly = math.sqrt(len(blocks) / years)

    net, gross = float(returns.sum()), total(lambda part: part.ledger.gross)
    funding = total(lambda part: part.ledger.funding)
    orders = total(lambda p: p.leverage * np.abs(np.diff(p.ledger.exposure, prepend=0, append=0)))
    timed = total(lambda part: _timed(part, 0))
    shifted = net - timed + np.array([total(lambda p, s=s: _timed(p, s)) for s in _SHIFTS])  # type: ignore[misc]
    _, timing = by_candle(
        parts, lambda p: (p.ledger.exposure - p.ledger.exposure.mean()) * p.market
    )
    fall = _drawdown(returns)
    return Performance(
        log_return=_range(net, drawn.sum(axis=1)),
        sharpe=_range(yearly * _sharpe(blocks), yearly * _sharpe(drawn)),
        drawdown=_range(fall, _drawdown(drawn) + fall - _drawdown(blocks)),
        gross=gross,
        fees=net - gross - funding,
        funding=funding,
        trades=sum(part.ledger.trades for part in parts),
        break_even_fee=(gross + funding) / orders if orders and gross + funding > 0 else None,
        buy_and_hold=total(lambda part: part.market),
        random_timing=_range(shifted.mean(), shifted),
        timing_p=float(stats.norm.sf(timing.sum() / (np.linalg.norm(timing) or 1))),
        deflated=deflated_sharpe(blocks, trials),
    )


def deflated_sharpe(returns: NDArray, trials: int) -> float:
    """Bailey and López de Prado's, with the spread that trials have when none has any skill."""
    if len(returns) < 3 or not returns.std():
        return 0.0
    sharpe, root = float(_sharpe(returns)), math.sqrt(len(returns) - 1)
    hurdle = 0.0
    if trials > 1:
        high, higher = stats.norm.isf([1 / trials, 1 / (trials * math.e)])
        hurdle = ((1 - np.euler_gamma) * high + np.euler_gamma * higher) / root
    tails = (stats.kurtosis(returns, fisher=False) - 1) / 4 * sharpe**2
    spread = math.sqrt(max(1 - stats.skew(returns) * sharpe + tails, 1e-6))
    return float(stats.norm.cdf((sharpe - hurdle) * root / spread))


def mean_return(pairs: Sequence[OutOfSample]) -> float:
    return float(np.mean([window.log_returns[0] for window in pairs]))


def foretold(windows: Sequence[Sequence[OutOfSample]]) -> tuple[float, float] | None:
    """The rank correlation of validation's lead over luck with the next result, and its p-value."""
    leads = [w.record.validation.log_return - w.record.validation.luck for w, *_ in windows]
    results = [mean_return(pairs) for pairs in windows]
    if len(windows) < _FEW_WINDOWS or len(set(leads)) < 2 or len(set(results)) < 2:
        return None
    test = stats.spearmanr(leads, results, alternative="greater")
    return float(test.statistic), float(test.pvalue)


def _unbroken(track: TrackRecord, pair: str) -> Iterator[list[OutOfSample]]:
    run: list[OutOfSample] = []
    for window in sorted((w for w in track.windows if w.record.pair == pair), key=_start):
        if run and not _follows(run[-1], window):
            yield run
            run = []
        run.append(window)
    yield run


def _start(window: OutOfSample) -> int:
    return window.times[0]


def _follows(earlier: OutOfSample, later: OutOfSample) -> bool:
    terms = [(w.record.costs, w.record.timeframe, w.levels) for w in (earlier, later)]
    return later.start == earlier.until and terms[0] == terms[1]


def _stretch(run: Sequence[OutOfSample], track: TrackRecord) -> Stretch | None:
    last = run[-1]
    own = [np.s_[: None if window is last else len(window.table)] for window in run]
    times = np.concatenate([window.times[rows] for window, rows in zip(run, own, strict=True)])
    if len(times) <= UNREWARDED:
        return None
    arrays = zip(*(w.prices[rows].arrays for w, rows in zip(run, own, strict=True)), strict=True)
    prices = Prices(*map(np.concatenate, arrays))
    table = np.concatenate([window.table * track.allowed(window) for window in run])
    table = np.pad(table, ((0, len(times) - len(table)), (0, 0)))
    costs = last.record.costs.booked
    ledger = simulate(table, prices, costs, last.levels)
    return Stretch(last.record.pair, times, prices, ledger, costs.leverage)


def _timed(part: Stretch, shift: float) -> float:
    exposure = np.roll(part.ledger.exposure, round(shift * len(part.market)))
    return part.leverage * float(exposure @ part.market)


def _range(value: float | NDArray, draws: NDArray) -> Range:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(value), float(low), float(high)


def _sharpe(returns: NDArray) -> NDArray:
    return returns.mean(axis=-1) / np.maximum(returns.std(axis=-1), 1e-12)


def _drawdown(returns: NDArray) -> NDArray:
    equity = returns.cumsum(axis=-1)
    peaks = np.maximum(np.maximum.accumulate(equity, axis=-1), 0)
    return 1 - np.exp((equity - peaks).min(axis=-1))
