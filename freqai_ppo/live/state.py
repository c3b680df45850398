"""What a bot knows of each pair, and what it needs of the program that it runs in."""

import threading
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Record
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.walkforward.loop import Fit


@dataclass
class PairState:
    spec: MarketSpec
    now: datetime  # when its latest candle closed
    agent: Agent | None = None  # the one that trades
    previous: Agent | None = None  # the last that was trained, even if it no longer fits
    stale: bool = False  # whether something has changed since
    recorded: datetime | None = None  # when its track record was last brought up to date
    failures: int = 0
    not_before: float = 0.0  # Unix time
    settled: threading.Event = field(default_factory=threading.Event)  # a training has ended


class Host(Protocol):
    """freqtrade, in `freqai/host.py`."""

    fit: Fit

    def whitelist(self) -> list[str]: ...
    def spec(self, pair: str) -> MarketSpec: ...
    def position(self, pair: str) -> int: ...
    def has_trades(self) -> bool: ...
    def load(self, spec: MarketSpec, start: datetime, end: datetime) -> PairData: ...
    def announce(self, record: Record) -> None: ...
