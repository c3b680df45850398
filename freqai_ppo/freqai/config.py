"""Reading freqtrade's config, before FreqAI's base classes do."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import freqtrade
from freqtrade.config_schema import CONF_SCHEMA
from freqtrade.constants import Config
from freqtrade.exceptions import OperationalException
from freqtrade.misc import is_path_in_dir

from freqai_ppo.config.keys import notes_on_unused
from freqai_ppo.config.settings import OwnCode, Settings, read_settings
from freqai_ppo.data.columns import Naming
from freqai_ppo.errors import TrainingError, UserError, logger
from freqai_ppo.text import printable
from freqai_ppo.workers.ray_pool import require_ray

NEWEST_TESTED = "2026.11"  # raise it once `make test-newest` passes on a later one
# The base class indexes these, and freqtrade's schema fills them in only inside an `rl_config`.
_NEEDED = {"model_type": "PPO", "policy_type": "MlpPolicy", "model_reward_parameters": {}}


def load_settings(config: Config, code: OwnCode) -> Settings:
    freqai = config["freqai"]
    written = config.get("original_config", config).get("freqai", {})
    own = _as_written(freqai, written, CONF_SCHEMA["definitions"]["freqai"])  # type: ignore[index]
    settings = read_settings(own, code)
    features = freqai["feature_parameters"]
    if not features.get("indicator_periods_candles"):
        raise UserError(
            "feature_parameters.indicator_periods_candles is missing. FreqAI needs one period or "
            "more there, such as [12], even if no feature uses it."
        )
    if settings.rl.ray_address:
        require_ray()
    if warning := untested_release():
        logger.warning(warning)
    for note in (*notes_on_unused(own), *settings.notes):
        logger.info(note)
    freqai["rl_config"] = _NEEDED | freqai.get("rl_config", {})
    return settings


def models_folder(config: Config) -> Path:
    """FreqAI checks this too, but only after we have read and repaired files there."""
    models, identifier = Path(config["user_data_dir"]) / "models", config["freqai"]["identifier"]
    if not is_path_in_dir(models / str(identifier), models):
        raise UserError(
            f'freqai.identifier is "{printable(str(identifier))}", which leads out of {models}. '
            "Use a plain name."
        )
    return models / str(identifier)


def untested_release(release: str = freqtrade.__version__) -> str | None:
    """A development build's name begins with the release that it leads to."""
    found, tested = (tuple(map(int, re.findall(r"\d+", r)[:2])) for r in (release, NEWEST_TESTED))
    if found <= tested:
        return None
    return f"freqai-ppo is tested up to freqtrade {NEWEST_TESTED}, not on {release}. Dry-run first."


def naming_of(config: Config) -> Naming:
    features = config["freqai"]["feature_parameters"]
    return Naming(
        correlated=tuple(features["include_corr_pairlist"]),
        timeframes=tuple(features["include_timeframes"]),
        periods=tuple(features["indicator_periods_candles"]),
        traded=tuple(config["exchange"]["pair_whitelist"]),
    )


@contextmanager
def stopping_freqtrade() -> Iterator[None]:
    """Our errors, as the one exception that freqtrade prints plainly and exits non-zero on."""
    try:
        yield
    except (UserError, TrainingError) as error:
        raise OperationalException(str(error)) from error
    except OSError as error:
        raise OperationalException(
            f"A file cannot be read or written: {error}. If the disk is full, free some space and "
            "run again: finished windows are kept."
        ) from error


def _as_written(block: Mapping[str, Any], written: Any, schema: Any) -> dict[str, Any]:
    """Without the defaults of freqtrade's schema, which suit the stock learner."""
    own = {}
    for key, value in block.items():
        rule = schema.get("properties", {}).get(key, {})
        if isinstance(value, dict):
            own[key] = _as_written(value, written.get(key) or {}, rule)
        elif key in written or "default" not in rule or value != rule["default"]:
            own[key] = value
    return own
