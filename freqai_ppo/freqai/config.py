"""Reading freqtrade's config, before FreqAI's base classes do."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import freqtrade
from freqtrade.config_schema import CONF_SCHEMA
from freqtrade.configuration import TimeRange
from freqtrade.constants import Config
from freqtrade.enums import TRADE_MODES, RunMode
from freqtrade.exceptions import OperationalException
from freqtrade.resolvers.freqaimodel_resolver import FreqaiModelResolver

from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import notes_on_unused
from freqai_ppo.config.limits import MOST_WINDOWS
from freqai_ppo.config.notes import strangers_line, surprises
from freqai_ppo.config.settings import CustomCode, Settings, read_settings
from freqai_ppo.data.columns import Naming
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.freqai.internals import find_class
from freqai_ppo.market.candles import DAY
from freqai_ppo.storage.folders import Folders
from freqai_ppo.workers.ray_pool import require_ray

NEWEST_TESTED = "2026.11"  # raise it once `make test-newest` passes on a later one
# The base class indexes these, and freqtrade's schema fills them in only inside an `rl_config`.
_NEEDED = {"model_type": "PPO", "policy_type": "MlpPolicy", "model_reward_parameters": {}}
OURS = "from_freqai_ppo"  # a key of the configs that our own commands load
_DATED = (RunMode.BACKTEST, RunMode.HYPEROPT, RunMode.PLOT)  # these need a timerange


def load_settings(config: Config, code: CustomCode) -> Settings:
    """Check the config's `freqai` block, log what is notable in it, and return its settings.

    The config gains the keys that FreqAI's base class needs, and loses the API's secrets.
    """
    written = as_written(config)
    settings = read_settings(written, code)
    check_early(config)
    hide_api_secrets(config)
    if settings.rl.ray_address:
        require_ray()

    for warning in filter(None, (untested_release(), strangers_line(written))):
        logger.warning(warning)
    notes = [*notes_on_unused(written), *settings.notes]
    if config.get("runmode") in TRADE_MODES:
        notes += surprises(settings.freqai)
    for note in notes:
        logger.info(note)

    rl_config = config["freqai"].get("rl_config", {})
    given = {key: value for key, value in rl_config.items() if value is not None}
    config["freqai"]["rl_config"] = _NEEDED | given
    return settings


def hide_api_secrets(config: Config) -> None:
    """Blank the API's keys in the copy of the config that freqtrade puts into a result.

    freqtrade blanks only the password. A backtest from FreqUI cannot do without the keys, so
    keeping them in another file is not enough.
    """
    server = lookup(config, "original_config.api_server") or {}
    for key in server.keys() & {"jwt_secret_key", "ws_token"}:
        server[key] = "REDACTED"


def check_early(config: Config) -> None:
    """Check the two keys by which freqtrade loads candles, before it makes the model."""
    if not lookup(config, "freqai.enabled"):
        return
    periods = lookup(config, "freqai.feature_parameters.indicator_periods_candles")
    if not periods:
        raise UserError(
            "feature_parameters.indicator_periods_candles is missing. FreqAI needs one period or "
            "more there, such as [12], even if no feature uses it."
        )
    days = config["freqai"].get("train_period_days") or None  # freqtrade's default is 0
    read_settings(
        {"train_period_days": days, "feature_parameters": {"indicator_periods_candles": periods}}
    )


def is_analysis(config: Config) -> bool:
    """Say whether this is an inner backtest of `lookahead-analysis` or `recursive-analysis`."""
    return config.get("runmode") == RunMode.UTIL_NO_EXCHANGE


def ends_with_process() -> bool:
    """Say whether the process ends with this backtest. FreqUI's server runs each in a thread."""
    return threading.current_thread() is threading.main_thread()


def folders_of(config: Config) -> Folders:
    """Return the identifier's folders, or refuse an identifier that names none."""
    return Folders.of(Path(config["user_data_dir"]), config["freqai"].get("identifier"))


def check_timerange(config: Config) -> None:
    """Refuse a timerange that lacks an end: FreqAI would count windows from 1970, or for ever."""
    if config.get("runmode") in TRADE_MODES or config.get("freqai_backtest_live_models"):
        return
    if not config.get("timerange") and config.get("runmode") not in _DATED:
        return  # a notebook may set one later
    dates = TimeRange.parse_timerange(config.get("timerange"))
    if not (dates.startts and dates.stopts):
        raise UserError(
            f"The timerange has no {'end' if dates.startts else 'start'}. FreqAI needs a "
            "--timerange with both ends, such as 20240101-20240701."
        )
    check_windows(dates.stopts - dates.startts, config["freqai"]["backtest_period_days"])


def dates_of(timerange: str | None) -> tuple[datetime | None, datetime | None]:
    """Return the start and the end of a timerange as freqtrade writes it. Either may be open."""
    try:
        dates = TimeRange.parse_timerange(timerange)
    except (OperationalException, ValueError, TypeError) as error:
        raise UserError(
            f'timerange is {timerange!r}. Write it like "20240101-20240701".'
        ) from error
    return dates.startdt, dates.stopdt


def check_windows(seconds: float, days: float) -> None:
    """Refuse a `backtest_period_days` that cuts so many seconds into too many windows."""
    windows = seconds / (days * DAY) if days > 0 else 0
    if windows > MOST_WINDOWS:
        raise UserError(
            f"backtest_period_days is {days:g}, which cuts the timerange into {windows:,.0f} "
            f"windows. The limit is {MOST_WINDOWS:,}. Raise it."
        )


def as_written(config: Config) -> dict[str, Any]:
    """Return the `freqai` block, without the defaults of freqtrade's schema."""
    written = config.get("original_config", config).get("freqai", {})
    definitions: Any = CONF_SCHEMA["definitions"]
    return _without_defaults(config["freqai"], written, definitions["freqai"])


def market_sides(config: Config, orders: Mapping[str, Any]) -> list[str]:
    """Return the pricing blocks whose side freqtrade refuses for these order types."""
    return [
        f"{kind}_pricing"
        for kind, taken in (("entry", "ask"), ("exit", "bid"))
        if orders.get(kind) == "market"
        and f"{kind}_pricing" in config
        and config[f"{kind}_pricing"].get("price_side") not in ("other", taken)
    ]


def untested_release(release: str = freqtrade.__version__) -> str | None:
    """Return a warning if this freqtrade is newer than any that the tests have run on."""
    if _year_and_month(release) <= _year_and_month(NEWEST_TESTED):
        return None
    return f"freqai-ppo is tested up to freqtrade {NEWEST_TESTED}, not on {release}. Dry-run first."


def model_class(config: Config) -> type | None:
    """Return the model's class that freqtrade would load, without making an instance of it."""
    resolver = FreqaiModelResolver
    for folder in filter(Path.is_dir, resolver.build_search_paths(config, resolver.user_subdir)):
        model = find_class(resolver, folder, config.get("freqaimodel", ""))
        if model:
            return model
    return None


def naming_of(config: Config) -> Naming:
    """Return what FreqAI builds column names from under this config."""
    features = config["freqai"]["feature_parameters"]
    return Naming(
        correlated=tuple(features["include_corr_pairlist"]),
        timeframes=tuple(features["include_timeframes"]),
        periods=tuple(features["indicator_periods_candles"]),
        traded=tuple(config["exchange"]["pair_whitelist"]),
    )


@contextmanager
def stopping_freqtrade() -> Iterator[None]:
    """Raise our errors as the one exception that freqtrade prints plainly and exits non-zero on."""
    try:
        yield
    except (UserError, TrainingError) as error:
        raise OperationalException(str(error)) from error
    except OSError as error:
        raise OperationalException(str(file_trouble(error))) from error


def file_trouble(error: OSError) -> UserError:
    """Return the error for a file that cannot be read or written, with its likeliest fix."""
    return UserError(
        f"A file cannot be read or written: {error}. If the disk is full, free some space and "
        "run again: finished windows are kept."
    )


def _year_and_month(release: str) -> list[int]:
    """Return a release's first two numbers. A development build has those that it leads to."""
    return [int(number) for number in re.findall(r"\d+", release)[:2]]


def _without_defaults(block: Mapping[str, Any], written: Any, schema: Any) -> dict[str, Any]:
    """Return a block without the keys that only freqtrade's schema has filled in."""
    kept = {}
    for key, value in block.items():
        rule = schema.get("properties", {}).get(key, {})
        if isinstance(value, dict):
            kept[key] = _without_defaults(value, written.get(key) or {}, rule)
        elif key in written or "default" not in rule or value != rule["default"]:
            kept[key] = value
    return kept
