"""From another FreqAI model's strategy and config, to the new files that run them with ours."""

import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from freqtrade.constants import USERPATH_STRATEGIES, Config
from freqtrade.misc import deep_merge_dicts
from freqtrade.plugins.pairlist.pairlist_helpers import expand_pairlist
from freqtrade.resolvers import StrategyResolver
from freqtrade.strategy import IStrategy

from freqai_ppo.config.overlay import Change, changes_for, nested
from freqai_ppo.config.settings import read_settings
from freqai_ppo.errors import UserError
from freqai_ppo.files import relative
from freqai_ppo.freqai.checks.source import is_users, is_users_file, place_of_member
from freqai_ppo.freqai.config import (
    as_written,
    check_early,
    folders_of,
    market_sides,
    model_class,
)
from freqai_ppo.freqai.market import rules_of, stored_candles, stored_pairs
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.tools.offline import plain_errors
from freqai_ppo.freqai.tools.subclass import Subclass, subclass_of
from freqai_ppo.market.candles import seconds_of

MODEL = "PPOMultiproc"
WINDOWS, LONGEST = 8, 730  # the windows and days of the backtest that is suggested


@dataclass(frozen=True)
class Switch:
    name: str
    config: Path  # the overlay's
    overlay: dict[str, Any]
    files: dict[Path, str]
    replaced: list[str]
    lost: list[str]


def load_strategy(config: Config) -> IStrategy:
    check_early(config)
    with plain_errors():
        try:
            return StrategyResolver.load_strategy(deepcopy(config))
        except ImportError as error:  # how freqtrade refuses a strategy's settings
            raise UserError(str(error)) from error


def switch_of(strategy: IStrategy, config: Config, flags: dict[str, Any]) -> Switch:
    """`config` is as it was before the strategy was loaded. Nothing is written."""
    if is_users(strategy.populate_any_indicators):
        raise UserError(
            f"freqtrade no longer runs {place_of_member(strategy, 'populate_any_indicators')}\n"
            "Move its features to the feature_engineering_* methods first."
        )
    if "-" in flags["config"]:
        raise UserError("The new config includes yours, so that must be a file. Name it with -c.")
    user_data = Path(config["user_data_dir"])
    new = subclass_of(strategy, user_data / USERPATH_STRATEGIES)
    file = user_data / USERPATH_STRATEGIES / f"{new.name}.py"
    if file.resolve() == Path(strategy.__file__).resolve():
        raise UserError(f"The subclass would be written to your own {file.name}. Rename that file.")

    model, written = model_class(config), as_written(config)
    is_ours = issubclass(model or object, PPOModel)
    changes = [
        Change(
            "freqaimodel", config.get("freqaimodel"), model.__name__ if model and is_ours else MODEL
        ),
        *_outside_freqai(config, new),
        *(c._replace(path=f"freqai.{c.path}") for c in changes_for(written, tuned_for_us=is_ours)),
    ]
    overlay = {
        "add_config_files": [relative(Path(path), user_data) for path in flags["config"]],
        "strategy": new.name,
        **{key: flags[key] for key in ("timeframe", "freqaimodel_path") if flags[key]},
        **nested(changes),
    }
    read_settings(deep_merge_dicts(deepcopy(overlay["freqai"]), written))
    folders_of(config | {"freqai": overlay["freqai"]})

    path = user_data / f"config-{new.name}.json"
    files = {file: new.source, path: _json(overlay)}
    if tuned := strategy.load_params_from_file():  # freqtrade finds it by the strategy's file
        files[file.with_suffix(".json")] = _json(tuned | {"strategy_name": new.name})
    replaced = [*new.replaced, *(str(change) for change in changes if change.old != change.new)]
    lost = [*new.lost, *(() if is_ours else _own_reward(model))]
    return Switch(new.name, path, overlay, files, replaced, lost)


def lacks_model(config: Config, name: str) -> bool:
    model = model_class(config | {"freqaimodel": name})
    if model and not issubclass(model, PPOModel):
        raise UserError(f"You have a model named {name}, which is the name of ours. Rename yours.")
    return not model


def unknown_to_agent(strategy: IStrategy) -> list[str]:
    """Of a strategy that is switched."""

    def described(name: str) -> str:
        if name == "minimal_roi":
            return f"{name} {json.dumps(strategy.minimal_roi)}"
        place = place_of_member(strategy, name)
        return f"{name} ({place.file.name}:{place.line})" if place else name

    staking = ["custom_stake_amount"] * is_users(strategy.custom_stake_amount)
    return list(map(described, (*rules_of(strategy), *staking)))


def dates_for(strategy: IStrategy) -> tuple[str, list[str]]:
    """A timerange to try first, and what to download if the stored candles are too few."""
    config, freqai = strategy.config, strategy.config["freqai"]
    features, kind = freqai["feature_parameters"], config["candle_type_def"]
    timeframes = list(dict.fromkeys([strategy.timeframe, *features["include_timeframes"]]))
    warm_up = max(strategy.startup_candle_count, *features["indicator_periods_candles"])
    warming = timedelta(seconds=warm_up * max(map(seconds_of, timeframes)))
    before = timedelta(days=freqai["train_period_days"] + 1) + warming
    length = timedelta(days=min(max(WINDOWS * freqai["backtest_period_days"], 1), LONGEST))
    for pair in expand_pairlist(config["exchange"]["pair_whitelist"], stored_pairs(config))[:1]:
        if len(dates := stored_candles(strategy, pair, strategy.timeframe, kind)["date"]):
            first, last = (dates.iat[0] + before).floor("D"), dates.iat[-1].floor("D")
            if first < last:
                return f"{max(first, last - length):%Y%m%d}-{last:%Y%m%d}", []
    today = datetime.now(UTC)
    download = ["-t", *timeframes, "--timerange", f"{today - length - before:%Y%m%d}-"]
    return f"{today - length:%Y%m%d}-{today:%Y%m%d}", download


def _outside_freqai(config: Config, new: Subclass) -> Iterator[Change]:
    identifier, original = config["freqai"]["identifier"], config["original_config"]
    yield Change("freqai.identifier", identifier, f"{identifier}-{new.name}", "your models stay")
    for key in (key for key in new.attributes if key in original):  # it would win over the class
        yield Change(key, original[key], new.attributes[key])
    for block in market_sides(config, new.orders):
        yield Change(
            f"{block}.price_side", config[block]["price_side"], "other", "for market orders"
        )


def _own_reward(model: type | None) -> Iterator[str]:
    place = place_of_member(getattr(model, "MyRLEnv", None), "calculate_reward")
    if place and is_users_file(place.file):
        yield f"Your reward. Ours is log return after costs: see docs/switching.md.\n  {place}"


def _json(value: object) -> str:
    return json.dumps(value, indent=4) + "\n"
