"""What agents did after their training, and what of it was allowed."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.doubts import Doubt, doubts_of
from freqai_ppo.evaluation.gate import Gate, gate_of, needed
from freqai_ppo.evaluation.origin import Origin
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.stretch import Stretch, stretches_of
from freqai_ppo.evaluation.wallet import Booked, Wallet
from freqai_ppo.market.table import without_entries
from freqai_ppo.screening.screen import Screen

F = TypeVar("F", bound=Callable)


@dataclass(frozen=True)
class TrackRecord:
    """The traded windows of one backtest, or of a bot's life so far."""

    name: str
    windows: Sequence[OutOfSample]
    trade_when: str
    checks: Sequence[str] = ()  # what was said of the features
    trials: int = 1  # backtests and tuning trials that these dates have seen, this one included
    known_wallets: Sequence[Wallet] = ()  # oldest first
    # In a backtest: by pair, the first candle whose signal freqtrade reads; and its own result
    firsts: Mapping[str, int] = field(default_factory=dict)
    booked: Booked | None = None
    # In a bot: the backtest's paper trades that it continues; and files that cannot be read
    earlier: Sequence[OutOfSample] = ()
    lost: Sequence[str] = ()
    caveats: Sequence[str] = ()  # what its figures leave out, or assume
    # In a backtest: what its features say with no agent, and what made it
    screen: Screen | None = None
    origin: Origin = field(default_factory=Origin)
    # In a bot: dry_run or live; and its windows in the other mode, which count only on paper
    mode: str = ""
    other_mode: Sequence[OutOfSample] = ()

    @property
    def label(self) -> str:
        """A backtest's name that later ones do not change."""
        return f"{self.name}@{self.origin.number}" if self.origin.number else self.name

    @cached_property
    def pairs(self) -> list[str]:
        return list(dict.fromkeys(window.record.pair for window in self.windows))

    @property
    def wallets(self) -> Sequence[Wallet]:
        return self.known_wallets or [Wallet.of_stakes(self.pairs)]

    @property
    def trainings(self) -> list[list[OutOfSample]]:
        """Each window with what it traded: one pair, or with a shared agent several."""
        found: dict[str, list[list[OutOfSample]]] = defaultdict(list)
        for window in sorted(self.windows, key=lambda window: window.start):
            own = found[window.record.fingerprint if window.record.pairs else window.record.pair]
            # A pair that is listed within a shared window begins later than the others.
            if not own or window.start >= max(other.until for other in own[-1]):
                own.append([])
            own[-1].append(window)
        return [training for own in found.values() for training in own]

    @cached_property
    def gate(self) -> Gate:
        return gate_of(self._on_paper)

    @cached_property
    def doubts(self) -> list[Doubt]:
        return doubts_of(self._on_paper)

    @property
    def all_caveats(self) -> list[str]:
        """What must be read before its figures are believed, the gravest first."""
        return [*(doubt.sentence for doubt in self.doubts), *self.caveats]

    @property
    def proven(self) -> bool:
        return self.gate.evidence >= needed(self.trials) and not (self.lost or self.doubts)

    @cached_property
    def stretches(self) -> list[Stretch]:
        """As freqtrade trades them, with no slippage."""
        return stretches_of(self.windows, self.followed)

    def followed(self, window: OutOfSample) -> NDArray:
        """The table that the signals carried out."""
        if window.followed is not None:
            return window.followed
        rule = window.trade_when or self.trade_when
        allowed = np.full(len(window.table), window.record.validation.may_trade(rule))
        if rule == RECORD:
            allowed = self.gate.allows(window.own_times + window.step)
        return self.tradable(window, window.table * allowed[:, None])

    def tradable(self, window: OutOfSample, table: NDArray) -> NDArray:
        """The backtester drops a pair's first candles, and opens no trade on its very last."""
        table = table * (window.own_times >= self.firsts.get(window.record.pair, 0))[:, None]
        last = window.fills >= self._last_candle
        table[last] = without_entries(table[last], window.levels)
        return table

    def with_booked(self, booked: Booked) -> "TrackRecord":
        """It keeps all that has been worked out, none of which may depend on that."""
        other = copy(self)
        vars(other)["booked"] = booked
        return other

    @property
    def _on_paper(self) -> list[OutOfSample]:
        return [*self.earlier, *self.other_mode, *self.windows]

    @cached_property
    def _last_candle(self) -> int:
        return max(int(window.times[-1]) for window in self.windows)


def once(function: F) -> F:
    """Its results stay with the track record, since a summary and a page ask for the same."""

    @wraps(function)
    def remembered(track: TrackRecord, *arguments: Any) -> Any:
        known, key = vars(track).setdefault("_known", {}), (function, *arguments)
        if key not in known:
            known[key] = function(track, *arguments)
        return known[key]

    return cast(F, remembered)
