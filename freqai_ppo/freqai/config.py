"""Reading freqtrade's config, before FreqAI's base classes do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from freqtrade.constants import Config
from freqtrade.exceptions import OperationalException
from freqtrade.strategy import IStrategy

from freqai_ppo.errors import TrainingError, UserError
from freqai_ppo.settings import Settings, notes_on_unused, read_settings
from freqai_ppo.training.window import Terms

logger = logging.getLogger("freqai_ppo")

# The base class indexes these, and freqtrade's schema fills them in only inside an `rl_config`.
_NEEDED = {"model_type": "PPO", "policy_type": "MlpPolicy", "model_reward_parameters": {}}
# The schema's defaults for these suit the stock learner, and must not pass for the user's wish.
_STOCK_DEFAULTS = {"cpu_count": 1, "net_arch": [128, 128], "max_training_drawdown_pct": 0.02}


def load_settings(config: Config) -> Settings:
    freqai = config["freqai"]
    written = config.get("original_config", config).get("freqai", {}).get("rl_config", {})
    rl_config: dict[str, Any] = freqai.setdefault("rl_config", {})
    own = {
        key: value
        for key, value in rl_config.items()
        if key in written or key not in _STOCK_DEFAULTS or value != _STOCK_DEFAULTS[key]
    }
    settings = read_settings(freqai | {"rl_config": own})
    for note in notes_on_unused(freqai | {"rl_config": own}):
        logger.info(note)
    rl_config.update(_NEEDED | rl_config)
    return settings


def terms_of(pair: str, strategy: IStrategy, *, live: bool) -> Terms:
    config = strategy.config
    fee = config.get("fee")
    if fee is None:
        # The backtester charges every pair the first pair's fee.
        symbol = pair if live else strategy.dp.current_whitelist()[0]
        exchange = strategy.dp._exchange
        assert exchange
        fee = max(exchange.get_fee(symbol, taker_or_maker=side) for side in ("taker", "maker"))
    mode = str(config.get("trading_mode", "spot"))
    actions = 3 if strategy.can_short and mode != "spot" else 2
    return Terms(pair, config["timeframe"], mode, float(fee), actions)


@contextmanager
def stopping_freqtrade() -> Iterator[None]:
    """Our errors, as the one exception that freqtrade prints plainly and exits non-zero on."""
    try:
        yield
    except (UserError, TrainingError) as error:
        raise OperationalException(str(error)) from error
