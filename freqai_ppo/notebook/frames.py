"""The frames that `walk_forward` is given, checked, and as freqtrade would hand them over."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas import DataFrame

from freqai_ppo.data.pair import MarketSpec, PairData, refuse_huge
from freqai_ppo.data.reader import FUNDING, PairRows, read_frame
from freqai_ppo.errors import UserError
from freqai_ppo.storage.formats import check_version
from freqai_ppo.text import count
from freqai_ppo.walkforward.loop import WalkForward

ATTRS = "freqai_ppo"


def read_frames(frames: Mapping[str, DataFrame] | DataFrame) -> dict[str, PairRows]:
    """Return each pair's rows, or refuse what no walk-forward can be made of."""
    if isinstance(frames, DataFrame):
        pairs = _without_others_columns(read_frame(frames))
    elif isinstance(frames, Mapping) and all(isinstance(f, DataFrame) for f in frames.values()):
        pairs = [read_frame(frame, str(pair))[0] for pair, frame in frames.items()]
    else:
        pairs = []
    if not pairs:
        raise UserError("frames must be a DataFrame, or a dict that has one for each pair.")
    for rows in pairs:
        _refuse_unfit(rows)
        if rows.schedule.step > min(other.schedule.step or np.inf for other in pairs):
            raise UserError(f"{rows.name} has longer candles than another pair. Resample it.")
    return {rows.pair or "pair": rows for rows in pairs}


def about(pairs: Mapping[str, PairRows]) -> dict[str, dict[str, Any]]:
    """Return what `load_frames` has noted, by pair. A frame without it takes another's costs."""
    notes = {pair: rows.frame.attrs.get(ATTRS, {}) for pair, rows in pairs.items()}
    first: dict[str, Any] = next(filter(None, notes.values()), {})
    check_version("frames", first.get("version", 0))
    for pair, rows in pairs.items():
        if notes[pair].get("pays_funding") and not has_funding(rows):
            raise UserError(
                f"{rows.name} pays funding, and has lost the columns that hold it. Keep "
                f"{' and '.join(FUNDING)} from load_frames, or set both to 0 to pay none."
            )
    return {pair: noted or first for pair, noted in notes.items()}


def has_funding(rows: PairRows) -> bool:
    """Tell whether both funding columns are there, with any value."""
    return all(name in rows.quotes and rows.quotes[name].notna().any() for name in FUNDING)


def data_of(rows: PairRows, spec: MarketSpec, loop: WalkForward) -> PairData:
    """Return a pair's candles as the loop takes them. A missing one has no features."""
    schedule = rows.schedule
    prices = rows.prices()
    refuse_huge(len(schedule.times), rows.frame.shape[1], spec.pair)
    frame = rows.frame.set_axis(schedule.candles).rename(columns=str)
    frame.attrs = {}
    frame = frame.reindex(range(len(schedule.times)))
    dates = pd.to_datetime(schedule.times, unit="s", utc=True)
    candles = DataFrame(
        {"date": dates, "open": prices.opens, "high": prices.highs, "low": prices.lows}
    )
    if "close" in rows.quotes:  # for a reward that reads it
        closes = rows.quotes["close"].to_numpy(float)
        candles["close"] = pd.Series(schedule.spread(closes, np.nan)).ffill()
    others = frame.drop(columns=candles.columns, errors="ignore")
    data = loop.pair_data(pd.concat([candles, others], axis=1), spec, None)
    return replace(data, prices=prices)


def _without_others_columns(pairs: Sequence[PairRows]) -> list[PairRows]:
    """Undo what `concat` does to FreqAI's frames: each pair gets the others' columns, all NaN."""
    texts = [(rows.pair or "").replace(":", "") for rows in pairs]
    cleaned = []
    for rows, pair_text in zip(pairs, texts, strict=True):
        others = [f"_{text}_" for text in texts if text != pair_text]
        empty = rows.frame.columns[rows.frame.isna().all()] if others else []
        foreign = [name for name in empty if any(text in str(name) for text in others)]
        cleaned.append(replace(rows, frame=rows.frame.drop(columns=foreign)))
    return cleaned


def _refuse_unfit(rows: PairRows) -> None:
    if len(rows.frame) < 2:
        raise UserError(f"{rows.name} has {count(len(rows.frame), 'row')}. Pass more, or drop it.")
    if "open" not in rows.quotes or not isinstance(rows.dates, pd.DatetimeIndex):
        raise UserError(
            f"{rows.name} needs rows with an `open` column, and with a `date` column or an index "
            "of dates. Convert numbers with pandas.to_datetime."
        )
    if not any("%" in str(column) for column in rows.frame):
        raise UserError(f'{rows.name} has no features. As in FreqAI, their names begin with "%-".')
    stray = rows.schedule.stray
    if stray is not None:
        raise UserError(f"{rows.name} has a row {rows.where(stray)}, between candles. Resample it.")
