"""A bot's account of itself: why each trade was made, and the file that `status` reads."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import table_of
from freqai_ppo.agent.reasons import Reason, Reasons
from freqai_ppo.errors import logger
from freqai_ppo.evaluation.activity import Decision, Fill, Status
from freqai_ppo.files import sweep
from freqai_ppo.live.host import Host
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, sides_of
from freqai_ppo.report.reason_text import NO_SIGNAL, fill_text
from freqai_ppo.storage.bot_status import STATUS, add_fill, save_status
from freqai_ppo.walkforward.loop import WalkForward

GATHERING = 0.5  # seconds for which a save waits for the other pairs
_REMEMBERED = 10  # earlier decisions of each pair
NO_MODEL = "no model yet. It trades from the candle after its first training."
MODEL_EXPIRED = "its model has expired (expiration_hours), and awaits a retrain."
_TRAINED = "its agent is now trained, and first decides on the next candle."


class Narrator:
    """It explains and saves in a thread of its own, which no training holds up."""

    def __init__(
        self, loop: WalkForward, host: Host, agent_of: Callable[[str], Agent | None]
    ) -> None:
        """`agent_of` gives the agent that will make a pair's next decision."""
        assert loop.store
        self._loop = loop
        self._host = host
        self._agent_of = agent_of
        self._root = loop.store.records_root
        # By pair, oldest first: a limit order can fill some candles after its decision.
        self._recent: dict[str, list[tuple[Decision, Callable[[], list[Reason]]]]] = {}
        self._positions: dict[str, int] = {}
        self._told: dict[str, str] = {}  # by pair, its last order
        self._thread = ThreadPoolExecutor(1, "freqai-ppo-status")
        self._pending, self._stopped = threading.Event(), threading.Event()
        sweep(self._root / STATUS)
        self._save()

    def decided(
        self,
        pair: str,
        candle: int,
        features: NDArray | None,
        values: NDArray,
        agent: Agent | None,
        obstacle: str,
    ) -> None:
        """`values` are the prediction columns of that candle, and `features` the agent's rows."""
        held, action, why = self._host.position(pair), None, list[Reason]
        record = agent and agent.record
        if agent and values[0, -1] == 1:
            target = table_of(values, agent.policy.levels)[:, held]
            action = int(sides_of(target)[0])
            why = cache(partial(self._reasons, pair, agent, features, held, target))  # type: ignore[assignment]
        trained = (
            (int(record.window.end.timestamp()), record.validation.verdict)
            if record
            else (None, None)
        )
        decision = Decision(pair, candle, held, held, action, obstacle, *trained)
        self._positions[pair] = held
        self._recent[pair] = [*self._recent.get(pair, [])[-_REMEMBERED:], (decision, why)]
        self.save_soon()

    def filled(self, fill: Fill, *, forced: bool) -> None:
        """`forced` is an order that freqtrade says no signal made, such as a stop-loss."""
        if self._told.get(fill.pair) == fill.order:
            return
        self._told[fill.pair] = fill.order
        self._positions[fill.pair] = FLAT if fill.kind == "exit" else fill.side
        cause, step = NO_SIGNAL if forced else "", seconds_of(self._host.timeframe)
        for decision, why in () if forced else self._recent.get(fill.pair, ()):
            if step <= fill.time - decision.candle < 2 * step:
                wanted = FLAT if decision.obstacle else decision.action
                cause = NO_SIGNAL
                if (wanted == fill.side) != (fill.kind == "exit"):
                    cause, reasons = decision.obstacle, [] if decision.obstacle else why()
                    fill = replace(
                        fill, candle=decision.candle, held=decision.held, reasons=reasons
                    )
        keep_fill(self._root, fill, self._loop.trainer.mode, cause)
        self.save_soon()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.shutdown()
        self._save()

    def _reasons(
        self, pair: str, agent: Agent, features: NDArray | None, held: int, target: NDArray
    ) -> list[Reason]:
        if features is None:  # a decision from before a restart, and the strategy has changed since
            return []
        labels = [column.label for column in self._loop.features.columns(pair, agent.features)]
        row, before = np.zeros(1, int), np.array([held])
        found = agent.explainer.strongest(features, row, before, target)
        return Reasons(labels, row, before, *found).of(0)

    def save_soon(self) -> None:
        def save() -> None:
            self._stopped.wait(GATHERING)
            self._pending.clear()
            self._save()

        if not self._pending.is_set():
            self._pending.set()
            with suppress(RuntimeError):  # it has stopped
                self._thread.submit(save)

    def _as_of_now(self, decision: Decision) -> Decision:
        """Add what has happened since a decision: an order, or the training that it awaited."""
        decision = replace(decision, position=self._positions[decision.pair])
        agent = self._agent_of(decision.pair)
        if not agent or decision.obstacle not in (NO_MODEL, MODEL_EXPIRED):
            return decision
        trained_until = int(agent.record.window.end.timestamp())
        if trained_until == decision.trained_until:
            return decision
        verdict = agent.record.validation.verdict
        return replace(decision, obstacle=_TRAINED, trained_until=trained_until, verdict=verdict)

    def _save(self) -> None:
        settings, listed = self._loop.settings, set(self._host.whitelist())
        status = Status(
            mode=self._loop.trainer.mode,
            timeframe=self._host.timeframe,
            trade_when=settings.rl.trade_when,
            retrain_hours=None if settings.rl.frozen else settings.retrain_hours,
            slippage=settings.rl.slippage,
            written=int(time.time()),
            stopped=self._stopped.is_set(),
            decisions=[
                replace(self._as_of_now(own), reasons=why())
                for *_, (own, why) in list(self._recent.values())
                if own.pair in listed or self._positions[own.pair] != FLAT
            ],
        )
        with suppress(OSError):  # the track record's own saves will say so
            save_status(self._root, status)


def keep_fill(root: Path, fill: Fill, mode: str, cause: str = "") -> None:
    """Log a filled order, and add it to the bot's file of them."""
    if fill.kind != "resize":
        logger.info(fill_text(fill, cause))
    try:
        add_fill(root, replace(fill, mode=mode))
    except OSError as error:
        logger.warning("%s: its order cannot be noted: %s", fill.pair, error)
