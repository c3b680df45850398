"""What the command tells the rehearsed bot's process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freqai_ppo.replay.limits import Limits


@dataclass(frozen=True)
class Plan:
    """The candles that a bot is to trade, and the exchange that serves them."""

    datadir: Path
    start: int  # the Unix time of the first candle's open
    end: int  # and of the open after the last
    step: int  # seconds of one candle
    port: int
    # As in `Serving`
    limits: Limits
    delay: float
    busy_every: int
    overlay: dict[str, Any]  # includes the user's config, and keeps the bot in its own folder
    config_file: Path  # where that goes, once the exchange has an address
    flags: list[str]  # for `freqtrade trade`
    readings: Path  # where the bot leaves what it has read
