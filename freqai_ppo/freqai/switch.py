"""From another FreqAI model's strategy and config, to the new files that run them with ours."""

import json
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
from freqai_ppo.freqai.config import as_written, market_sides, model_class, models_folder
from freqai_ppo.freqai.market import rules_of, stored_candles, stored_pairs
from freqai_ppo.freqai.model import PPOModel
from freqai_ppo.freqai.offline import plain_errors
from freqai_ppo.freqai.source import is_users, is_users_file, place_of_member
from freqai_ppo.freqai.strategy import AgentStrategy
from freqai_ppo.freqai.subclass import subclass_of
from freqai_ppo.market.candles import seconds_of

MODEL = "PPOMultiproc"
WINDOWS = 8  # of the backtest that is suggested


@dataclass(frozen=True)
class Switch:
    name: str
    config: Path  # the overlay's
    overlay: dict[str, Any]
    files: dict[Path, str]
    replaced: list[str]
    lost: list[str]


def load_strategy(config: Config) -> IStrategy:
    with plain_errors():
        try:
            return StrategyResolver.load_strategy(deepcopy(config))
        except ImportError as error:  # how freqtrade refuses a strategy's settings
            raise UserError(str(error)) from error


def switch_of(strategy: IStrategy, config: Config, paths: list[str]) -> Switch:
    """`config` is as it was before the strategy was loaded. Nothing is written."""
    if is_users(strategy.populate_any_indicators):
        raise UserError(
            f"freqtrade no longer runs {place_of_member(strategy, 'populate_any_indicators')}\n"
            "Move its features to the feature_engineering_* methods first."
        )
    if "-" in paths:
        raise UserError(
            "The overlay includes your config, so that must be a file. Name it with -c."
        )
    user_data = Path(config["user_data_dir"])
    new = subclass_of(strategy, user_data / USERPATH_STRATEGIES)
    model, written = model_class(config), as_written(config)
    is_ours = issubclass(model or object, PPOModel)
    changes = [
        Change(
            "freqaimodel",
            config.get("freqaimodel"),
            config["freqaimodel"] if is_ours else MODEL,
            "",
        ),
        *_outside_freqai(strategy, config, new.attributes),
        *(c._replace(path=f"freqai.{c.path}") for c in changes_for(written, tuned_for_us=is_ours)),
    ]
    overlay = {
        "add_config_files": [relative(Path(path), user_data) for path in paths],
        "strategy": new.name,
        **nested(changes),
    }
    if config.get("timeframe") != config["original_config"].get("timeframe"):  # it was a flag
        overlay["timeframe"] = config["timeframe"]
    read_settings(deep_merge_dicts(deepcopy(overlay["freqai"]), written))
    models_folder(config | {"freqai": overlay["freqai"]})

    file, path = (
        user_data / USERPATH_STRATEGIES / f"{new.name}.py",
        user_data / f"config-{new.name}.json",
    )
    files = {file: new.source, path: _json(overlay)}
    if tuned := strategy.load_params_from_file():  # freqtrade finds it by the strategy's file
        files[file.with_suffix(".json")] = _json(tuned | {"strategy_name": new.name})
    replaced = [*new.replaced, *(str(change) for change in changes if change.old != change.new)]
    return Switch(
        new.name, path, overlay, files, replaced, [*new.lost, *_own_model(model, is_ours)]
    )


def unknown_to_agent(strategy: IStrategy) -> list[str]:
    """Of a strategy that is switched."""
    staking = ["custom_stake_amount"] * is_users(strategy.custom_stake_amount)
    return [
        f"{name} ({place.file.name}:{place.line})"
        if (place := place_of_member(strategy, name))
        else name
        for name in (*rules_of(strategy), *staking)
    ]


def dates_for(strategy: IStrategy) -> tuple[str, list[str]]:
    """A timerange to try first, and what to download if the stored candles are too few."""
    config, freqai = strategy.config, strategy.config["freqai"]
    features = freqai["feature_parameters"]
    timeframes = list(dict.fromkeys([strategy.timeframe, *features["include_timeframes"]]))
    longest = max(map(seconds_of, timeframes))
    warm_up = max(strategy.startup_candle_count, *features.get("indicator_periods_candles", [0]))
    before = timedelta(days=freqai["train_period_days"] + 1, seconds=longest * warm_up)
    length = timedelta(days=max(WINDOWS * freqai["backtest_period_days"], 1))
    for pair in expand_pairlist(config["exchange"]["pair_whitelist"], stored_pairs(config))[:1]:
        dates = stored_candles(strategy, pair, strategy.timeframe, config["candle_type_def"])[
            "date"
        ]
        if len(dates) and (last := dates.iat[-1].floor("D")) > (
            first := (dates.iat[0] + before).floor("D")
        ):
            return f"{max(first, last - length):%Y%m%d}-{last:%Y%m%d}", []
    today = datetime.now(UTC)
    return f"{today - length:%Y%m%d}-{today:%Y%m%d}", [
        "-t",
        *timeframes,
        "--timerange",
        f"{today - length - before:%Y%m%d}-",
    ]


def _outside_freqai(
    strategy: IStrategy, config: Config, attributes: dict[str, Any]
) -> list[Change]:
    identifier, original = config["freqai"]["identifier"], config["original_config"]
    default = strategy.order_types == IStrategy.order_types and "order_types" not in original
    orders = AgentStrategy.order_types if default else strategy.order_types
    return [
        Change(
            "freqai.identifier", identifier, f"{identifier}-ppo", "your models stay as they are"
        ),
        *(
            Change(key, original[key], value, "")
            for key, value in attributes.items()
            if key in original
        ),
        *(
            Change(f"{block}.price_side", config[block]["price_side"], "other", "for market orders")
            for block in market_sides(config, orders)
        ),
    ]


def _own_model(model: type | None, is_ours: bool) -> list[str]:
    place = (
        None if is_ours else place_of_member(getattr(model, "MyRLEnv", None), "calculate_reward")
    )
    if not place or not is_users_file(place.file):
        return []
    return [f"Your reward. Ours is log return after costs; docs/switching.md ports one:\n  {place}"]


def _json(value: object) -> str:
    return json.dumps(value, indent=4, ensure_ascii=False) + "\n"
