"""What the same wallet would have made on the same candles, by plainer means."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.stretch import Stretch, stretches_of
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import Account
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.table import positions_of

TREND_DAYS = 30


def ungated(track: TrackRecord) -> list[Stretch]:
    """Book the agents' decisions as if they had always been allowed to trade."""
    return stretches_of(track.windows, lambda window: track.tradable(window, window.table))


def trend_rule(track: TrackRecord) -> list[Stretch]:
    """Book a rule that takes each day the side that the price has moved to over TREND_DAYS.

    On the first days, it looks back over as many as there are.
    """
    daily_sides = {}
    for pair, opens in _opens_by_pair(track).items():
        daily = opens.groupby(opens.index // DAY).first()
        before = daily.reindex(daily.index - TREND_DAYS, method="bfill").to_numpy()
        daily_sides[pair] = np.sign(daily - before).astype(int)

    def table_of(window: OutOfSample) -> NDArray:
        sides = daily_sides[window.record.pair][window.own_times // DAY].to_numpy()
        if window.record.trading_mode == "spot":
            sides = sides.clip(min=0)
        positions = positions_of(sides * max(window.levels, 1))
        table = positions[:, None].repeat(window.table.shape[1], axis=1)
        return track.tradable(window, table)

    return stretches_of(track.windows, table_of)


def holding(track: TrackRecord) -> Account:
    """Return the account of buying each pair at the start, at no cost or leverage.

    A pair gets one stake, or its share of the wallet if that is less.
    """
    wallet = track.wallets[0]
    stake = min(wallet.usual_stake, wallet.capital * wallet.tradable / len(track.pairs))
    gains = {}
    for pair, opens in _opens_by_pair(track).items():
        held = opens.loc[track.firsts.get(pair, 0) :].iloc[1:]
        if len(held):
            gains[pair] = stake * held.diff().fillna(0) / held.iat[0]
    trades = DataFrame({"pair": list(gains), "profit": [part.sum() for part in gains.values()]})
    total = pd.concat(gains).groupby(level=1).sum() if gains else Series([0.0])
    return Account(wallet.balance, total, trades)


def _opens_by_pair(track: TrackRecord) -> dict[str, Series]:
    """Return each pair's opening prices over all of its windows, by Unix time."""
    pieces = defaultdict(list)
    for window in track.windows:
        pieces[window.record.pair].append(Series(window.prices.opens, window.times))
    return {pair: pd.concat(opens).groupby(level=0).last() for pair, opens in pieces.items()}
