"""Checks before a long backtest. None of them needs the exchange, and none writes a model."""

import math
import platform
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from importlib import metadata

import numpy as np
import psutil
from freqtrade.configuration import validate_config_consistency
from freqtrade.constants import Config
from freqtrade.resolvers import StrategyResolver
from freqtrade.resolvers.freqaimodel_resolver import FreqaiModelResolver
from freqtrade.strategy import IStrategy
from packaging.requirements import Requirement

from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import BYTES_A_VALUE, refuse_huge
from freqai_ppo.data.window import MIN_TRAINING
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.coverage import (
    candle_findings,
    exchange_findings,
    funding_findings,
    pairs_of,
    span_of,
)
from freqai_ppo.freqai.features import expected_columns
from freqai_ppo.freqai.finding import NOTE, OK, PROBLEM, Finding
from freqai_ppo.freqai.market import stored_candles, unknown_rules
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.offline import plain_errors
from freqai_ppo.freqai.own_code import refuse_stock_strategy
from freqai_ppo.freqai.setup import Setup
from freqai_ppo.market.candles import Inputs, Market, Markets, seconds_of
from freqai_ppo.market.prices import Costs, Prices
from freqai_ppo.text import count, duration
from freqai_ppo.training.member import Job, train_member
from freqai_ppo.training.plan import plan, starvation
from freqai_ppo.workers.pool import Pool

PROCESS_BYTES, WORKER_BYTES = 0.9e9, 0.35e9  # with freqtrade and torch loaded
START_SECONDS, OTHER_WORK = 15, 1.4  # of the whole command; its time over the training's
_TRIAL_STEPS = {"exact": 60_000, "batched": 60_000, "subprocess": 4_000}


def examine(config: Config) -> Iterator[Finding]:
    yield from _versions()
    try:
        with plain_errors():
            strategy = StrategyResolver.load_strategy(config)
            validate_config_consistency(config)
        settings = _settings(config, strategy)
        name = strategy.get_strategy_name()
        yield Finding(OK, f"The config suits {name} and {config['freqaimodel']}.")
        if warning := unknown_rules(strategy):
            yield Finding(NOTE, warning)
        yield from exchange_findings(strategy, settings)
        yield from candle_findings(config, strategy, pairs := pairs_of(config))
        yield from funding_findings(strategy, settings, pairs)
        yield from _estimates(strategy, settings, pairs)
    except UserError as error:
        yield Finding(PROBLEM, str(error))


def _versions() -> Iterator[Finding]:
    needs = [Requirement(line) for line in metadata.requires("freqai-ppo") or []]
    found = {need.name: metadata.version(need.name) for need in needs if not need.marker}
    wrong = [n for n in needs if n.name in found and not n.specifier.contains(found[n.name], True)]
    for need in wrong:
        yield Finding(PROBLEM, f"{need.name} is {found[need.name]}. Install {need}.")
    if not wrong:
        named = ", ".join(
            f"{name} {found[name]}" for name in ("freqtrade", "stable-baselines3", "torch")
        )
        yield Finding(OK, f"Python {platform.python_version()}, {named}.")


def _settings(config: Config, strategy: IStrategy) -> Settings:
    models = FreqaiModelResolver.search_all_objects(config, enum_failed=False)
    model = next((m["class"] for m in models if m["name"] == config.get("freqaimodel")), None)
    if not (model and issubclass(model, PPOModel)):
        raise UserError(
            f"--freqaimodel {config.get('freqaimodel')} is not found, or is no subclass of "
            "freqai_ppo.PPOModel. `freqai-ppo init` adds PPOMultiproc."
        )
    refuse_stock_strategy(strategy)
    return Setup(model, config).settings


def _estimates(strategy: IStrategy, settings: Settings, pairs: list[str]) -> Iterator[Finding]:
    config, timeframe, training = strategy.config, strategy.timeframe, settings.training
    stored = ((p, stored_candles(strategy, p, timeframe, config["candle_type_def"])) for p in pairs)
    if not (sample := next(((pair, frame) for pair, frame in stored if len(frame)), None)):
        return
    try:
        columns = max(expected_columns(sample[1], sample[0], strategy), 1)
    except Exception as error:
        yield Finding(NOTE, f"No estimates: the features fail on a few candles alone ({error!r}).")
        return
    (first, start, end), length = span_of(config), timedelta(seconds=seconds_of(timeframe))
    candles, window = round((end - first) / length), round((start - first) / length)
    sharing = len(pairs) if training.shared else 1
    if training.history_days:  # windows grow, so this is the middle one
        earliest = sample[1]["date"].iat[0].to_pydatetime()
        middle = start + (end - start) / 2
        candles = max(candles, round((end - max(settings.window_start(start), earliest)) / length))
        window = max(
            window, round((middle - max(settings.window_start(middle), earliest)) / length)
        )
    refuse_huge(sharing * candles, columns, sample[0] if sharing == 1 else "The whitelist")
    memory = PROCESS_BYTES + settings.cpu_count * WORKER_BYTES + candles * columns * BYTES_A_VALUE
    memory += (sharing - 1) * candles * columns * BYTES_A_VALUE / 2  # only as arrays
    free = psutil.virtual_memory().available
    yield Finding(
        OK if memory < free else PROBLEM,
        f"About {columns:,} features on {candles:,} candles need about {memory / 1e9:.1f} GB, of "
        f"{free / 1e9:.1f} GB free."
        + " Make fewer, or lower rl_config.cpu_count."
        * (memory >= free),
    )
    size = training.test_size
    rows = round(window * (1 - size) if size < 1 else window - size)
    if rows < MIN_TRAINING:
        raise UserError(
            f"A window has {rows} training rows, and needs {MIN_TRAINING}. Raise train_period_days."
        )
    if settings.rl.frozen:
        return
    if warning := starvation(training, rows := rows * sharing):
        yield Finding(NOTE, warning)
    period = timedelta(days=settings.freqai.backtest_period_days)
    windows = len(pairs) // sharing * math.ceil((end - start) / period)
    refits = training.refit * (training.agents if training.combine == "mean" else 1)
    steps = windows * (training.agents + refits) * plan(training, rows, sharing).steps
    speed = settings.cpu_count * _speed(settings, rows, columns)
    time = duration(START_SECONDS + OTHER_WORK * steps / speed)
    cores = count(settings.cpu_count, "core")
    yield Finding(OK, f"{count(windows, 'window')} will take about {time} on {cores}.")


def _speed(settings: Settings, rows: int, columns: int) -> float:
    """Steps a second on one core, from a short training on noise of the same shape."""
    training, rng = settings.training, np.random.default_rng(0)
    rows = min(rows, 16_384)
    cycles = math.ceil(_TRIAL_STEPS[training.rollouts] / rows)
    training = replace(training, train_cycles=cycles, eval_cycles=1e6)
    values = rng.standard_normal((rows + training.conv_width - 1, columns), np.float32)
    inputs = Inputs(values, np.ones(len(values), bool), training.conv_width)
    prices = Prices.from_opens(100 * np.exp(0.003 * rng.standard_normal(rows).cumsum()))
    market = Markets((Market(inputs, prices, Costs(0.0005), 3, levels=training.levels),))
    with closing(Pool(1)) as pool:
        # The first run pays for imports.
        for _ in range(2):
            outcome = pool.submit(train_member, Job(market, market, training)).result()
    return outcome.steps / (outcome.ended - outcome.started)
