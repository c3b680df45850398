"""What a rehearsal tells its bot and its backtest, through a key of freqtrade's config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from freqtrade.constants import Config

from freqai_ppo.storage.formats import stored

_KEY = "freqai_ppo_rehearsal"


@dataclass(frozen=True)
class Terms:
    """How a rehearsal's runs depart from the user's own. The defaults are no departure."""

    start: int = 0  # the bot's first candle, in Unix time. Before it, all is on paper.
    # The fields of the `Shortfall` that the bot took over from the user's backtest
    shortfall: Mapping[str, Any] = field(default_factory=dict)
    # By pair, a leverage and its `Costs.liquidation` at the user's exchange, if that is no Binance
    margins: Mapping[str, tuple[float, Sequence[float]]] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config) -> "Terms":
        """Read a config's terms."""
        return cls(**config.get(_KEY, {}))

    @property
    def is_rehearsal(self) -> bool:
        """Whether this run is a part of one."""
        return self.start > 0

    def as_config(self) -> dict[str, Any]:
        """Return the config that `of` reads."""
        return {_KEY: stored(self)}
