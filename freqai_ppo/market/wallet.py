"""The settings by which freqtrade gives trades their slots and stakes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

UNLIMITED_SLOTS = 10**6
# An entry's claim on a wallet. The stronger conviction gets a slot first, and the higher
# volatility a smaller stake. With zeros, the whitelist's order counts, and the stake is whole.
CLAIM = np.dtype([("conviction", np.float32), ("volatility", np.float32)])


@dataclass(frozen=True)
class LeastOrder:
    """The smallest order that freqtrade makes on a pair. It must reach both."""

    value: float = 0.0  # in the wallet's currency
    coins: float = 0.0


@dataclass(frozen=True)
class Wallet:
    """A starting balance, with the stake and the slots that it is traded with."""

    currency: str
    balance: float  # at the start
    capital: float  # what the bot may use of it
    tradable: float  # the share of its capital and profit that it may stake
    stake: float | None  # None is "unlimited": an equal share for each slot
    slots: int
    pairs: Sequence[str]  # in the whitelist's order
    since: int = 0  # Unix time. A bot's can change.
    least_last_stake: float = 1.0  # the share of a stake that will do, by `amend_last_stake_amount`
    volatility_target: float | None = None  # a year
    # By pair. A stake that the target has made too small is raised to it.
    least_orders: Mapping[str, LeastOrder] = field(default_factory=dict)
    # Whether the slot and the money that a stop or the ROI table frees within a candle are used at
    # that candle's open. freqtrade's backtester does that for a plain strategy, and no bot can.
    has_hindsight: bool = False

    @classmethod
    def of_stakes(cls, pairs: Sequence[str], slots: int = UNLIMITED_SLOTS) -> "Wallet":
        """Return a wallet that always has one stake for each slot, whatever has been lost."""
        slots = min(slots, len(pairs))
        return cls(
            currency="stakes",
            balance=slots,
            capital=1e12,
            tradable=1.0,
            stake=1.0,
            slots=slots,
            pairs=pairs,
        )

    @property
    def most_volatility(self) -> float:
        """The volatility up to which a pair gets a whole stake."""
        return self.volatility_target or math.inf

    @property
    def usual_stake(self) -> float:
        """A trade's stake at the start."""
        return self.stake or self.capital * self.tradable / max(self.slots, 1)


def next_stake(total: float, free: float, stake: float, slots: float, least_last: float) -> float:
    """Return the full stake that freqtrade gives a new trade, or 0 if too little is left.

    `total` is all that may be staked, and `free` what no trade ties up. A `stake` of 0 is
    "unlimited". `least_last` is `Wallet.least_last_stake`.
    """
    if not stake:
        return min(total / slots, free)
    return min(stake, free) if free >= stake * least_last else 0.0


def wallets_at(wallets: Sequence[Wallet], times: NDArray) -> NDArray:
    """Return which of these wallets, oldest first, holds at each Unix time."""
    return np.searchsorted([wallet.since for wallet in wallets[1:]], times, "right")
