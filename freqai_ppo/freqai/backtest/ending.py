"""The end of a backtest. Its run is stored only once freqtrade has traded through it.

freqtrade calls nothing at that end. It does call `bot_loop_start` on every candle.
"""

import atexit
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from freqtrade.strategy import IStrategy
from pandas import DataFrame

from freqai_ppo.errors import UserError, logger
from freqai_ppo.evaluation.performance import performance
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.evaluation.wallet import booked
from freqai_ppo.files import write_atomically
from freqai_ppo.freqai.bot.host import stop_bot
from freqai_ppo.freqai.config import ends_with_process, file_trouble
from freqai_ppo.freqai.wallet import booked_trades
from freqai_ppo.report.page import track_page
from freqai_ppo.report.result import booked_sentence
from freqai_ppo.storage.store import Store
from freqai_ppo.storage.track_store import TrackStore
from freqai_ppo.text import wrapped
from freqai_ppo.walkforward.recording import Recording

_EXPORT_PATIENCE = 120  # seconds in which FreqUI's server must store its result


def publish_at_end(recording: Recording, track: TrackRecord, strategy: IStrategy) -> None:
    """Publish the run on the backtester's last candle, which a failed backtest never reaches."""

    def publish() -> None:
        try:
            published, run = recording.publish(track)
        except OSError as error:  # freqtrade would take it for the strategy's, and go on
            _fail(file_trouble(error))
            return
        if published.stretches and strategy.config.get("export") != "none":
            _compare_later(partial(_compare, published, run, recording.store), strategy)

    _call_on_candle(_last_candle(track), publish, strategy)


def _last_candle(track: TrackRecord) -> int:
    """Return the last decision's Unix time, among the pairs of which freqtrade keeps a candle."""
    ends = ((window.record.pair, int(window.decision_times[-1])) for window in track.windows)
    return max((end for pair, end in ends if end >= track.firsts.get(pair, 0)), default=0)


def _call_on_candle(candle: int, action: Callable[[], None], strategy: IStrategy) -> None:
    """Call `action` once, when the backtester comes to this Unix time."""
    callback = strategy.bot_loop_start

    def bot_loop_start(current_time: datetime, **others: Any) -> None:
        if current_time.timestamp() >= candle:
            strategy.bot_loop_start = callback  # type: ignore[method-assign]
            action()
        callback(current_time=current_time, **others)

    strategy.bot_loop_start = bot_loop_start  # type: ignore[method-assign]


def _fail(error: UserError) -> None:
    """End a command with an error. Under FreqUI's server, only log it."""
    if ends_with_process():
        stop_bot(error)
    logger.error(error)


def _compare_later(compare: Callable[[DataFrame], None], strategy: IStrategy) -> None:
    """Hand over freqtrade's trades, once it has exported them."""
    export = strategy.config["exportdirectory"]
    load = partial(booked_trades, export, strategy.get_strategy_name(), time.time())

    def try_once() -> bool:
        trades = load()
        if trades is not None:
            compare(trades)
        return trades is not None

    def keep_trying() -> None:
        for _ in range(_EXPORT_PATIENCE):
            time.sleep(1)
            if try_once():
                return

    if ends_with_process():
        atexit.register(try_once)
    else:
        threading.Thread(target=keep_trying, name="freqai-ppo-comparison", daemon=True).start()


def _compare(track: TrackRecord, run: Path, store: Store, trades: DataFrame) -> None:
    """Set freqtrade's trades against the run's, in the log, the stored run and the page."""
    result = performance(track)
    if not (result and run.exists()):
        return
    outcome = booked(result.account.trades, trades)
    leverages = {w.record.pair: w.record.costs.leverage for w in track.windows}
    expected = trades["pair"].map(leverages).astype(float)  # with no trades, it would stay text
    # freqtrade rounds it down to a tenth.
    others = trades["leverage"][(trades["leverage"] - expected).abs() >= 0.1]
    if len(others):
        highest = float(others.max())
        outcome = replace(outcome, other_leverages=len(others), highest_leverage=highest)
    logger.info("\n".join(wrapped(booked_sentence(outcome, track.wallets[0]))))
    TrackStore(store.records_root).save_booked(run, outcome)
    write_atomically(store.root / "report.html", track_page(replace(track, booked=outcome)))
