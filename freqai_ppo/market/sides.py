"""The side that a plain strategy holds on each candle, by its signals and its exits."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.market.ledger import UNREWARDED
from freqai_ppo.market.portfolio import Listing, Portfolio
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.table import EXPOSURE, FLAT, Table
from freqai_ppo.market.wallet import CLAIM, Wallet


def sides_held(signals: Table, prices: Prices, costs: Costs) -> NDArray:
    """Return the side that is wanted once each candle has closed: 1, 0 or -1.

    `signals` are as `of_signals` gives them. The pair always has a slot. No side depends on a later
    candle.
    """
    decided = len(signals)
    # The ledger needs two candles after the last decision. What happens on them is not used.
    rows = np.minimum(np.arange(decided + UNREWARDED), decided - 1)
    zeros = np.zeros(len(rows), int)
    listing = Listing(
        pair="",
        times=np.arange(len(rows)),
        prices=prices[rows],
        ticks=zeros,
        entry_signals=signals[rows, -1],
        claims=np.zeros(len(rows), CLAIM),
        levels=0,
        costs=[costs],
        costs_by_candle=zeros,
    )
    wallet = replace(Wallet.of_stakes([listing.pair]), has_hindsight=True)
    portfolio = Portfolio([listing], [wallet])
    (traded,) = portfolio.book([signals[:, :3]], [[costs]], compounding=False)
    ledger = traded.ledger

    held_at_close = np.append(FLAT, ledger.positions)
    # A stop or the ROI table has left it flat, unless the other side was opened on that candle.
    is_left_flat = (ledger.forced > 0) & (ledger.exits == ledger.closings)
    held_at_close[ledger.closings[is_left_flat]] = FLAT
    return EXPOSURE[signals[np.arange(decided), held_at_close[:decided]]]
