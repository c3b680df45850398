"""freqtrade's own backtester, as far as the signals, with no training and no exchange."""

import logging
import platform
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata

from freqtrade.configuration import TimeRange
from freqtrade.constants import Config
from freqtrade.optimize.backtesting import Backtesting
from freqtrade.strategy import IStrategy
from packaging.requirements import Requirement

from freqai_ppo.config.notes import surprises
from freqai_ppo.data.window import Fold, TooEarlyError, trainable
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.freqai.checks.rows import check_started
from freqai_ppo.freqai.checks.signals import naming_old_columns, place_of
from freqai_ppo.freqai.config import model_class
from freqai_ppo.freqai.model import Frames, PPOModel
from freqai_ppo.freqai.tools.diagnostic import NOTE, OK, PROBLEM, Finding, Say, log_as_notes
from freqai_ppo.freqai.tools.doctor_data import candle_findings, exchange_findings, funding_findings
from freqai_ppo.freqai.tools.doctor_memory import Size, memory_finding, size_of, time_finding
from freqai_ppo.freqai.tools.offline import plain_errors
from freqai_ppo.freqai.tools.rerun import elsewhere
from freqai_ppo.freqai.tools.unconnected import unconnected
from freqai_ppo.text import count, listed
from freqai_ppo.workers.ray_driver import knock

SAMPLE_VALUES = 50_000_000  # candles times features, past which no further pair is run
CRASH, ERROR = 1, 2  # freqtrade's exit statuses


def examine(config: Config, say: Say) -> int:
    """Returns the status that the backtest would end with."""
    with log_as_notes(say), elsewhere(config) as config:
        try:
            with plain_errors():
                for finding in _examine(config):
                    say(finding)
        except (UserError, TrainingError, OSError) as error:
            say(Finding(PROBLEM, str(error)))
            return ERROR
        except Exception as error:
            place = place_of(error)
            say(Finding(PROBLEM, f"The backtest fails with {error!r}" + f"\n{place}" * bool(place)))
            return CRASH
    say(Finding(OK, "Nothing was found that stops the backtest."))
    return 0


def _examine(config: Config) -> Iterator[Finding]:
    yield from _versions()
    _check_model(config)
    with closing(unconnected(config)) as exchange:
        if not exchange.get_option("ohlcv_has_history"):
            _require_override(config)
        exchange.validate_config(config)
        logger.setLevel(logging.INFO)  # what is said of the settings
        backtesting = Backtesting(config, exchange)
        for strategy in backtesting.strategylist:
            backtesting._set_strategy(strategy)
            backtesting._load_protections(strategy)
            logger.setLevel(logging.WARNING)
            yield from _strategy(backtesting, strategy)


def _strategy(backtesting: Backtesting, strategy: IStrategy) -> Iterator[Finding]:
    model: PPOModel = strategy.freqai  # type: ignore[assignment]
    model.check_strategy(strategy)
    settings, pairs, config = model.loop.settings, strategy.dp.current_whitelist(), strategy.config
    yield from (Finding(NOTE, line) for line in surprises(settings.freqai))
    if settings.rl.ray_address:
        knock(settings.rl.ray_address)
    yield Finding(OK, f"The config suits {config['strategy']} and {config['freqaimodel']}.")
    yield from exchange_findings(strategy, settings)
    yield from candle_findings(strategy, pairs)
    yield from funding_findings(strategy, settings, pairs, model.loop.lacks)
    data = backtesting.load_bt_data()[0]
    size = size_of(data, strategy, settings)
    sample = _sample(data, size, config)
    with naming_old_columns(strategy):
        folds, frames = model.untrained(sample, strategy)
        model.loop.lacks.say()
        for pair, frame in frames.items():
            if not folds:
                check_started(strategy, pair, frame)
            strategy.ft_advise_signals(frame, {"pair": pair})
    features = max((len(rows.names) for panel, _ in folds for rows in panel), default=0)
    yield memory_finding(size, features, settings)
    others = f" The other {len(data) - len(sample)} were not run." * (len(sample) < len(data))
    yield Finding(OK, f"The strategy runs to its signals on {listed(list(sample))}.{others}")
    yield from _windows(model, folds, len(data) / len(sample))


def _versions() -> Iterator[Finding]:
    needs = [Requirement(line) for line in metadata.requires("freqai-ppo") or []]
    found = {need.name: metadata.version(need.name) for need in needs if not need.marker}
    wrong = [n for n in needs if n.name in found and not n.specifier.contains(found[n.name], True)]
    for need in wrong:
        yield Finding(NOTE, f"{need.name} is {found[need.name]}. Install {need}.")
    if not wrong:
        named = ", ".join(
            f"{name} {found[name]}" for name in ("freqtrade", "stable-baselines3", "torch")
        )
        yield Finding(OK, f"Python {platform.python_version()}, {named}.")


def _check_model(config: Config) -> None:
    if not issubclass(model_class(config) or object, PPOModel):
        raise UserError(
            f"--freqaimodel {config.get('freqaimodel')} is not found, or is no subclass of "
            "freqai_ppo.PPOModel. `freqai-ppo switch` and `init` both add PPOMultiproc."
        )


def _require_override(config: Config) -> None:
    if not config["freqai"].get("override_exchange_checks"):
        name = config["exchange"]["name"]
        raise UserError(f"FreqAI refuses {name}. Set freqai.override_exchange_checks: true.")


def _sample(data: Frames, size: Size, config: Config) -> Frames:
    """The pairs with most candles to trade, so that no other can pass where they all fail."""
    start = TimeRange.parse_timerange(config["timerange"]).startdt
    ranked = sorted(data, key=lambda p: (-(data[p]["date"] >= start).sum(), -len(data[p])))
    chosen = ranked[: max(SAMPLE_VALUES // (size.candles * size.columns), 1)]
    return {pair: frame for pair, frame in data.items() if pair in chosen}


def _windows(model: PPOModel, folds: list[Fold], scale: float) -> Iterator[Finding]:
    """`scale` is all pairs over those that were run."""
    loop, config = model.loop, model.loop.settings.training
    if model.frozen:
        for panel, split in {panel: (panel, split) for panel, split in reversed(folds)}.values():
            for data in panel:
                model.frozen.agent(data.spec, data.names, split.end)
        yield Finding(OK, "The frozen agents fit.")
        return
    reasons: list[TooEarlyError] = []
    found = trainable(folds, config, reasons.append)
    if reasons:
        yield Finding(NOTE, f"{count(len(reasons), 'window')} will stay flat. {reasons[-1]}")
    first, middle, last = (found[n] for n in (0, len(found) // 2, -1))
    for panel, split in (first, last):
        loop.check(panel.window(split, config))
    yield from (Finding(NOTE, line) for line in loop.checks or ())
    windows = len(found) if config.shared else round(len(found) * scale)
    yield time_finding(middle[0].window(middle[1], config), windows, loop.settings)
