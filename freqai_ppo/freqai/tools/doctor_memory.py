"""The doctor's estimate of the memory that a backtest needs."""

from contextlib import suppress
from typing import NamedTuple

import psutil
from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.config.keys import LIGHTGBM
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import BYTES_A_VALUE, refuse_huge
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.features.size import expected_columns
from freqai_ppo.freqai.market import stored_candles
from freqai_ppo.freqai.tools.diagnostic import NOTE, OK, Diagnostic
from freqai_ppo.freqai.tools.doctor_data import traded_dates
from freqai_ppo.text import count, size

# What a process takes before it holds any data
FREQTRADE_BYTES = 0.9e9
WORKER_BYTES = 0.35e9
VOTER_BYTES_A_VALUE = 10  # LightGBM reads nearly every column, so importance holds them all


class FrameSize(NamedTuple):
    """The size of a backtest's largest feature frame."""

    candles: int
    columns: int  # the features, after FreqAI multiplies them by period, timeframe, pair and shift
    pairs: int  # that are held at once

    @property
    def process_bytes(self) -> float:
        """The memory that freqtrade's own process will take."""
        # Only one pair is a frame at a time. The others are arrays, at about half its size.
        frames = 1 + (self.pairs - 1) / 2
        return FREQTRADE_BYTES + frames * self.candles * self.columns * BYTES_A_VALUE


def expected_size(
    candles: dict[str, DataFrame], strategy: IStrategy, settings: Settings
) -> FrameSize:
    """Estimate the largest frame before it is built, and refuse one that cannot fit in memory."""
    config = strategy.config
    correlated = config["freqai"]["feature_parameters"]["include_corr_pairlist"]
    # A correlated pair has fewer columns: it gets no second copy of its own features.
    pair = max(candles, key=lambda pair: (pair not in correlated, len(candles[pair])))

    columns = 1
    # The strategy may need more candles than it gets here. A real fault shows when it runs.
    with suppress(Exception):
        columns = max(expected_columns(candles[pair], pair, strategy), 1)

    rows = len(candles[pair])
    if settings.training.history_days:
        first_traded, end = traded_dates(config)
        stored = stored_candles(strategy, pair, strategy.timeframe, config["candle_type_def"])
        in_windows = stored["date"].between(settings.window_start(first_traded), end)
        rows = max(rows, int(in_windows.sum()))

    refuse_huge(rows, columns, pair)
    frame = FrameSize(rows, columns, pairs=len(candles) if settings.training.shared else 1)
    _refuse_oversized(frame)
    return frame


def check_memory(frame: FrameSize, features: int, settings: Settings) -> Diagnostic:
    """Say whether the backtest fits in free memory. `features` counts those that an agent gets."""
    frame = frame._replace(columns=max(frame.columns, features))  # excluded ones are made too
    _refuse_oversized(frame)
    needed = frame.process_bytes + settings.cpu_count * WORKER_BYTES
    if LIGHTGBM in settings.training.voters:
        needed += frame.pairs * frame.candles * features * VOTER_BYTES_A_VALUE
    free = psutil.virtual_memory().available
    text = (
        f"{count(features, 'feature')} on {frame.candles:,} candles will need about "
        f"{size(needed)}, of {size(free)} free."
    )
    if needed < free:
        return Diagnostic(OK, text)
    return Diagnostic(NOTE, f"{text} Make fewer, or lower cpu_count.")


def _refuse_oversized(frame: FrameSize) -> None:
    """Raise if the frame would not fit even in all of the machine's memory and swap."""
    total = psutil.virtual_memory().total + psutil.swap_memory().total
    if frame.process_bytes > total:
        raise UserError(
            f"At least {frame.columns:,} features on {frame.candles:,} candles need about "
            f"{size(frame.process_bytes)}, and this machine has {size(total)}. Make fewer, or "
            "shorten the timerange."
        )
