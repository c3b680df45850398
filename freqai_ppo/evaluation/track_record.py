"""What an agent did on the candles that followed its window, as stored under `traded/`."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.record import Groups, Record, check_version, groups_from, to_json
from freqai_ppo.market.prices import Prices
from freqai_ppo.market.timeframes import seconds_of

VERSION = 1


@dataclass(frozen=True)
class OutOfSample:
    """Its table and figures are the agent's own, whatever its verdict allowed."""

    record: Record
    times: NDArray  # (candles,), Unix time. Up to two later candles settle the last actions.
    prices: Prices
    table: NDArray  # (own candles, positions)
    levels: int
    log_returns: list[float]  # after costs, from a flat start: its own, then its rivals'
    groups: Groups  # importance on these candles
    trade_when: str | None = None  # in a bot, where it can differ from one window to the next

    @property
    def start(self) -> datetime:
        return datetime.fromtimestamp(self.times[0], UTC)

    @property
    def until(self) -> datetime:
        last = self.times[len(self.table) - 1]
        return datetime.fromtimestamp(last + seconds_of(self.record.timeframe), UTC)

    def to_bytes(self) -> bytes:
        header = {
            "version": VERSION,
            "record": self.record.to_json(),
            "levels": self.levels,
            "log_returns": self.log_returns,
            "groups": self.groups,
            "trade_when": self.trade_when,
        }
        text = np.frombuffer(to_json(header).encode(), np.uint8)
        content = io.BytesIO()
        arrays = dict(zip(_PRICES, self.prices.arrays, strict=True))
        np.savez_compressed(content, header=text, times=self.times, table=self.table, **arrays)  # type: ignore[arg-type]
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "OutOfSample":
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        header = json.loads(arrays["header"].tobytes())
        check_version("traded window", header["version"], VERSION)
        return cls(
            record=Record.from_json(header["record"]),
            times=arrays["times"],
            prices=Prices(*(arrays[name] for name in _PRICES)),
            table=arrays["table"],
            levels=header["levels"],
            log_returns=header["log_returns"],
            groups=groups_from(header["groups"]),
            trade_when=header["trade_when"],
        )


_PRICES = ("opens", "highs", "lows", "funding")


@dataclass(frozen=True)
class TrackRecord:
    """The traded windows of one backtest, or of a bot's life so far."""

    name: str
    windows: Sequence[OutOfSample]
    trade_when: str
    checks: Sequence[str] = ()  # what was said of the features
    trials: int = 1  # backtests and tuning trials that these dates have seen, this one included

    @property
    def pairs(self) -> list[str]:
        return list(dict.fromkeys(window.record.pair for window in self.windows))

    def allowed(self, window: OutOfSample) -> bool:
        return window.record.validation.may_trade(window.trade_when or self.trade_when)
