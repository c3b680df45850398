"""A track record's result in its wallet's money, and how much of that luck could give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.evaluation.alternatives import holding, trend_rule, ungated
from freqai_ppo.evaluation.stretch import Stretch, by_candle
from freqai_ppo.evaluation.track_record import TrackRecord, once
from freqai_ppo.evaluation.wallet import Account, account_of
from freqai_ppo.market.candles import YEAR
from freqai_ppo.threads import in_parallel

BLOCKS = 120  # of consecutive candles, which the bootstrap draws
DRAWS = 2000

Range = tuple[float, float, float]  # a figure, and the ends of its 95% interval


@dataclass(frozen=True)
class Performance:
    account: Account
    # As freqtrade counts them: its Sharpe ratio of the daily balance, and closed trades' drawdown
    sharpe: float
    drawdown: float
    ungated: Account
    holding: Account
    trend: Account


@dataclass(frozen=True)
class Luck:
    """Of an account that has traded, with open trades at their worth."""

    profit: Range
    sharpe: Range  # a year
    drawdown: Range
    break_even_fee: float | None


@once
def performance(track: TrackRecord) -> Performance | None:
    """None while too few candles have been traded."""
    if not track.stretches:
        return None
    kinds = (lambda _: track.stretches, ungated, trend_rule)
    own, always, trend = in_parallel(lambda parts: account_of(parts(track), track.wallets), kinds)
    spot = track.windows[-1].record.trading_mode == "spot"
    sharpe = own.sharpe if spot else own.closed_sharpe
    return Performance(own, sharpe, own.closed_drawdown, always, holding(track), trend)


@dataclass(frozen=True)
class Headline:
    """What a list of runs shows of each. It is stored, so that no window need be read for it."""

    start: int  # Unix time
    end: int
    pairs: int
    trades: int
    as_traded: float  # the profit, over the starting balance
    no_gate: float
    proven: bool
    doubt: str = ""  # the name of what makes it no evidence


def headline(track: TrackRecord) -> Headline:
    start, end = min(w.start for w in track.windows), max(w.until for w in track.windows)
    parts = (track.stretches, ungated(track)) if track.stretches else ()
    accounts = [account_of(own, track.wallets) for own in parts]
    traded, unhindered = [own.profit / own.balance for own in accounts] or (0.0, 0.0)
    trades = len(accounts[0].trades) if accounts else 0
    dates = int(start.timestamp()), int(end.timestamp())
    doubt = track.doubts[0].name if track.doubts else ""
    return Headline(*dates, len(track.pairs), trades, traded, unhindered, bool(track.proven), doubt)


def luck_of(track: TrackRecord, account: Account) -> Luck:
    parts, gains, trades = track.stretches, account.gains, account.trades
    starts = np.unique(np.linspace(0, len(gains), BLOCKS, endpoint=False).astype(int))
    blocks = np.add.reduceat(gains.to_numpy(), starts)
    drawn = np.random.default_rng(0).choice(blocks, (DRAWS, len(blocks)))
    seconds = gains.index[-1] - gains.index[0] + track.windows[-1].step
    yearly = math.sqrt(len(blocks) * YEAR / seconds)
    falls = [_drawdown(each / account.balance) for each in (drawn, blocks)]

    sizes = [part.ledger.exposure * part.by_row(_stakes(part, account)) for part in parts]
    orders = sum(
        part.costs.leverage * np.abs(np.diff(size, prepend=0, append=0)).sum()
        for size, part in zip(sizes, parts, strict=True)
    )
    before_fees = trades["gross"].sum() + trades["funding"].sum()
    return Luck(
        profit=_range(account.profit, drawn.sum(axis=1)),
        sharpe=_range(account.sharpe, account.sharpe + yearly * (_sharpe(drawn) - _sharpe(blocks))),
        drawdown=_range(account.drawdown, (account.drawdown + falls[0] - falls[1]).clip(0, 1)),
        break_even_fee=float(before_fees / orders) if before_fees > 0 else None,
    )


def timing_score(parts: Sequence[Stretch]) -> float:
    """What the exposure earns above its mean, in standard errors of a sign-flip test by date."""
    _, gains = by_candle(parts, lambda p: (p.ledger.exposure - p.ledger.exposure.mean()) * p.market)
    return float(gains.sum() / (np.linalg.norm(gains) or 1))


def _stakes(part: Stretch, account: Account) -> NDArray:
    own = account.trades[account.trades["pair"] == part.pair].set_index("opened")["stake"]
    return own.reindex(part.times[part.ledger.entries + 1], fill_value=0.0).to_numpy()


def _range(value: float | NDArray, draws: NDArray) -> Range:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(value), float(low), float(high)


def _sharpe(returns: NDArray) -> NDArray:
    return returns.mean(axis=-1) / np.maximum(returns.std(axis=-1), 1e-12)


def _drawdown(returns: NDArray) -> NDArray:
    worth = 1 + returns.cumsum(axis=-1)
    return (1 - worth / np.maximum(np.maximum.accumulate(worth, axis=-1), 1)).max(axis=-1)
