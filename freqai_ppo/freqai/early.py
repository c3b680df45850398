"""A first backtest's workers do their imports while freqtrade loads candles on one core."""

import sys
from contextlib import suppress

from freqtrade.constants import Config

from freqai_ppo.config.fields import lookup
from freqai_ppo.config.settings import Settings, read_settings
from freqai_ppo.errors import UserError
from freqai_ppo.freqai.config import as_written, ends_with_process, folders_of, is_backtest
from freqai_ppo.storage.store import Store
from freqai_ppo.workers.pool import Pool
from freqai_ppo.workers.sharing import Named

_LOAD = Named("freqai_ppo.training.member:load")
_started: list[tuple[Pool, list[str]]] = []  # with the path that its workers import from


def start_workers(config: Config) -> None:
    uses_freqai = lookup(config, "freqai.enabled") and lookup(config, "freqai.identifier")
    if _started or not (uses_freqai and is_backtest(config) and ends_with_process()):
        return
    with suppress(UserError):  # the model is about to list the mistakes
        settings = read_settings(as_written(config))
        store = Store(folders_of(config).models, bot=False)
        if not (settings.rl.frozen or settings.rl.ray_address or store.has_agents()):
            _started.append((pool := Pool(settings.cpu_count), list(sys.path)))
            for _ in range(min(settings.training.agents, pool.cores)):
                pool.submit(_LOAD, None)


def started_pool(settings: Settings) -> Pool | None:
    if not _started:
        return None
    pool, path = _started.pop()
    # A model's file may have added a folder, for code that the workers need.
    if set(sys.path).issubset(path) and pool.cores == settings.cpu_count:
        return pool
    pool.close()
    return None
