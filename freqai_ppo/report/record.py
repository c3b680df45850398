"""The record of one training, as stored under `reports/`."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from freqai_ppo.errors import UserError

VERSION = 1
VERDICTS = ("no_edge", "promising", "edge")  # the index is the value of `&-verdict`


@dataclass(frozen=True)
class Span:
    start: datetime
    split: datetime  # the first validation candle
    end: datetime  # the first traded candle


@dataclass(frozen=True)
class Validation:
    verdict: str
    log_return: float  # after fees
    luck: float  # what the best checkpoint would gross, on average, with nothing to find
    p_value: float
    buy_and_hold: float  # log return
    sharpe: float
    drawdown: float
    trades: int
    long: float  # share of the candles
    short: float
    checkpoints: int


@dataclass(frozen=True)
class Importance:
    feature: str
    reliance: float  # share of the action table that changes without it
    value: float  # log return after fees that is lost without it


@dataclass
class Record:
    pair: str
    mode: str  # backtest, dry_run or live
    timeframe: str
    trading_mode: str
    fee: float
    fingerprint: str
    fingerprint_parts: dict[str, str]
    settings: dict[str, Any]
    steps: int  # trained on, over all agents
    seconds: float  # from the first agent's start to the last one's end
    window: Span
    validation: Validation
    importance: list[Importance] = field(default_factory=list)  # by falling value
    importance_method: str = ""  # a digest of the settings that measured it

    def to_json(self) -> str:
        data = {"version": VERSION, **asdict(self)}
        return json.dumps(data, indent=1, default=datetime.isoformat, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Record":
        data = json.loads(text)
        check_version("record", data.pop("version"), VERSION)
        data["window"] = Span(**{k: datetime.fromisoformat(v) for k, v in data["window"].items()})
        data["validation"] = Validation(**data["validation"])
        data["importance"] = [Importance(**entry) for entry in data["importance"]]
        return cls(**data)


def check_version(kind: str, found: int, known: int) -> None:
    if found > known:
        raise UserError(
            f"A stored {kind} has format version {found}, and this release reads up to {known}. "
            "Upgrade freqai-ppo, or use another identifier."
        )
