"""Frames for a notebook: made from a user's strategy, and read back as the loop takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd
from pandas import DataFrame

from freqai_ppo.data.pair import MarketSpec, PairData, refuse_huge
from freqai_ppo.data.reader import FUNDING, PairRows, read_frame
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.tools.command_line import backtest_config
from freqai_ppo.freqai.tools.open_backtest import OpenBacktest, open_backtest
from freqai_ppo.freqai.wallet import wallet_of
from freqai_ppo.storage.formats import VERSIONS, check_version, stored
from freqai_ppo.text import count
from freqai_ppo.walkforward.loop import WalkForward
from freqai_ppo.walkforward.recording import written

ATTRS_KEY = "freqai_ppo"
PLAIN_WINDOWS = {"train_period_days": 180, "backtest_period_days": 30}

File = str | PathLike[str]


@dataclass(frozen=True)
class FrameNotes:
    """What a frame's `attrs` say of the backtest that it came from.

    The defaults are those of a plain frame. Users keep frames in Parquet files, so the fields'
    names are a stored format, and their values are plain JSON.
    """

    version: int = 0
    strategy: str = "DataFrames"
    model: str = ""
    own_code: bool = False  # whether that model has a reward, `fit` or callbacks of the user's
    freqai: dict[str, Any] = field(default_factory=PLAIN_WINDOWS.copy)
    timerange: str | None = None
    wallet: dict[str, Any] | None = None
    trading_mode: str = "spot"
    can_short: bool = True
    costs: dict[str, Any] | None = None
    pays_funding: bool = False
    first: int | None = None  # the Unix time of the first candle that the backtester keeps
    caveats: Sequence[str] = ()


def load_frames(
    config: File | Sequence[File],
    timerange: str | None = None,
    *,
    strategy: str | None = None,
    pairs: Sequence[str] | None = None,
    datadir: File | None = None,
    userdir: File | None = None,
) -> dict[str, DataFrame]:
    """Return each pair's candles and features, as a backtest would hand them to its agents.

    It reads your stored candles and runs your strategy's feature methods. It asks no exchange,
    and trains nothing. The arguments are those of `freqtrade backtesting`:

    config: the path of a config, or a list of paths, of which later ones override earlier ones.
    timerange: the dates to trade, such as "20230101-20250101". By default, the config's.
    strategy: the name of the strategy's class. By default, the config's.
    pairs: the pairs to load, in place of the config's whitelist.
    datadir: the folder of the candles. By default, the exchange's in `user_data/data`.
    userdir: the `user_data` folder.

    The result is a dict of frames by pair. Each frame begins with the history to train on. It has
    the candles, every feature, `pair`, and the funding that a long pays for each coin, in
    `funding_before_open` and `funding_at_open`.

    Add, change or drop features, and pass the frames to `walk_forward`. Their `attrs` hold the
    backtest's settings, costs and wallet. After a `merge` or a `concat`, copy those back with
    `new.attrs = old.attrs`.
    """
    files = [config] if isinstance(config, str | PathLike) else config
    options = {"timerange": timerange, "strategy": strategy, "datadir": datadir, "userdir": userdir}
    arguments = [f"--config={fspath(file)}" for file in files if file]
    arguments += [f"--{name}={fspath(value)}" for name, value in options.items() if value]
    if pairs:
        arguments += ["--pairs", *([pairs] if isinstance(pairs, str) else pairs)]

    frames = {}
    notes = {}
    with open_backtest(backtest_config(arguments)) as backtest:
        for frame, data in backtest.frames():
            frames[data.spec.pair] = _with_funding_and_pair(frame, data)
            notes[data.spec.pair] = _notes_on(backtest, data)
        caveats = list(backtest.model.loop.data_warnings.said)  # known only once all pairs are read
    for pair, frame in frames.items():
        frame.attrs[ATTRS_KEY] = asdict(replace(notes[pair], caveats=caveats))
    return frames


def _with_funding_and_pair(frame: DataFrame, data: PairData) -> DataFrame:
    """Return a feature frame with the columns that only freqtrade could add."""
    added = DataFrame(data.prices.funding, frame.index, list(FUNDING)).assign(pair=data.spec.pair)
    return pd.concat([frame.drop(columns=added.columns, errors="ignore"), added], axis=1)


def _notes_on(backtest: OpenBacktest, data: PairData) -> FrameNotes:
    """Return what `walk_forward` needs to repeat a backtest on one of its pairs."""
    loop = backtest.model.loop
    return FrameNotes(
        version=VERSIONS["frames"],
        strategy=backtest.strategy.get_strategy_name(),
        model=type(backtest.model).__name__,
        own_code=bool(loop.code or loop.trainer.reward.is_own),
        freqai=written(loop.settings),
        timerange=backtest.strategy.config["timerange"],
        wallet=stored(wallet_of(backtest.strategy)),
        trading_mode=data.spec.trading_mode,
        can_short=data.spec.actions > 2,
        costs=stored(data.spec.costs),
        pays_funding=bool(data.prices.funding.any()),
        first=backtest.firsts.get(data.spec.pair, 0),
    )


def read_notes(pairs: Mapping[str, PairRows]) -> dict[str, FrameNotes]:
    """Return each pair's notes. A frame that has none takes those of the first that has."""
    attrs = {pair: rows.frame.attrs.get(ATTRS_KEY, {}) for pair, rows in pairs.items()}
    first: dict[str, Any] = next(filter(None, attrs.values()), {})
    check_version("frames", first.get("version", 0))
    names = {each.name for each in fields(FrameNotes)}
    notes = {}
    for pair, rows in pairs.items():
        if attrs[pair].get("pays_funding") and not has_funding(rows):
            raise UserError(
                f"{rows.name} pays funding, and has lost the columns that hold it. Keep "
                f"{' and '.join(FUNDING)} from load_frames, or set both to 0 to pay none."
            )
        noted = attrs[pair] or first
        notes[pair] = FrameNotes(**{name: noted[name] for name in names & noted.keys()})
    return notes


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
    """Refuse a pair that lacks rows, dates, prices or features, or has a row between candles."""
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
