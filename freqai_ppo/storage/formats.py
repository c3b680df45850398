"""The stored formats, as JSON and arrays.

A dataclass is stored under the names of its fields, which `tests/formats` pins. Reading skips a key
that it does not know, and gives a missing one its default. So a field with a default may be added
within a version. Anything else needs a new version, and fixtures in `tests/formats`.
"""

import io
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from freqai_ppo.agent.reasons import Reasons
from freqai_ppo.agent.record import Groups, Record
from freqai_ppo.agent.vote import Solo
from freqai_ppo.errors import DAMAGE, UserError
from freqai_ppo.evaluation.booked import BookedTrade
from freqai_ppo.evaluation.out_of_sample import BotTerms, OutOfSample
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.market.wallet import Wallet
from freqai_ppo.storage.old_records import in_todays_form

T = TypeVar("T")

VERSIONS = {
    "agent": 2,  # 1 where it has no voters
    "booked trades": 1,
    "candle log": 1,
    "earlier record": 1,
    "export": 1,
    "fill": 1,
    "frames": 1,
    "open stretch": 1,
    "prediction history": 1,
    "record": 1,
    "run": 1,
    "status": 1,
    "study": 1,
    "traded window": 1,
    "wallets": 1,
}
_UNSTORED_FIELD = "repeats"  # an importance's raw figures, which only the Python API returns
_PRICE_ARRAYS = ("opens", "highs", "lows", "funding")
_REASON_ARRAYS = ("times", "held", "columns", "readings", "shares", "highs")
_adapter = cache(TypeAdapter)
# NumPy reads an array's header with `ast`, which some releases of Python 3.11 cannot run in two
# threads at once: it then raises a SystemError.
READING_ARRAYS = threading.Lock()


def check_version(kind: str, version: int) -> None:
    """Refuse a format version that only a later release can read."""
    if version > VERSIONS[kind]:
        raise UserError(
            f"A stored {kind} has format version {version}, and this release reads up to "
            f"{VERSIONS[kind]}. Upgrade freqai-ppo, or use another identifier."
        )


def stored(value: Any) -> Any:
    """Return a date as text, or a dataclass as a dictionary of its fields."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Costs):
        # Digests of costs name studies and traded windows, which no exits must leave as they are.
        optional = ("exits", "sees_best_price")
        return {name: part for name, part in asdict(value).items() if part or name not in optional}
    if isinstance(value, Wallet):
        return asdict(value)
    names = (field.name for field in fields(value))
    return {name: getattr(value, name) for name in names if name != _UNSTORED_FIELD}


def made(kind: type[T], data: Any) -> T:
    """Build a dataclass, and those within it, from stored JSON. A misfit raises a ValueError."""
    return _adapter(kind).validate_python(data)  # type: ignore[arg-type]


def read_wallet(data: dict[str, Any]) -> Wallet:
    """Build a stored wallet. One that does not say had the backtester's hindsight."""
    return made(Wallet, {"has_hindsight": True} | data)


def write_json(kind: str, content: dict[str, Any], version: int | None = None) -> str:
    """Return the JSON text of a file of this kind, with its format version: by default the last."""
    versioned = {"version": version or VERSIONS[kind], **content}
    return json.dumps(versioned, default=stored, allow_nan=False)


def read_json(kind: str, text: str | bytes) -> dict[str, Any]:
    """Parse the JSON of a file of this kind, and check its format version."""
    content = json.loads(text)
    check_version(kind, content["version"])
    return content


def readable(path: Path, read: Callable[[bytes], T]) -> T | None:
    """Return what `read` makes of a file's content, or None if the file is missing or damaged."""
    try:
        return read(path.read_bytes())
    except (OSError, *DAMAGE):
        return None


def write_record(record: Record) -> str:
    """Return the JSON text of a training's record."""
    return write_json("record", stored(record))


def read_record(text: str | bytes) -> Record:
    """Read a training's record from its JSON text."""
    data = in_todays_form(read_json("record", text))
    # pydantic would parse these into a time zone class of its own, which pandas tells from UTC.
    window = {key: datetime.fromisoformat(data["window"][key]) for key in ("start", "split", "end")}
    return made(Record, data | {"window": window})


def write_traded(traded: OutOfSample) -> bytes:
    """Return the content of a traded window's `.npz` file: its arrays, and a header in JSON."""
    header = {
        "record": write_record(traded.record),
        "levels": traded.levels,
        "log_returns": traded.log_returns,
        "groups": traded.groups,
        "trade_when": traded.trade_when,
    }
    arrays: dict[str, Any] = {"times": traded.times, "table": traded.table}
    arrays |= zip(_PRICE_ARRAYS, traded.prices.arrays, strict=True)
    if traded.followed is not None:
        arrays["followed"] = traded.followed
    if traded.signals is not None:
        arrays["signals"] = traded.signals
    if traded.claims is not None:
        arrays["claims"] = traded.claims
    if traded.reasons:
        header["reasons"] = list(traded.reasons.names)
        arrays |= {f"reasons_{name}": getattr(traded.reasons, name) for name in _REASON_ARRAYS}
    if traded.solos:
        header["solos"] = [(voter, solo.costs) for voter, solo in traded.solos.items()]
        arrays["solo_signals"] = np.stack([solo.signals for solo in traded.solos.values()])
        arrays["solo_convictions"] = np.stack([solo.conviction for solo in traded.solos.values()])
    header_bytes = np.frombuffer(write_json("traded window", header).encode(), np.uint8)
    content = io.BytesIO()
    np.savez_compressed(content, header=header_bytes, **arrays)
    return content.getvalue()


def read_traded(content: bytes) -> OutOfSample:
    """Read a traded window from the content of its file."""
    with READING_ARRAYS:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    header = read_json("traded window", arrays["header"].tobytes())
    reasons = None
    if header.get("reasons"):
        reason_arrays = (arrays[f"reasons_{name}"] for name in _REASON_ARRAYS)
        reasons = Reasons(header["reasons"], *reason_arrays)
    solos = {}
    for number, (voter, costs) in enumerate(header.get("solos", [])):
        solos[voter] = Solo(
            signals=arrays["solo_signals"][number],
            conviction=arrays["solo_convictions"][number],
            costs=costs and made(Costs, costs),
        )
    return OutOfSample(
        record=read_record(header["record"]),
        times=arrays["times"],
        prices=Prices(*(arrays[name] for name in _PRICE_ARRAYS)),
        table=arrays["table"],
        levels=header["levels"],
        log_returns=header["log_returns"],
        groups=made(Groups, header["groups"]),
        trade_when=header["trade_when"],
        followed=arrays.get("followed"),
        reasons=reasons,
        signals=arrays.get("signals"),
        claims=arrays.get("claims"),
        solos=solos,
    )


def write_trades(trades: Sequence[BookedTrade]) -> bytes:
    """Return the content of a file of freqtrade's trades."""
    return write_json("booked trades", {"trades": trades}).encode()


def read_trades(content: bytes) -> list[BookedTrade]:
    """Read freqtrade's trades from the content of their file."""
    return made(list[BookedTrade], read_json("booked trades", content)["trades"])


def write_open(stretches: Sequence[BotTerms]) -> bytes:
    """Return the content of a pair's `open.json`: the terms that a bot has lately traded under."""
    rows = [
        (stretch.since, write_record(stretch.record), stretch.levels, stretch.trade_when)
        for stretch in stretches
    ]
    return write_json("open stretch", {"stretches": rows}).encode()


def read_open(content: bytes) -> list[BotTerms]:
    """Read the terms in a pair's `open.json`, oldest first."""
    return [
        BotTerms(datetime.fromisoformat(since), read_record(record), levels, trade_when)
        for since, record, levels, trade_when, *_ in read_json("open stretch", content)["stretches"]
    ]
