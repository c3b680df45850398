"""The doctor: freqtrade's backtester as far as the signals, with no training and no exchange."""

import logging
import platform
from collections.abc import Iterator
from importlib import metadata

from freqtrade.constants import Config
from freqtrade.plugins.protectionmanager import ProtectionManager
from freqtrade.strategy import IStrategy
from packaging.requirements import Requirement
from pandas import DataFrame

from freqai_ppo.config.notes import surprises
from freqai_ppo.data.window import Fold, TooEarlyError, trainable
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.freqai.checks.rows import check_started
from freqai_ppo.freqai.checks.signals import naming_old_columns, place_of
from freqai_ppo.freqai.config import model_class
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.tools.command_line import plain_errors
from freqai_ppo.freqai.tools.diagnostic import NOTE, OK, PROBLEM, Diagnostic, Say, log_as_notes
from freqai_ppo.freqai.tools.doctor_data import (
    check_candles,
    check_exchange_limits,
    check_funding,
    traded_dates,
)
from freqai_ppo.freqai.tools.doctor_memory import FrameSize, check_memory, expected_size
from freqai_ppo.freqai.tools.open_backtest import OpenBacktest, open_backtest
from freqai_ppo.freqai.tools.unconnected import exchange_options
from freqai_ppo.text import count, listed
from freqai_ppo.workers.ray_driver import knock

SAMPLE_VALUES = 50_000_000  # candles times features, past which no further pair is run
# freqtrade's exit statuses
CRASH = 1
ERROR = 2
_NAMED_LIBRARIES = ("freqtrade", "stable-baselines3", "torch")


def examine(config: Config, say: Say) -> int:
    """Check a backtest, `say` each outcome, and return the status that it would end with."""
    try:
        with log_as_notes(say), plain_errors():
            for diagnostic in _check_all(config):
                say(diagnostic)
    except (UserError, TrainingError, OSError) as error:
        say(Diagnostic(PROBLEM, str(error)))
        return ERROR
    except Exception as error:
        text = f"The backtest fails with {error!r}"
        place = place_of(error)
        say(Diagnostic(PROBLEM, f"{text}\n{place}" if place else text))
        return CRASH
    say(Diagnostic(OK, "Nothing was found that stops the backtest."))
    return 0


def _check_all(config: Config) -> Iterator[Diagnostic]:
    """Yield the outcome of every check, and raise at the first fault that stops the backtest."""
    yield from _check_versions()
    _require_our_model(config)
    _require_history(config)
    logger.setLevel(logging.INFO)  # so that the model's remarks on the settings become notes
    with open_backtest(config) as first:
        logger.setLevel(logging.WARNING)
        backtesting = first.backtesting
        for strategy in backtesting.strategylist:  # several with --strategy-list
            is_first = strategy is first.strategy
            backtest = first if is_first else OpenBacktest.start(backtesting, strategy)
            yield from _check_setup(strategy, backtest.model)
            # Unlike `backtest.candles`, this also fails for missing funding and leverage tiers.
            candles, _ = backtesting.load_bt_data()
            yield from _check_run(candles, strategy, backtest.model)


def _check_versions() -> Iterator[Diagnostic]:
    """Name each library that is outside our requirements, or else the main ones' versions."""
    requirements = [Requirement(line) for line in metadata.requires("freqai-ppo") or []]
    all_met = True
    for requirement in requirements:
        if requirement.marker:  # it belongs to an extra
            continue
        version = metadata.version(requirement.name)
        if not requirement.specifier.contains(version, prereleases=True):
            all_met = False
            yield Diagnostic(NOTE, f"{requirement.name} is {version}. Install {requirement}.")
    if all_met:
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in _NAMED_LIBRARIES)
        yield Diagnostic(OK, f"Python {platform.python_version()}, {versions}.")


def _require_our_model(config: Config) -> None:
    """Raise unless the config's model is a `PPOModel`. Another would be made, and write files."""
    model = model_class(config)
    if not (model and issubclass(model, PPOModel)):
        raise UserError(
            f"--freqaimodel {config.get('freqaimodel')} is not found, or is no subclass of "
            "freqai_ppo.PPOModel. `freqai-ppo switch` and `init` both add PPOMultiproc."
        )


def _require_history(config: Config) -> None:
    """Raise where FreqAI would refuse the exchange, with the fix that its own message lacks."""
    has_history = exchange_options(config)["ohlcv_has_history"]
    if not (has_history or config["freqai"].get("override_exchange_checks")):
        name = config["exchange"]["name"]
        raise UserError(f"FreqAI refuses {name}. Set freqai.override_exchange_checks: true.")


def _check_setup(strategy: IStrategy, model: PPOModel) -> Iterator[Diagnostic]:
    """Check the settings, the exchange's limits and the stored data, with no feature made."""
    config = strategy.config
    settings = model.loop.settings
    if config.get("enable_protections"):
        ProtectionManager(config, strategy.protections)  # it refuses faulty ones
    for line in surprises(settings.freqai):
        yield Diagnostic(NOTE, line)
    if settings.rl.ray_address:
        knock(settings.rl.ray_address)
    yield Diagnostic(OK, f"The config suits {config['strategy']} and {config['freqaimodel']}.")

    pairs = strategy.dp.current_whitelist()
    yield from check_exchange_limits(strategy, settings)
    yield from check_candles(strategy, pairs)
    yield from check_funding(strategy, settings, pairs, model.loop.data_warnings)


def _check_run(
    candles: dict[str, DataFrame], strategy: IStrategy, model: PPOModel
) -> Iterator[Diagnostic]:
    """Run the strategy to its signals with no agent, then check the memory and the windows."""
    settings = model.loop.settings
    frame_size = expected_size(candles, strategy, settings)
    sample = _sample(candles, frame_size, strategy.config)
    with naming_old_columns(strategy):
        folds, frames = model.untrained(sample, strategy)
        model.loop.data_warnings.say()
        for pair, frame in frames.items():
            if not folds:
                check_started(strategy, pair, frame)
            strategy.ft_advise_signals(frame, {"pair": pair})

    features = max((len(data.names) for panel, _ in folds for data in panel), default=0)
    yield check_memory(frame_size, features, settings)
    text = f"The strategy runs to its signals on {listed(list(sample))}."
    if len(sample) < len(candles):
        text += f" The other {len(candles) - len(sample)} were not run."
    yield Diagnostic(OK, text)

    if model.frozen:
        # The first split of each panel
        for panel, split in dict(reversed(folds)).items():
            for data in panel:
                model.frozen.agent(data.spec, data.names, split.end)
        yield Diagnostic(OK, "The frozen agents fit.")
    else:
        yield from _check_windows(model, folds)


def _sample(
    candles: dict[str, DataFrame], frame_size: FrameSize, config: Config
) -> dict[str, DataFrame]:
    """Return the candles of as many pairs as can be run quickly, in the whitelist's order.

    They are the pairs with most candles to trade, so that no other can pass where they all fail.
    """
    first_traded, _ = traded_dates(config)

    def length(pair: str) -> tuple[int, int]:
        dates = candles[pair]["date"]
        return (dates >= first_traded).sum(), len(dates)

    most_pairs = max(SAMPLE_VALUES // (frame_size.candles * frame_size.columns), 1)
    chosen = sorted(candles, key=length, reverse=True)[:most_pairs]
    return {pair: frame for pair, frame in candles.items() if pair in chosen}


def _check_windows(model: PPOModel, folds: list[Fold]) -> Iterator[Diagnostic]:
    """Count the windows that can be trained, and check the features of the first and the last."""
    loop = model.loop
    training = loop.settings.training
    too_early: list[TooEarlyError] = []
    trainable_folds = trainable(folds, training, too_early.append)
    if too_early:
        yield Diagnostic(NOTE, f"{count(len(too_early), 'window')} will stay flat. {too_early[-1]}")
    for panel, split in (trainable_folds[0], trainable_folds[-1]):
        loop.check(panel.window(split, training))
    for line in loop.checks or ():
        yield Diagnostic(NOTE, line)
    yield Diagnostic(OK, f"These pairs give {count(len(trainable_folds), 'window')} to train.")
