"""The stored formats, key by key, so that no rename in the code can change a file.

Reading skips a key that it does not know, and gives a missing one its default. So a key may be
added within a version. Anything else needs a new version, and fixtures in `tests/formats`.
"""

import io
import json
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from freqai_ppo.agent import record as rec
from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.errors import DAMAGE, UserError
from freqai_ppo.evaluation.activity import Decision, Fill, Status
from freqai_ppo.evaluation.origin import Origin
from freqai_ppo.evaluation.out_of_sample import OpenStretch, OutOfSample
from freqai_ppo.evaluation.performance import Headline
from freqai_ppo.evaluation.wallet import Booked, Wallet
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.screening.screen import Relation, Screen

T = TypeVar("T")

VERSIONS = {"record": 1, "agent": 1, "export": 1, "traded window": 1, "open stretch": 1, "run": 1}
VERSIONS |= {"prediction history": 1, "study": 1, "wallets": 1, "earlier record": 1}
VERSIONS |= {"candle log": 1, "status": 1, "fill": 1, "frames": 1}

# In their order in a file. After renaming an attribute, write "stored_key=attribute".
_KEYS = {
    Costs: "fee slippage leverage stoploss liquidation",
    rec.Span: "start split end",
    rec.Validation: "verdict log_return luck p_value buy_and_hold sharpe drawdown trades long "
    "short checkpoints trials detectable_sharpe foresight",
    rec.AgentResult: "log_return curve",
    rec.Importance: "feature reliance value value_low value_high significant gross fees error "
    "gross_error direction agreement columns strongest",
    rec.Response: "feature readings exposure",
    rec.Baseline: "log_return trades rounds enter leave gains booster",
    rec.Record: "pair mode timeframe trading_mode costs fingerprint fingerprint_parts settings "
    "steps seconds window validation agents importance groups responses importance_method baseline "
    "pairs refitted",
    Wallet: "currency balance capital tradable stake slots pairs since",
    Booked: "profit trades skipped added by_entries other_exits by_exits by_stakes "
    "other_leverages highest_leverage",
    Origin: "number strategy model source note made settings",
    Status: "mode timeframe trade_when retrain_hours slippage written stopped decisions",
    Decision: "pair candle position held action obstacle trained_until verdict reasons",
    Fill: "pair order time side buys price kind tag profit candle held reasons mode",
    Headline: "start end pairs trades as_traded no_gate proven doubt",
    Relation: "column detail groups correlations horizon score p_value by_year break_even_fee",
    Screen: "start end pairs candle_seconds horizons years fee hurdle detectable_sharpe relations",
}
# Left out where they are empty, since a stored window is found by its record's text.
_LATER_KEYS = ("pairs", "refitted")
_PRICES = ("opens", "highs", "lows", "funding")
_REASONS = ("times", "held", "columns", "readings", "shares", "highs")
ATTRIBUTES = {
    kind: {key.split("=")[0]: key.split("=")[-1] for key in keys.split()}
    for kind, keys in _KEYS.items()
}


def check_version(kind: str, found: int) -> None:
    if found > VERSIONS[kind]:
        raise UserError(
            f"A stored {kind} has format version {found}, and this release reads up to "
            f"{VERSIONS[kind]}. Upgrade freqai-ppo, or use another identifier."
        )


def stored(value: Any) -> Any:
    """The keys of one of the types above, as they are written."""
    if isinstance(value, datetime):
        return value.isoformat()
    return {key: getattr(value, name) for key, name in ATTRIBUTES[type(value)].items()}


def write_json(kind: str, content: dict[str, Any]) -> str:
    return json.dumps({"version": VERSIONS[kind], **content}, default=stored, allow_nan=False)


def read_json(kind: str, text: str | bytes) -> dict[str, Any]:
    content = json.loads(text)
    check_version(kind, content["version"])
    return content


def write_record(record: rec.Record) -> str:
    keys = stored(record).items()
    return write_json("record", {k: v for k, v in keys if v or k not in _LATER_KEYS})


def read_record(text: str | bytes) -> rec.Record:
    data = read_json("record", text)
    window = {key: datetime.fromisoformat(data["window"][key]) for key in ATTRIBUTES[rec.Span]}
    data |= {
        "costs": read_costs(data["costs"]),
        "pairs": {pair: read_costs(costs) for pair, costs in data.get("pairs", {}).items()},
        "window": made(rec.Span, window),
        "validation": made(rec.Validation, data["validation"]),
        "agents": [made(rec.AgentResult, entry) for entry in data["agents"]],
        "importance": [made(rec.Importance, entry) for entry in data["importance"]],
        "groups": _groups(data["groups"]),
        "responses": [made(rec.Response, entry) for entry in data["responses"]],
        "baseline": data["baseline"] and made(rec.Baseline, data["baseline"]),
    }
    return made(rec.Record, data)


def write_traded(traded: OutOfSample) -> bytes:
    header = {
        "record": write_record(traded.record),
        "levels": traded.levels,
        "log_returns": traded.log_returns,
        "groups": traded.groups,
        "trade_when": traded.trade_when,
    } | ({"reasons": list(traded.reasons.names)} if traded.reasons else {})
    text = np.frombuffer(write_json("traded window", header).encode(), np.uint8)
    arrays: dict[str, Any] = dict(zip(_PRICES, traded.prices.arrays, strict=True))
    if traded.followed is not None:
        arrays["followed"] = traded.followed
    if traded.reasons:
        arrays |= {f"reasons_{name}": getattr(traded.reasons, name) for name in _REASONS}
    content = io.BytesIO()
    np.savez_compressed(content, header=text, times=traded.times, table=traded.table, **arrays)
    return content.getvalue()


def read_traded(content: bytes) -> OutOfSample:
    arrays = np.load(io.BytesIO(content), allow_pickle=False)
    header = read_json("traded window", arrays["header"].tobytes())
    names = header.get("reasons")
    return OutOfSample(
        record=read_record(header["record"]),
        times=arrays["times"],
        prices=Prices(*(arrays[name] for name in _PRICES)),
        table=arrays["table"],
        levels=header["levels"],
        log_returns=header["log_returns"],
        groups=_groups(header["groups"]),
        trade_when=header["trade_when"],
        followed=arrays.get("followed"),
        reasons=names and Reasons(names, *(arrays[f"reasons_{name}"] for name in _REASONS)),
    )


def read_screen(data: dict[str, Any]) -> Screen:
    return made(Screen, data | {"relations": [made(Relation, each) for each in data["relations"]]})


def write_open(stretches: Sequence[OpenStretch]) -> bytes:
    rows = [(s.since, write_record(s.record), s.levels, s.trade_when) for s in stretches]
    return write_json("open stretch", {"stretches": rows}).encode()


def read_open(content: bytes) -> list[OpenStretch]:
    return [
        OpenStretch(datetime.fromisoformat(since), read_record(record), levels, trade_when)
        for since, record, levels, trade_when, *_ in read_json("open stretch", content)["stretches"]
    ]


def readable(path: Path, read: Callable[[bytes], T]) -> T | None:
    """None for a file that is missing or damaged."""
    try:
        return read(path.read_bytes())
    except (OSError, *DAMAGE):
        return None


def made(kind: type[T], data: dict[str, Any]) -> T:
    return kind(**{name: data[key] for key, name in ATTRIBUTES[kind].items() if key in data})


def read_costs(data: dict[str, Any]) -> Costs:
    return made(Costs, data | {"liquidation": tuple(data["liquidation"])})


def _groups(data: dict[str, list[dict[str, Any]]]) -> rec.Groups:
    return {
        kind: [made(rec.Importance, entry) for entry in entries] for kind, entries in data.items()
    }
