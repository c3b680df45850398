"""From a plain or a FreqAI strategy and its config, to the new files that run them with ours."""

import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from freqtrade.constants import USERPATH_STRATEGIES, Config
from freqtrade.plugins.pairlist.pairlist_helpers import expand_pairlist
from freqtrade.resolvers import StrategyResolver
from freqtrade.strategy import IStrategy

from freqai_ppo.config.fields import merged
from freqai_ppo.config.overlay import Change, changes_for, nested
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError
from freqai_ppo.files import relative
from freqai_ppo.freqai.config import (
    as_written,
    check_early,
    folders_of,
    market_sides,
    model_class,
)
from freqai_ppo.freqai.market import stored_candles, stored_pairs, warm_up_candles
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.rules import rules_of
from freqai_ppo.freqai.tools.command_line import plain_errors, require_freqai
from freqai_ppo.freqai.tools.plain import freqai_block, is_plain, rule_subclass
from freqai_ppo.freqai.tools.subclass import Subclass, source_of, subclass_of
from freqai_ppo.freqai.users_code import is_users, is_users_file, place_of_member
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.exits import UNREACHABLE_ROI

MODEL = "PPOMultiproc"
# By an exit's setting, the part of hyperopt's parameter file that would win over the class
_EXIT_SPACES = {"minimal_roi": "roi", "trailing_stop": "trailing"}
# The length of the first backtest that is suggested
_SUGGESTED_WINDOWS = 8
_MOST_SUGGESTED_DAYS = 730


@dataclass(frozen=True)
class SwitchPlan:
    """The files that switch a strategy to our agent, and what the user is told of them."""

    name: str  # of the new strategy
    config: Path  # of the new config, which includes the user's
    overlay: dict[str, Any]  # that config's content
    files: dict[Path, str]  # all that is to be written
    replaced: list[str]
    exits: list[str]  # each that is turned off, and how to get it back
    lost: list[str]


def load_strategy(config: Config) -> IStrategy:
    """Load the config's strategy as freqtrade does, and leave the config as it is."""
    check_early(config)
    with plain_errors():
        try:
            return StrategyResolver.load_strategy(deepcopy(config))
        except ImportError as error:  # how freqtrade refuses a strategy's settings
            raise UserError(str(error)) from error


def plan_switch(strategy: IStrategy, config: Config, flags: dict[str, Any]) -> SwitchPlan:
    """Return the subclass and the config that run a strategy with our agent. Nothing is written.

    `config` is as it was before the strategy was loaded, and `flags` are the command line's.
    """
    if is_users(strategy.populate_any_indicators):
        raise UserError(
            f"freqtrade no longer runs {place_of_member(strategy, 'populate_any_indicators')}\n"
            "Move its features to the feature_engineering_* methods first."
        )
    if "-" in flags["config"]:
        raise UserError("The new config includes yours, so that must be a file. Name it with -c.")
    user_data = Path(config["user_data_dir"])
    if is_plain(strategy):
        subclass = rule_subclass(strategy)
        added = {"timeframe": strategy.timeframe, "freqai": freqai_block(strategy)}
        config = merged(config, added, {"original_config": added})
    else:
        require_freqai(config)
        subclass = subclass_of(strategy)
        added = {}
    strategy_file = user_data / USERPATH_STRATEGIES / f"{subclass.name}.py"
    source = source_of(subclass, strategy, strategy_file.parent)
    if strategy_file.resolve() == Path(strategy.__file__).resolve():
        raise UserError(
            f"The subclass would be written to your own {strategy_file.name}. Rename that file."
        )

    model = model_class(config)
    our_model = model.__name__ if model and issubclass(model, PPOModel) else None
    changes = list(_config_changes(config, subclass, our_model))
    overlay = {
        "add_config_files": [relative(Path(path), user_data) for path in flags["config"]],
        "strategy": subclass.name,
        **{key: flags[key] for key in ("timeframe", "freqaimodel_path") if flags[key]},
        **merged(added, nested(changes)),
    }
    # These two raise if the new config would be refused.
    read_settings(merged(as_written(config), overlay["freqai"]))
    folders_of(merged(config, overlay))

    config_file = user_data / f"config-{subclass.name}.json"
    files = {strategy_file: source, config_file: _json(overlay)}
    tuned = strategy.load_params_from_file()
    if tuned:  # freqtrade finds hyperopt's parameters by the strategy's file and class name
        spaces = tuned.get("params", {})
        dropped = () if added else _EXIT_SPACES.values()  # a rule keeps its exits
        kept = {name: values for name, values in spaces.items() if name not in dropped}
        copied = tuned | {"strategy_name": subclass.name, "params": kept}
        files[strategy_file.with_suffix(".json")] = _json(copied)
    exits = list(_exit_lines(subclass, config, tuned.get("params", {})))
    replaced = subclass.replaced + [str(change) for change in changes if change.old != change.new]
    lost = subclass.lost if our_model else subclass.lost + _lost_reward(model)
    return SwitchPlan(subclass.name, config_file, overlay, files, replaced, exits, lost)


def _config_changes(config: Config, subclass: Subclass, our_model: str | None) -> Iterator[Change]:
    """Yield each key that the new config sets. `our_model` names a `PPOModel` already in use."""
    yield Change("freqaimodel", config.get("freqaimodel"), our_model or MODEL)
    identifier = config["freqai"]["identifier"]
    if identifier != subclass.name:
        new_identifier = f"{identifier}-{subclass.name}"
        yield Change("freqai.identifier", identifier, new_identifier, "your models stay")
    for key, value in subclass.attributes.items():
        if key in config["original_config"]:  # it would win over the class
            yield Change(key, config["original_config"][key], value)
    for key, value in subclass.exit_settings.items():
        if key in config["original_config"]:
            written = config["original_config"][key]
            # A config cannot take steps out of the table of a config that it includes.
            off = dict.fromkeys(written, UNREACHABLE_ROI) if key == "minimal_roi" else value
            yield Change(key, written, off)
    for block in market_sides(config, subclass.orders):
        side = config[block]["price_side"]
        yield Change(f"{block}.price_side", side, "other", "for market orders")
    for change in changes_for(as_written(config), tuned_for_us=our_model is not None):
        yield change._replace(path=f"freqai.{change.path}")


def _exit_lines(subclass: Subclass, config: Config, tuned: dict[str, Any]) -> Iterator[str]:
    """Yield each exit that is turned off, with what to do to get it back."""
    for name in (*subclass.exit_settings, *subclass.exit_callbacks):
        if name in config["original_config"]:
            step = f"delete that key from config-{subclass.name}.json"
        elif _EXIT_SPACES.get(name) in tuned:
            step = f'copy "{_EXIT_SPACES[name]}" from your parameter file to {subclass.name}.json'
        else:
            step = f"delete its line in {subclass.name}.py"
        yield f"{name}. To get it back, {step}."


def _lost_reward(model: type | None) -> list[str]:
    """Return the entry for a reward that the user wrote for another model, if there is one."""
    place = place_of_member(getattr(model, "MyRLEnv", None), "calculate_reward")
    if place and is_users_file(place.file):
        return [f"Your reward. Ours is log return after costs: see docs/switching.md.\n  {place}"]
    return []


def _json(value: object) -> str:
    return json.dumps(value, indent=4) + "\n"


def lacks_model(config: Config, name: str) -> bool:
    """Say whether our model's file must still be added. Raise if another model has its name."""
    model = model_class(config | {"freqaimodel": name})
    if model and not issubclass(model, PPOModel):
        raise UserError(f"You have a model named {name}, which is the name of ours. Rename yours.")
    return model is None


def unknown_to_agent(strategy: IStrategy) -> list[str]:
    """Describe each rule that a switched strategy keeps and the agent does not learn."""
    descriptions = []
    for name in rules_of(strategy):
        place = place_of_member(strategy, name)
        descriptions.append(f"{name} ({place.file.name}:{place.line})" if place else name)
    return descriptions


def suggested_timerange(strategy: IStrategy) -> tuple[str, list[str]]:
    """Return a timerange to try first, and the flags that download its candles, if need be."""
    config = strategy.config
    freqai = config["freqai"]
    included = freqai["feature_parameters"]["include_timeframes"]
    timeframes = list(dict.fromkeys([strategy.timeframe, *included]))
    warm_up = timedelta(seconds=warm_up_candles(strategy) * max(map(seconds_of, timeframes)))
    lead_time = warm_up + timedelta(days=freqai["train_period_days"] + 1)
    days = max(_SUGGESTED_WINDOWS * freqai["backtest_period_days"], 1)
    length = timedelta(days=min(days, _MOST_SUGGESTED_DAYS))

    pairs = expand_pairlist(config["exchange"]["pair_whitelist"], stored_pairs(config))
    if pairs:
        candles = stored_candles(strategy, pairs[0], strategy.timeframe, config["candle_type_def"])
        if not candles.empty:
            earliest = (candles["date"].iat[0] + lead_time).floor("D")
            end = candles["date"].iat[-1].floor("D")
            if earliest < end:
                return f"{max(earliest, end - length):%Y%m%d}-{end:%Y%m%d}", []

    today = datetime.now(UTC)
    download = ["-t", *timeframes, "--timerange", f"{today - length - lead_time:%Y%m%d}-"]
    return f"{today - length:%Y%m%d}-{today:%Y%m%d}", download
