"""What the same wallet would have made on the same candles, by plainer means."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import DataFrame, Series

from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.stretch import Stretch, stretches_of
from freqai_ppo.evaluation.track_record import TrackRecord, once
from freqai_ppo.evaluation.wallet import Account
from freqai_ppo.market.candles import DAY
from freqai_ppo.market.table import positions_of

TREND_DAYS = 30


@once
def ungated(track: TrackRecord) -> list[Stretch]:
    return stretches_of(track.windows, lambda window: track.tradable(window, window.table))


def trend_rule(track: TrackRecord) -> list[Stretch]:
    """Each day, the side that the price has moved to over TREND_DAYS, or as many as there are."""
    sides = {}
    for pair, opens in _opens(track).items():
        daily = opens.groupby(opens.index // DAY).first()
        before = daily.reindex(daily.index - TREND_DAYS, method="bfill").to_numpy()
        sides[pair] = np.sign(daily - before).astype(int)

    def table_of(window: OutOfSample) -> NDArray:
        side = sides[window.record.pair][window.own_times // DAY].to_numpy()
        side = side.clip(0 if window.record.trading_mode == "spot" else -1)
        table = positions_of(side * max(window.levels, 1))[:, None]
        return track.tradable(window, table.repeat(window.table.shape[1], axis=1))

    return stretches_of(track.windows, table_of)


def holding(track: TrackRecord) -> Account:
    """A stake in each pair, or its share of the wallet if that is less, at no cost or leverage."""
    wallet, gains = track.wallets[0], {}
    stake = min(wallet.usual_stake, wallet.capital * wallet.tradable / len(track.pairs))
    for pair, opens in _opens(track).items():
        held = opens.loc[track.firsts.get(pair, 0) :].iloc[1:]
        if len(held):
            gains[pair] = stake * held.diff().fillna(0) / held.iat[0]
    trades = DataFrame({"pair": list(gains), "profit": [own.sum() for own in gains.values()]})
    total = pd.concat(gains).groupby(level=1).sum() if gains else Series([0.0])
    return Account(wallet.balance, total, trades)


def _opens(track: TrackRecord) -> dict[str, Series]:
    found = defaultdict(list)
    for window in track.windows:
        found[window.record.pair].append(Series(window.prices.opens, window.times))
    return {pair: pd.concat(own).groupby(level=0).last() for pair, own in found.items()}
