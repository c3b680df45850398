"""What agents did after their training, what of it was allowed, and what makes it no evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.predictions import may_trade
from freqai_ppo.agent.record import VERDICTS
from freqai_ppo.config.keys import RECORD
from freqai_ppo.evaluation.gate import Gate, gate_of, needed
from freqai_ppo.evaluation.out_of_sample import OutOfSample
from freqai_ppo.evaluation.stretch import Stretch, stretches_of
from freqai_ppo.evaluation.wallet import Booked, Wallet
from freqai_ppo.market.table import FLAT, without_entries
from freqai_ppo.screening.screen import Screen
from freqai_ppo.text import count, listed, moment


@dataclass(frozen=True)
class Origin:
    """The strategy, model and settings that made a run. An old stored run has only its number."""

    number: int = 0  # among its identifier's backtests
    strategy: str = ""
    model: str = ""
    source: str = ""  # a digest of the strategy's file
    note: str = ""  # freqtrade's --notes
    made: int = 0  # Unix time
    settings: Mapping[str, Any] = field(default_factory=dict)  # as written, by dotted key


def flattened(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested settings with its dotted key, such as "rl_config.agents"."""
    for key, value in block.items():
        # An empty `sizing` turns sizing on, so it is a value.
        if isinstance(value, Mapping) and (value or key != "sizing"):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


LEAK_ALARM = "leak alarm"
SEEN_DATES = "seen dates"


class Doubt(NamedTuple):
    """A reason why a track record is no evidence, however well it did."""

    name: str
    sentence: str
    next_step: str


@dataclass(frozen=True, eq=False)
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
        """Its name, with a backtest's number, so that later backtests do not change it."""
        return f"{self.name}@{self.origin.number}" if self.origin.number else self.name

    @property
    def start(self) -> datetime:
        """The date of its first candle."""
        return min(window.start for window in self.windows)

    @property
    def until(self) -> datetime:
        """The date of the first candle after its last decision."""
        return max(window.until for window in self.windows)

    @cached_property
    def pairs(self) -> list[str]:
        """Its pairs, in the order of their first windows."""
        return list(dict.fromkeys(window.record.pair for window in self.windows))

    @property
    def wallets(self) -> Sequence[Wallet]:
        """Its wallets, oldest first. Where none is known, one with a stake for each pair."""
        return self.known_wallets or [Wallet.of_stakes(self.pairs)]

    @property
    def trainings(self) -> list[list[OutOfSample]]:
        """The windows of each training: one pair's, or with a shared agent several pairs'."""
        by_agent: dict[str, list[list[OutOfSample]]] = defaultdict(list)
        for window in sorted(self.windows, key=lambda window: window.start):
            record = window.record
            trainings = by_agent[record.fingerprint if record.pairs else record.pair]
            # A pair that is listed within a shared window begins later than the others.
            if not trainings or window.start >= max(other.until for other in trainings[-1]):
                trainings.append([])
            trainings[-1].append(window)
        return [training for trainings in by_agent.values() for training in trainings]

    @cached_property
    def gate(self) -> Gate:
        """The gate and the evidence on each day, from all of its paper trades."""
        return gate_of(self._on_paper)

    @cached_property
    def doubts(self) -> list[Doubt]:
        """The reasons why it can prove nothing. Most runs have none."""
        doubts = _leak_alarm(self._on_paper), _seen_dates(self._on_paper)
        return [doubt for doubt in doubts if doubt]

    @property
    def all_caveats(self) -> list[str]:
        """What must be read before its figures are believed, the gravest first."""
        return [*(doubt.sentence for doubt in self.doubts), *self.caveats]

    @property
    def proven(self) -> bool:
        """Whether the evidence is enough for the number of runs tried, and nothing spoils it."""
        return self.gate.evidence >= needed(self.trials) and not (self.lost or self.doubts)

    @cached_property
    def stretches(self) -> list[Stretch]:
        """Its trades as freqtrade makes them: only those allowed, and with no slippage."""
        return stretches_of(self.windows, self.followed)

    def followed(self, window: OutOfSample) -> NDArray:
        """Return the action table that a window's signals carried out."""
        if window.followed is not None:
            return window.followed
        rule = window.trade_when or self.trade_when
        verdict = VERDICTS.index(window.record.validation.verdict)
        # Judging the gate books every window once more, so it is asked only where it counts.
        gate_open = rule == RECORD and self.gate.allows(window.decision_times + window.step)
        allowed = may_trade(rule, verdict, gate_open)
        return self.tradable(window, np.where(allowed[..., None], window.table, FLAT))

    def tradable(self, window: OutOfSample, table: NDArray) -> NDArray:
        """Return as much of a window's action table as the backtester can carry out.

        It drops a pair's first candles, and opens no trade on the very last.
        """
        is_read = window.decision_times >= self.firsts.get(window.record.pair, 0)
        table = np.where(is_read[:, None], table, FLAT)
        is_last = window.fills >= self._last_candle
        table[is_last] = without_entries(table[is_last], window.levels)
        return table

    @property
    def _on_paper(self) -> list[OutOfSample]:
        return [*self.earlier, *self.other_mode, *self.windows]

    @cached_property
    def _last_candle(self) -> int:
        return max(int(window.times[-1]) for window in self.windows)


def _leak_alarm(windows: Sequence[OutOfSample]) -> Doubt | None:
    """Return a doubt if an agent foresaw its validation rows better than any market allows."""
    records = (window.record for window in windows)
    alarmed = {record.fingerprint: record for record in records if record.has_leak_alarm}
    if not alarmed:
        return None
    foresight = max(record.validation.foresight for record in alarmed.values())
    columns = (entry for window in windows for entry in window.groups.get("column", []))
    leading = max(columns, key=lambda entry: entry.value, default=None)
    suspect = listed([leading.feature]) if leading else "a feature"
    return Doubt(
        LEAK_ALARM,
        f"LEAK ALARM in {count(len(alarmed), 'window')}: the agent's position correlates up to "
        f"{foresight:.2f} with the coming return. No bot could make these trades.",
        f"check whether {suspect} holds a later candle, as by shift(-1) or a centred window.",
    )


def _seen_dates(windows: Sequence[OutOfSample]) -> Doubt | None:
    """Return a doubt if an agent traded candles that it was trained on."""
    # A bot's agent may decide on its training's last candle: that order is still in the future.
    ends = [
        window.record.window.end
        for window in windows
        if window.times[0] + window.step < window.record.window.end.timestamp()
    ]
    if not ends:
        return None
    end = moment(max(ends))
    return Doubt(
        SEEN_DATES,
        f"SEEN DATES: the frozen agent was trained on candles up to {end}, so its results before "
        "then say nothing of its skill.",
        f"backtest the frozen agent from {end} on.",
    )
