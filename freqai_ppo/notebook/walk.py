"""The walk-forward loop on DataFrames, with no freqtrade command around it."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from pandas import DataFrame, Series
from rich.console import Console
from threadpoolctl import threadpool_limits

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.fields import lookup, merged
from freqai_ppo.config.keys import notes_on_unused
from freqai_ppo.config.notes import strangers, strangers_line
from freqai_ppo.config.settings import BEGINNING, Settings, read_settings
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.pair import MarketSpec
from freqai_ppo.data.reader import PairRows
from freqai_ppo.data.schedule import Schedule
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import UserError, logger
from freqai_ppo.freqai.config import check_windows, dates_of
from freqai_ppo.freqai.model import PPOModel, new_loop
from freqai_ppo.freqai.setup import ModelCode
from freqai_ppo.market.candles import timeframe_name
from freqai_ppo.notebook.frames import FrameNotes, data_of, has_funding, read_frames, read_notes
from freqai_ppo.notebook.result import Result
from freqai_ppo.notebook.terms import GivenTerms
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.store import Store
from freqai_ppo.text import printable
from freqai_ppo.threads import allow_cores
from freqai_ppo.walkforward.hooks import built_in_hooks
from freqai_ppo.walkforward.loop import Fit, WalkForward
from freqai_ppo.walkforward.progress import Progress
from freqai_ppo.walkforward.recording import Recording, origin_of, splits_between


def walk_forward(
    frames: Mapping[str, DataFrame] | DataFrame,
    timerange: str | None = None,
    *,
    freqai: Mapping[str, Any] | None = None,
    fee: float | None = None,
    stoploss: float | None = None,
    minimal_roi: Mapping[Any, float] | None = None,
    trailing_stop: bool | None = None,
    trailing_stop_positive: float | None = None,
    trailing_stop_positive_offset: float | None = None,
    trailing_only_offset_is_reached: bool | None = None,
    max_open_trades: int | None = None,
    can_short: bool | None = None,
    model: type[PPOModel] = PPOModel,
    folder: str | PathLike[str] | None = None,
) -> Result:
    """Train and judge agents on each window of these frames, as `freqtrade backtesting` does.

    On unchanged frames from `load_frames`, it takes the backtest's positions, candle for candle.
    Every figure is on paper: your strategy's own signal rules and callbacks play no part.

    frames: a dict of frames by pair, or one frame, which may have a `pair` column. Each needs
        dates, `open`, and features, whose names hold a "%". With `high` and `low`, a stop-loss
        can fire within a candle.
    timerange: the dates to trade, such as "20230101-20250101". By default, all that follow the
        first `train_period_days`.
    freqai: any keys of the config's `freqai` block, such as `{"rl_config": {"agents": 2}}`. By
        default, a window trains on 180 days and trades the next 30.
    fee: the share of each order that the exchange takes, such as 0.0005. Plain frames need it.
    stoploss: the loss that closes a trade, as a share below 0 such as -0.2. By default, none.
    minimal_roi: freqtrade's ROI table, such as `{"0": 0.05, "240": 0}`. `{}` is none, the default.
    trailing_stop: whether the stop follows the price, as in freqtrade. By default it does not.
    trailing_stop_positive: its distance once the profit is above the offset, such as 0.01.
    trailing_stop_positive_offset: that profit, such as 0.02.
    trailing_only_offset_is_reached: whether it stays where it is until then.
    max_open_trades: the number of slots. By default, and with -1, one for each pair.
    can_short: whether agents may sell short. By default they may.
    model: your subclass of `PPOModel`, for its reward, `fit`, callbacks and hooks. Its `__init__`
        is not called.
    folder: where agents, runs and `report.html` are stored. By default, a temporary folder that
        lasts until this process ends. A window whose agent is stored there is not trained again.

    Frames from `load_frames` bring their backtest's `timerange`, `freqai`, costs, exits, wallet
    and `can_short`, in place of those defaults. What you pass overrides them.
    """
    pairs = read_frames(frames)
    notes = read_notes(pairs)
    backtest = next(iter(notes.values()))  # what all pairs have in common
    model_code = ModelCode(model)
    settings = read_settings(merged(backtest.freqai, dict(freqai or {})), model_code.custom_code)
    _check_keys(freqai or {})
    _refuse_unfit(backtest, settings, model, fee)
    for note in settings.notes:
        logger.info(note)

    schedules = [rows.schedule for rows in pairs.values()]
    splits = _splits(schedules, timerange or backtest.timerange, settings)
    timeframe = timeframe_name(schedules[0].step)
    terms = GivenTerms(
        fee=fee,
        stoploss=stoploss,
        minimal_roi=minimal_roi,
        trailing_stop=trailing_stop,
        trailing_stop_positive=trailing_stop_positive,
        trailing_stop_positive_offset=trailing_stop_positive_offset,
        trailing_only_offset_is_reached=trailing_only_offset_is_reached,
        max_open_trades=max_open_trades,
        can_short=can_short,
    )
    specs = [terms.spec(pair, timeframe, noted, settings) for pair, noted in notes.items()]
    wallet = terms.wallet(backtest, list(pairs), settings)
    loop = _loop(settings, model_code, model, list(pairs), folder)
    panels = _panels(loop, pairs, notes, specs)

    allow_cores(settings.cpu_count)
    with closing(loop.trainer), threadpool_limits(1, "blas"):
        recording, agents = _walk(loop, model.fitter_without_freqtrade(loop), panels, splits)
        origin = origin_of(
            settings, {}, strategy=backtest.strategy, model=model.__name__, note="walk_forward"
        )
        firsts = {pair: _first_traded(pairs[pair], notes[pair], timerange) for pair in pairs}
        caveats = [line for line in backtest.caveats if line not in loop.data_warnings.said]
        track = recording.publish(recording.finish(origin, wallet, firsts, caveats))

    first_pair = next(iter(pairs.values()))
    times = first_pair.schedule.times
    return Result(track, agents, shifts=Series(first_pair.instants() - times, times))


def _check_keys(given: Mapping[str, Any]) -> None:
    """Refuse a setting that is misplaced or misspelt, and name the keys that do nothing."""
    mistakes = [
        f"freqai.{printable(key.path)} is not a setting. Did you mean {key.meant}?"
        for key in strangers(given)
        if key.meant
    ]
    mistakes += [
        f"{name} is an argument of walk_forward itself. Take it out of freqai."
        for name in ("timerange", *(each.name for each in fields(GivenTerms)))
        if name in given
    ]
    if "freqai" in given:
        mistakes.append('Pass what the "freqai" block holds, such as freqai=config["freqai"].')
    if mistakes:
        raise UserError(" ".join(mistakes))
    for line in filter(None, [strangers_line(given), *notes_on_unused(given)]):
        logger.warning(line)
    if lookup(given, "rl_config.hooks"):
        logger.warning("walk_forward does not run rl_config.hooks. List them in a model's `hooks`.")


def _refuse_unfit(backtest: FrameNotes, settings: Settings, model: type, fee: float | None) -> None:
    """Refuse a call that would leave out the fee or the user's code, or that trains nothing."""
    if backtest.costs is None and fee is None:
        raise UserError(
            "Pass the fee of each order, such as fee=0.0005. If these frames are from load_frames, "
            "a merge has dropped their settings: copy them back, by new.attrs = old.attrs."
        )
    if backtest.own_code and model is PPOModel:
        raise UserError(
            f"These frames' backtest has the model {backtest.model}, with a reward, fit or "
            f"callbacks of its own. Import it, and pass model={backtest.model}."
        )
    if settings.rl.frozen:
        raise UserError('walk_forward trains. Pass freqai={"rl_config": {"frozen": None}}.')


def _splits(
    schedules: Sequence[Schedule], timerange: str | None, settings: Settings
) -> list[Split]:
    """Cut the timerange into splits. An end that it leaves open comes from the rows."""
    days = settings.freqai.train_period_days
    start, end = dates_of(timerange)
    first = datetime.fromtimestamp(min(schedule.times[0] for schedule in schedules), UTC)
    last = max(schedule.times[-1] + schedule.step for schedule in schedules)
    start = start or first + timedelta(days=days)
    end = end or datetime.fromtimestamp(last, UTC)
    if start >= end:
        raise UserError(
            f"No dates are left to trade after train_period_days ({days}). Pass more rows, or "
            'freqai={"train_period_days": ...} with fewer.'
        )
    check_windows((end - start).total_seconds(), settings.freqai.backtest_period_days)
    # A stock's rows may begin before the first crypto exchange.
    return splits_between(start, end, settings, min(first, BEGINNING))


def _loop(
    settings: Settings,
    model_code: ModelCode,
    model: type[PPOModel],
    pairs: list[str],
    folder: str | PathLike[str] | None,
) -> WalkForward:
    """Return a backtest's loop on this folder, which writes no TensorBoard curves."""
    parameters = settings.freqai.feature_parameters
    naming = Naming(
        correlated=parameters.include_corr_pairlist or (),
        timeframes=parameters.include_timeframes or (),
        periods=parameters.indicator_periods_candles or (),
        traded=pairs,
    )
    folders = migrated(Folders.at(Path(folder or Path(_temporary_folder().name) / "notebook")))
    store = Store(folders.models, bot=False, records_root=folders.records)
    hooks = [*built_in_hooks(settings), *model.hooks]
    freqai = settings.freqai.model_copy(update={"activate_tensorboard": False})
    loop = new_loop(replace(settings, freqai=freqai), model_code, naming, store, hooks)
    if model_code.code and not model_code.has_files():
        # Code in a notebook has no file that would show an edit, so its agents are never reused.
        loop.code = uuid.uuid4().hex
    return loop


def _panels(
    loop: WalkForward,
    pairs: Mapping[str, PairRows],
    notes: Mapping[str, FrameNotes],
    specs: Sequence[MarketSpec],
) -> list[Panel]:
    """Return a panel for each pair, or one of them all, and log what their rows lack."""
    loop.features.also_traded(list(pairs), lambda pair: frozenset(pairs[pair].frame.columns))
    arrays = []
    for spec in specs:
        rows = pairs[spec.pair]
        data = data_of(rows, spec, loop)
        if notes[spec.pair].trading_mode == "futures" and not has_funding(rows):
            loop.data_warnings.funding(spec.pair, None, data.dates[0], data.dates[-1])
        arrays.append(data)
    loop.data_warnings.say()
    if loop.settings.training.shared:
        return [Panel(*arrays, shared=True)]
    return [Panel(data) for data in arrays]


def _walk(
    loop: WalkForward, fit: Fit, panels: list[Panel], splits: Sequence[Split]
) -> tuple[Recording, list[Agent]]:
    """Get each window's agent, and let it paper-trade the candles that follow."""
    panels = loop.trainer.pool().share(panels)
    folds = list(product(panels, splits))
    console = Console(stderr=True) if loop.settings.rl.progress_bar else None
    recording = Recording(loop, Progress(console, windows=len(folds)))
    agents = []
    with closing(loop.walk(folds, fit, recording.progress)) as walked:
        for agent, panel, split in walked:
            recording.add(agent, panel, split)
            agents.append(agent)
    for panel in panels:
        recording.screen(panel, splits)
    return recording, agents


def _first_traded(rows: PairRows, notes: FrameNotes, timerange: str | None) -> int:
    """Return the Unix time before which a pair cannot trade.

    In the timerange that was loaded, that is where freqtrade's backtester trims its candles.
    """
    if timerange or notes.first is None:
        return int(rows.schedule.times[0])
    return notes.first


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory:
    """Return this process's one folder: a repeat is quick, and every idea counts for the proof."""
    return tempfile.TemporaryDirectory(prefix="freqai-ppo-")
