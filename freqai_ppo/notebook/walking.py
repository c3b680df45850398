"""`walk_forward`."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import product
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pandas import DataFrame, Series
from rich.console import Console
from threadpoolctl import threadpool_limits

from freqai_ppo.config.fields import Flag, between, check, lookup, merged, number
from freqai_ppo.config.keys import notes_on_unused
from freqai_ppo.config.notes import strangers, strangers_line
from freqai_ppo.config.settings import BEGINNING, Settings, read_settings
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.groups import Features
from freqai_ppo.data.pair import MarketSpec
from freqai_ppo.data.schedule import Schedule
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.wallet import Wallet
from freqai_ppo.freqai.config import check_windows, dates_of
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.setup import Parts
from freqai_ppo.market.candles import timeframe_name
from freqai_ppo.market.prices import Costs
from freqai_ppo.notebook.frames import about, data_of, has_funding, read_frames
from freqai_ppo.notebook.result import Result
from freqai_ppo.storage.folders import Folders
from freqai_ppo.storage.formats import made, read_costs
from freqai_ppo.storage.migration import migrated
from freqai_ppo.storage.store import Store
from freqai_ppo.text import printable
from freqai_ppo.threads import allow_cores
from freqai_ppo.training.trainer import Trainer
from freqai_ppo.walkforward.backtest import Recording, origin_of, splits_between
from freqai_ppo.walkforward.hooks import built_in_hooks
from freqai_ppo.walkforward.loop import Fit, WalkForward, new_pool
from freqai_ppo.walkforward.progress import Progress

_PLAIN = {"train_period_days": 180, "backtest_period_days": 30}  # without `load_frames`


def walk_forward(
    frames: Mapping[str, DataFrame] | DataFrame,
    timerange: str | None = None,
    *,
    freqai: Mapping[str, Any] | None = None,
    fee: float | None = None,
    stoploss: float | None = None,
    can_short: bool | None = None,
    model: type[PPOModel] = PPOModel,
    folder: str | PathLike[str] | None = None,
) -> Result:
    """Train and judge agents on each window of these frames, as `freqtrade backtesting` does.

    frames: by pair, a frame with `date`, `open` and features, whose names hold a "%". Or one
        frame, which may have a `pair` column.
    timerange: the dates to trade, such as "20230101-20250101".
    freqai: keys of the config's `freqai` block.
    fee, stoploss, can_short: as in the config and the strategy.
    model: a subclass of `PPOModel`, for its reward, `fit`, callbacks and hooks.
    folder: where agents and runs are stored. By default, until this process ends.

    Frames from `load_frames` bring their backtest's values of all but the last two.
    """
    rows_by_pair = read_frames(frames)
    notes = about(rows_by_pair)
    first = next(iter(notes.values()))
    parts = Parts(model)
    settings = read_settings(merged(first.get("freqai", _PLAIN), dict(freqai or {})), parts.own)
    _check_keys(freqai or {})
    _refuse_unfit(first, settings, model, fee)
    for note in settings.notes:
        logger.info(note)
    schedules = [rows.schedule for rows in rows_by_pair.values()]
    timeframe = timeframe_name(schedules[0].step)
    splits = _splits(schedules, timerange or first.get("timerange"), settings)
    folder = Path(folder or Path(_own_folder().name) / "notebook")
    loop = _loop(settings, parts, model, list(rows_by_pair), folder)
    columns = {pair: frozenset(rows.frame.columns) for pair, rows in rows_by_pair.items()}
    loop.features.also_traded(list(columns), lambda pair: columns[pair])
    terms = {"fee": fee, "stoploss": stoploss, "can_short": can_short}
    pairs = []
    for pair, rows in rows_by_pair.items():
        data = data_of(rows, _spec(pair, timeframe, notes[pair], settings, **terms), loop)
        if notes[pair].get("trading_mode") == "futures" and not has_funding(rows):
            loop.lacks.funding(pair, None, data.dates[0], data.dates[-1])
        pairs.append(data)
    loop.lacks.say()
    panels = [Panel(*pairs, shared=True)] if settings.training.shared else list(map(Panel, pairs))

    allow_cores(settings.cpu_count)
    console = Console(stderr=True) if settings.rl.progress_bar else None
    recording, agents = Recording(loop, Progress(console, len(panels) * len(splits))), []
    with closing(loop.trainer), threadpool_limits(1, "blas"):
        panels = loop.trainer.pool().share(panels)
        folds = list(product(panels, splits))
        with closing(loop.agents(folds, _fit(model, loop), recording.progress)) as walked:
            for agent, panel, split in walked:
                recording.add(agent, panel, split)
                agents.append(agent)
        for panel in panels:
            recording.screen(panel, splits)
        names = {"strategy": first.get("strategy", "DataFrames"), "model": model.__name__}
        origin = origin_of(settings, {}, **names, note="walk_forward")
        wallet = made(Wallet, first["wallet"]) if first else Wallet.of_stakes(list(rows_by_pair))
        firsts = {pair: int(rows.schedule.times[0]) for pair, rows in rows_by_pair.items()}
        if not timerange:
            firsts = {pair: notes[pair].get("first", time) for pair, time in firsts.items()}
        caveats = [line for line in first.get("caveats", ()) if line not in loop.lacks.said]
        track = recording.finish(origin, wallet, firsts, caveats)
        leader = next(iter(rows_by_pair.values()))
        shifts = Series(leader.instants() - leader.schedule.times, leader.schedule.times)
        return Result(recording.publish(track)[0], agents, shifts)


def _check_keys(given: Mapping[str, Any]) -> None:
    """Refuse a setting that is misplaced or misspelt, and name the keys that do nothing."""
    mistakes = [
        f"freqai.{printable(key.path)} is not a setting. Did you mean {key.meant}?"
        for key in strangers(given)
        if key.meant
    ]
    mistakes += [
        f"{name} is an argument of walk_forward itself. Take it out of freqai."
        for name in ("fee", "stoploss", "can_short", "timerange")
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


def _refuse_unfit(
    first: Mapping[str, Any], settings: Settings, model: type, fee: float | None
) -> None:
    if not first and fee is None:
        raise UserError(
            "Pass the fee of each order, such as fee=0.0005. If these frames are from load_frames, "
            "a merge has dropped their settings: copy them back, by new.attrs = old.attrs."
        )
    if first.get("own_code") and model is PPOModel:
        raise UserError(
            f"These frames' backtest has the model {first['model']}, with a reward, fit or "
            f"callbacks of its own. Import it, and pass model={first['model']}."
        )
    if settings.rl.frozen:
        raise UserError('walk_forward trains. Pass freqai={"rl_config": {"frozen": None}}.')


def _splits(
    schedules: Sequence[Schedule], timerange: str | None, settings: Settings
) -> list[Split]:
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


def _spec(
    pair: str,
    timeframe: str,
    noted: Mapping[str, Any],
    settings: Settings,
    *,
    fee: Any,
    stoploss: Any,
    can_short: Any,
) -> MarketSpec:
    costs = replace(
        read_costs(noted["costs"]) if noted else Costs(0), slippage=float(settings.rl.slippage)
    )
    if fee is not None:
        costs = replace(costs, fee=float(check("fee", fee, between(0, 0.1))))
    if stoploss is not None:
        share = number("a share below 0, such as -0.2", ge=-1, lt=0)
        costs = replace(costs, stoploss=float(check("stoploss", stoploss, share)))
    shorts = (
        noted.get("can_short", True) if can_short is None else check("can_short", can_short, Flag)
    )
    mode = "futures" if shorts else noted.get("trading_mode", "spot")
    return MarketSpec(pair, timeframe, mode, costs, 3 if shorts else 2, settings.training.levels)


def _loop(
    settings: Settings, parts: Parts, model: type[PPOModel], pairs: list[str], folder: Path
) -> WalkForward:
    own = settings.freqai.feature_parameters
    lists = own.include_corr_pairlist, own.include_timeframes, own.indicator_periods_candles
    naming = Naming(*(each or () for each in lists), traded=pairs)  # type: ignore[misc]
    features = Features(settings.rl, naming, shared=settings.training.shared)
    trainer = Trainer(partial(new_pool, settings), parts.reward, parts.callbacks)
    # Code in a notebook has no file that would show an edit, so its agents are never reused.
    code = uuid.uuid4().hex if parts.code and not parts.has_files() else parts.code
    hooks = [*built_in_hooks(settings), *model.hooks]
    folders = migrated(Folders.at(folder))
    store = Store(folders.models, bot=False, records_root=folders.records)
    return WalkForward(settings, features, trainer, store, hooks, code)


def _fit(model: type[PPOModel], loop: WalkForward) -> Fit:
    """The model's own, without FreqAI's `__init__`, which needs a whole config."""
    own: Any = model.__new__(model)
    own.loop, own.trainer = loop, loop.trainer

    def fit(data: dict[str, Any]) -> Any:
        names = {
            "pair": data["window"].name,
            "training_features_list": list(data["window"].training.pairs[0].names),
        }
        return own.fit(data, SimpleNamespace(data_dictionary=data, **names))

    return fit


@cache
def _own_folder() -> tempfile.TemporaryDirectory:
    """One for the process, so that a repeat is quick, and every idea counts as a trial."""
    return tempfile.TemporaryDirectory(prefix="freqai-ppo-")
