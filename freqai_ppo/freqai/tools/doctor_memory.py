"""The doctor's estimates of memory and time."""

import math
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

import joblib
import numpy as np
import psutil
from freqtrade.configuration import TimeRange
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.config.settings import Settings, TrainConfig
from freqai_ppo.data.pair import BYTES_A_VALUE, refuse_huge
from freqai_ppo.data.window import Window
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.features.frame import expected_columns
from freqai_ppo.freqai.market import stored_candles
from freqai_ppo.freqai.tools.diagnostic import NOTE, OK, Finding
from freqai_ppo.market.candles import Inputs, Market, Markets
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.text import count, duration, size
from freqai_ppo.training.job import TRAIN_MEMBER, Job
from freqai_ppo.training.plan import cost_of, plan
from freqai_ppo.workers.pool import Pool

PROCESS_BYTES, WORKER_BYTES = 0.9e9, 0.35e9  # with freqtrade and torch loaded
START_SECONDS, OTHER_WORK = 15, 1.4  # of the whole command; its time over the training's
_TRIAL_STEPS = {"exact": 60_000, "batched": 60_000, "subprocess": 4_000}
_LONGEST_TRIAL = 5  # seconds


class Size(NamedTuple):
    """Of the largest frame, before it is built."""

    candles: int
    columns: int  # the features that FreqAI multiplies by period, timeframe, pair and shift
    pairs: int  # that are held at once

    @property
    def process_bytes(self) -> float:
        """Estimate the memory of freqtrade's own process."""
        values = self.candles * self.columns * (self.pairs + 1) / 2  # other pairs only as arrays
        return PROCESS_BYTES + values * BYTES_A_VALUE


def size_of(data: dict[str, DataFrame], strategy: IStrategy, settings: Settings) -> Size:
    config, training = strategy.config, settings.training
    correlated = config["freqai"]["feature_parameters"]["include_corr_pairlist"]
    pair, columns = max(data, key=lambda pair: (pair not in correlated, len(data[pair]))), 1
    candles = len(data[pair])
    with suppress(
        Exception
    ):  # its methods may need more candles. If they are faulty, it shows next.
        columns = max(expected_columns(data[pair], pair, strategy), 1)
    if training.history_days:
        dates = stored_candles(strategy, pair, strategy.timeframe, config["candle_type_def"])[
            "date"
        ]
        span = TimeRange.parse_timerange(config["timerange"])
        assert span.startdt
        candles = max(
            candles, int(dates.between(settings.window_start(span.startdt), span.stopdt).sum())
        )
    refuse_huge(candles, columns, pair)
    frame = Size(candles, columns, len(data) if training.shared else 1)
    _refuse_oversized(frame)
    return frame


def memory_finding(frame: Size, features: int, settings: Settings) -> Finding:
    """Say whether the backtest fits in memory. `features` counts those that an agent gets."""
    frame = frame._replace(columns=max(frame.columns, features))  # excluded ones are made too
    _refuse_oversized(frame)
    needed = frame.process_bytes + settings.cpu_count * WORKER_BYTES
    free = psutil.virtual_memory().available
    text = (
        f"{count(features, 'feature')} on {frame.candles:,} candles will need about "
        f"{size(needed)}, of {size(free)} free."
    )
    if needed < free:
        return Finding(OK, text)
    return Finding(NOTE, f"{text} Make fewer, or lower cpu_count.")


def _refuse_oversized(frame: Size) -> None:
    total = psutil.virtual_memory().total + psutil.swap_memory().total
    if frame.process_bytes > total:
        raise UserError(
            f"At least {frame.columns:,} features on {frame.candles:,} candles need about "
            f"{size(frame.process_bytes)}, and this machine has {size(total)}. Make fewer, or "
            "shorten the timerange."
        )


def time_finding(window: Window, windows: int, settings: Settings) -> Finding:
    training, pairs = window.config, window.training.pairs
    rows = int(sum(data.usable.sum() for data in pairs))
    refits = training.refit * (training.agents if training.combine == "mean" else 1)
    steps = windows * (training.agents + refits) * plan(training, rows, len(pairs)).steps
    cores = (
        min(settings.cpu_count, joblib.cpu_count())
        if not settings.rl.ray_address
        else settings.cpu_count
    )
    speed = cores * _speed(training, rows, len(pairs[0].names))
    time = duration(START_SECONDS + OTHER_WORK * steps / speed)
    return Finding(
        OK, f"{count(windows, 'window')} will take about {time} on {count(cores, 'core')}."
    )


def _speed(training: TrainConfig, rows: int, columns: int) -> float:
    """Steps a second on one core, from a short training on noise of the same shape."""
    rng, rows = np.random.default_rng(0), min(rows, 16_384)
    cycles = math.ceil(_TRIAL_STEPS[training.rollouts] / rows)
    training = replace(training, train_cycles=cycles, eval_cycles=1e6, agents=1)
    if (seconds := cost_of(training, 0, rows, columns).seconds) > _LONGEST_TRIAL:
        return plan(training, rows).steps / seconds
    values = rng.standard_normal((rows + training.conv_width - 1, columns), np.float32)
    inputs = Inputs(values, np.ones(len(values), bool), training.conv_width)
    prices = Prices.from_opens(100 * np.exp(0.003 * rng.standard_normal(rows).cumsum()))
    market = Markets((Market(inputs, prices, Costs(0.0005), 3, levels=training.levels),))
    with closing(Pool(1)) as pool:
        # The first run pays for imports.
        for _ in range(2):
            outcome = pool.submit(TRAIN_MEMBER, Job(market, market, training)).result()
    return outcome.steps / (outcome.ended - outcome.started)
