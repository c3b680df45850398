"""The settings by which freqtrade gives trades their slots and stakes."""

from collections.abc import Sequence
from dataclasses import dataclass

UNLIMITED_SLOTS = 10**6


@dataclass(frozen=True)
class Wallet:
    """A starting balance, with the stake and the slots that it is traded with."""

    currency: str
    balance: float  # at the start
    capital: float  # what the bot may use of it
    tradable: float  # the share of its capital and profit that it may stake
    stake: float | None  # None is "unlimited": an equal share for each slot
    slots: int
    pairs: Sequence[str]  # in the order in which they are served
    since: int = 0  # Unix time. A bot's can change.
    least_last_stake: float = 1.0  # the share of a stake that will do, by `amend_last_stake_amount`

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
    def usual_stake(self) -> float:
        """A trade's stake at the start."""
        return self.stake or self.capital * self.tradable / max(self.slots, 1)
