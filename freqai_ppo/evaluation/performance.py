"""A track record's result in its wallet's money, and what plainer means would have made."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.evaluation.account import Account, account_of, daily_sharpe
from freqai_ppo.evaluation.booked import BY_CUSTOM_EXIT, BY_TRAILING_STOP
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.stretch import Stretch
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.market.candles import DAY, YEAR
from freqai_ppo.market.prices import Costs
from freqai_ppo.market.risk import stake_share
from freqai_ppo.market.table import positions_of

TREND_DAYS = 30


def ungated(
    track: TrackRecord, charged: Callable[[Costs], Costs] = attrgetter("booked")
) -> list[Stretch]:
    """Book the strategy's signals as if the agents had always been allowed to trade.

    `charged` is as in `PaperBooks.stretches`.
    """
    return track.books.stretches(lambda window: track.tradable(window, window.signalled), charged)


def _without_exits(costs: Costs) -> Costs:
    """Return the costs that freqtrade books, with no ROI table and no trailing stop."""
    return replace(costs.booked, exits=None)


def trend_rule(track: TrackRecord) -> list[Stretch]:
    """Book a rule that takes each day the side that the price has moved to over TREND_DAYS.

    On the first days, it looks back over as many as there are. Slots go by the whitelist's order.
    """
    daily_sides = {}
    for pair, opens in _opens_by_pair(track).items():
        daily = opens.groupby(opens.index // DAY).first()
        before = daily.reindex(daily.index - TREND_DAYS, method="bfill").to_numpy()
        daily_sides[pair] = np.sign(daily - before).astype(int)

    def by_trend(window: OutOfSample) -> OutOfSample:
        sides = daily_sides[window.record.pair][window.decision_times // DAY].to_numpy()
        if window.record.trading_mode == "spot":
            sides = sides.clip(min=0)
        positions = positions_of(sides * max(window.levels, 1))
        table = positions[:, None].repeat(window.table.shape[1], axis=1)
        return window.decided_by(table, costs=replace(window.record.costs, exits=None))

    return ungated(replace(track, windows=list(map(by_trend, track.windows))))


def holding(track: TrackRecord) -> Account:
    """Return the account of buying each pair at the start, at no cost or leverage.

    A pair gets one stake, or its share of the slots' stakes or of the wallet if that is less.
    A volatility target then takes its share of that, as from any trade.
    """
    wallet = track.wallets[0]
    at_most = min(wallet.usual_stake * wallet.slots, wallet.capital * wallet.tradable)
    stake = min(wallet.usual_stake, at_most / len(track.pairs))
    gains = {}
    for pair, opens in _opens_by_pair(track).items():
        held = opens.loc[track.firsts.get(pair, 0) :].iloc[1:]
        if len(held):
            volatility = _volatility_at(track, pair, held.index[0])
            share = stake_share(volatility, wallet.most_volatility)
            gains[pair] = stake * share * held.diff().fillna(0) / held.iat[0]
    trades = DataFrame({"pair": list(gains), "profit": [part.sum() for part in gains.values()]})
    total = pd.concat(gains).groupby(level=1).sum() if gains else Series([0.0])
    return Account(wallet.balance, total, trades.assign(is_open=True), orders=Series())


def _volatility_at(track: TrackRecord, pair: str, fill: int) -> float:
    """Return a pair's recent volatility for an entry at this Unix time, or 0 if it has none."""
    for window in track.windows:
        if window.record.pair == pair and fill in window.fills:
            return float(window.final_claims["volatility"][window.fills.searchsorted(fill)])
    return 0.0


def _opens_by_pair(track: TrackRecord) -> dict[str, Series]:
    """Return each pair's opening prices over all of its windows, by Unix time."""
    pieces = defaultdict(list)
    for window in track.windows:
        pieces[window.record.pair].append(Series(window.prices.opens, window.times))
    return {pair: pd.concat(opens).groupby(level=0).last() for pair, opens in pieces.items()}


_ROUNDING = 1e-4  # of the balance: a difference that the rounding of amounts explains
_BLOCKS = 120  # of consecutive candles, which the bootstrap draws
_DRAWS = 2000


class Interval(NamedTuple):
    """The ends of a 95% interval."""

    low: float
    high: float


@dataclass(frozen=True)
class Alone:
    """One voter's paper trades if it had traded alone, with no gate."""

    voter: str
    weight: float  # its mean share of the vote
    account: Account
    vote_lead: Interval  # the vote's return less this one's
    unflattered: Account  # where a trailing stop does not sell behind a candle's best price

    @property
    def is_flattered(self) -> bool:
        """Whether it owes some of its result to how a backtest fills a trailing stop."""
        return self.unflattered.profit < self.account.profit


@dataclass(frozen=True)
class Voting:
    """The vote's paper trades beside each voter's. None of them has the strategy's filters."""

    vote: Account
    alone: Sequence[Alone]  # the agents first


@dataclass(frozen=True)
class Performance:
    """The account as traded, beside those of plainer ways to trade the same candles."""

    account: Account  # freqtrade's trades, or else `allowed`
    # On paper
    allowed: Account  # where `trade_when` let it trade
    ungated: Account
    without_exits: Account | None  # as `allowed`, if the strategy's own exits closed any trade
    holding: Account
    trend: Account
    voting: Voting | None  # if every window has the same voters

    @property
    def was_gated(self) -> bool:
        """Whether `trade_when` kept any paper trade from being made."""
        return not self.ungated.gains.equals(self.allowed.gains)

    def is_like(self, other: Account) -> bool:
        """Say whether an account has the trades that were made, but for rounding."""
        account = self.account
        is_near = abs(other.profit - account.profit) <= _ROUNDING * account.balance
        return is_near and len(other.trades) == len(account.trades)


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
    on_paper: bool = True  # whether `trades` and `as_traded` are not freqtrade's


@dataclass(frozen=True)
class Intervals:
    """How uncertain an account's figures are, with open trades at their worth."""

    sharpe: Interval  # a year
    drawdown: Interval


def performance(track: TrackRecord) -> Performance | None:
    """Book a track record and its alternatives. Return None while too few candles were traded."""
    account = track.account
    if not account:
        return None
    allowed = account_of(track.stretches, track.wallets)
    rules = set(account.trades["rule"]) - {""}
    without_exits = allowed if rules else None  # paper trades have no custom_exit anyway
    if rules - {BY_CUSTOM_EXIT}:
        stretches = track.books.stretches(track.followed, _without_exits)
        without_exits = account_of(stretches, track.wallets)
    return Performance(
        account=account,
        allowed=allowed,
        ungated=account_of(ungated(track), track.wallets),
        without_exits=without_exits,
        holding=holding(track),
        trend=account_of(trend_rule(track), track.wallets),
        voting=voting(track),
    )


def voting(track: TrackRecord) -> Voting | None:
    """Book the vote, and each voter alone, in the track record's wallet."""
    first, *others = (list(window.solos) for window in track.windows)
    if not first or any(voters != first for voters in others):
        return None

    def with_windows(windows: Iterable[OutOfSample]) -> TrackRecord:
        return replace(track, windows=list(windows))

    unfiltered = with_windows(replace(window, signals=None) for window in track.windows)
    vote = account_of(ungated(unfiltered), track.wallets)
    alone = []
    for number, voter in enumerate(track.windows[0].record.voters):
        solo = with_windows(window.alone(voter.name) for window in track.windows)
        if track.windows[0].solos[voter.name].costs:  # a plain strategy, as its own backtest has it
            wallets = [replace(wallet, has_hindsight=True) for wallet in track.wallets]
            solo = replace(solo, known_wallets=wallets)
        account = account_of(ungated(solo), track.wallets)
        unflattered = account
        if account.trades["rule"].eq(BY_TRAILING_STOP).any():
            unflattered = account_of(ungated(solo, attrgetter("without_slippage")), track.wallets)
        weight = fmean(window.record.voters[number].weight for window in track.windows)
        _, leads = _blocks_and_draws(vote.gains.sub(account.gains, fill_value=0) / vote.balance)
        alone.append(Alone(voter.name, weight, account, _interval(leads.sum(axis=1)), unflattered))
    return Voting(vote, alone)


def freqtrades_sharpe(track: TrackRecord, account: Account) -> float:
    """Return what freqtrade calls "Sharpe (daily wallet balance)". It leaves out the first day."""
    is_spot = track.windows[-1].record.trading_mode == "spot"
    return daily_sharpe(account.worth) if is_spot else account.closed_sharpe


def headline(track: TrackRecord) -> Headline:
    """Return a run's figures for the list of runs."""
    trades = 0
    as_traded = 0.0
    no_gate = 0.0
    if track.account:
        trades = len(track.account.trades)
        as_traded = track.account.total_return
        no_gate = account_of(ungated(track), track.wallets).total_return
    return Headline(
        start=int(track.start.timestamp()),
        end=int(track.until.timestamp()),
        pairs=len(track.pairs),
        trades=trades,
        as_traded=as_traded,
        no_gate=no_gate,
        proven=track.proven,
        doubt=track.doubts[0].name if track.doubts else "",
        on_paper=track.booked is None,
    )


def intervals_of(account: Account, candle_seconds: int) -> Intervals:
    """Return the 95% intervals of an account that has traded, by a block bootstrap."""
    gains = account.gains
    blocks, drawn = _blocks_and_draws(gains)

    # Blocks are coarser than days and candles. So each draw's departure from the real blocks is
    # added to the account's own figure.
    seconds = gains.index[-1] - gains.index[0] + candle_seconds
    blocks_a_year = len(blocks) * YEAR / seconds
    sharpes = account.sharpe + math.sqrt(blocks_a_year) * (_sharpe(drawn) - _sharpe(blocks))
    drawdowns = (
        account.drawdown + _drawdown(drawn / account.balance) - _drawdown(blocks / account.balance)
    )
    return Intervals(
        sharpe=_interval(sharpes),
        drawdown=_interval(drawdowns.clip(0, 1)),
    )


def break_even_fee(account: Account) -> float | None:
    """Return the fee for each order that would leave no profit, or None if no fee is that low."""
    before_fees = account.trades["gross"].sum() + account.trades["funding"].sum()
    if before_fees <= 0:
        return None
    return float(before_fees / account.trades["ordered"].sum())


def _blocks_and_draws(gains: Series) -> tuple[NDArray, NDArray]:
    """Return the gains' sums over blocks of candles, and those drawn anew: (draws, blocks)."""
    starts = np.unique(np.linspace(0, len(gains), _BLOCKS, endpoint=False).astype(int))
    blocks = np.add.reduceat(gains.to_numpy(), starts)
    return blocks, np.random.default_rng(0).choice(blocks, (_DRAWS, len(blocks)))


def _interval(draws: NDArray) -> Interval:
    low, high = np.quantile(draws, [0.025, 0.975])
    return Interval(float(low), float(high))


def _sharpe(returns: NDArray) -> NDArray:
    return returns.mean(axis=-1) / np.maximum(returns.std(axis=-1), 1e-12)


def _drawdown(returns: NDArray) -> NDArray:
    worth = 1 + returns.cumsum(axis=-1)
    peaks = np.maximum(np.maximum.accumulate(worth, axis=-1), 1)
    return (1 - worth / peaks).max(axis=-1)
