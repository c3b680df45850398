"""A bot's account of itself: why each trade was made, and the file that `status` reads."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.predictions import Predictions
from freqai_ppo.agent.reasons import Reason, Reasons
from freqai_ppo.agent.vote import Ballot
from freqai_ppo.data.groups import Features
from freqai_ppo.errors import logger
from freqai_ppo.evaluation.bot_activity import Decision, Fill, Status
from freqai_ppo.files import sweep
from freqai_ppo.live.host import Host
from freqai_ppo.market.candles import seconds_of
from freqai_ppo.market.table import FLAT, sides_of
from freqai_ppo.report.bot_text import NO_SIGNAL, fill_text
from freqai_ppo.storage.bot_status import STATUS, add_fill, save_status
from freqai_ppo.walkforward.loop import WalkForward

NO_MODEL = "no model yet. It trades from the candle after its first training."
MODEL_EXPIRED = "its model has expired (expiration_hours), and awaits a retrain."
_TRAINED = "its agent is now trained, and first decides on the next candle."
_REMEMBERED = 10  # earlier decisions of each pair, since a limit order can fill candles later


@dataclass
class Choice:
    """What was decided for one pair on one candle, and on what grounds."""

    prediction: Predictions  # of that candle alone
    agent: Agent | None = None
    rows: NDArray | None = None  # (conv_width, features): what the agent saw, if that is known
    obstacle: str = ""  # why the pair may not trade, if it may not
    is_new: bool = False  # whether the agent was asked just now, and not before a restart

    @property
    def has_prediction(self) -> bool:
        """Whether an agent predicted on this candle, allowed to trade or not."""
        return bool(self.prediction.usable[0])


@dataclass
class _Remembered:
    """A decision, with all that it takes to explain it if it is ever asked for."""

    decision: Decision
    choice: Choice
    features: Features

    @cached_property
    def reasons(self) -> list[Reason]:
        """The features that pushed most towards the agent's action."""
        agent = self.choice.agent
        if not agent or self.choice.rows is None or not self.choice.has_prediction:
            return []
        columns = self.features.columns(self.decision.pair, agent.features)
        first_row = np.zeros(1, int)
        held = np.array([self.decision.held])
        target = self.choice.prediction.table[:, self.decision.held]
        strongest = agent.reasons(self.choice.rows, first_row, held, target)
        return Reasons([column.label for column in columns], first_row, held, *strongest).of(0)

    @cached_property
    def ballots(self) -> list[Ballot]:
        """How each voter voted, if there are voters."""
        agent = self.choice.agent
        if not agent or self.choice.rows is None or not self.choice.has_prediction:
            return []
        sides = agent.sides(self.choice.rows)
        voters = agent.record.voters
        return [Ballot(voter.name, sides[voter.name].item(), voter.weight) for voter in voters]


class Narrator:
    """Log each filled order with its reasons, and keep the bot's status file current."""

    def __init__(
        self,
        loop: WalkForward,
        host: Host,
        agent_of: Callable[[str], Agent | None],
        add_chore: Callable[[Callable[[], None]], None],
    ) -> None:
        """Write a first status.

        `agent_of` gives the agent that will make a pair's next decision. `add_chore` has a function
        run by the deciding thread, which no training holds up.
        """
        assert loop.store
        self._loop = loop
        self._host = host
        self._agent_of = agent_of
        self._add_chore = add_chore
        self._root = loop.store.records_root
        self._recent: dict[str, list[_Remembered]] = {}  # by pair, oldest first
        self._positions: dict[str, int] = {}
        self._last_orders: dict[str, str] = {}  # by pair. freqtrade may report an order twice.
        self._awaits_save = threading.Event()
        sweep(self._root / STATUS)
        self._save()

    def decided(self, pair: str, candle: int, choice: Choice) -> None:
        """Remember what was chosen on the candle at this Unix time."""
        held = self._host.position(pair)
        agent = choice.agent
        action = None
        if agent and choice.has_prediction:
            action = int(sides_of(choice.prediction.table[:, held])[0])
        decision = Decision(
            pair=pair,
            candle=candle,
            position=held,
            held=held,
            action=action,
            obstacle=choice.obstacle,
            trained_until=int(agent.record.window.end.timestamp()) if agent else None,
            verdict=agent.record.validation.verdict if agent else None,
        )
        self._positions[pair] = held
        earlier = self._recent.get(pair, [])[-_REMEMBERED:]
        self._recent[pair] = [*earlier, _Remembered(decision, choice, self._loop.features)]
        self.save_soon()

    def choices_on(self, candle: int) -> dict[str, Choice]:
        """Return the choice of each pair that last decided on the candle at this Unix time."""
        lasts = {pair: recent[-1] for pair, recent in list(self._recent.items())}
        return {pair: last.choice for pair, last in lasts.items() if last.decision.candle == candle}

    def filled(self, fill: Fill, *, forced: bool) -> None:
        """Log and store a filled order. `forced` is one that no signal made, like a stop-loss."""
        if self._last_orders.get(fill.pair) == fill.order:
            return
        self._last_orders[fill.pair] = fill.order
        self._positions[fill.pair] = FLAT if fill.kind == "exit" else fill.side
        cause = NO_SIGNAL
        if not forced:
            fill, cause = self._explained(fill)
        keep_fill(self._root, fill, self._loop.trainer.mode, cause)
        self.save_soon()

    def save_soon(self) -> None:
        """Have the status written in the background. Calls before that begins share one save."""

        def save() -> None:
            self._awaits_save.clear()
            self._save()

        if not self._awaits_save.is_set():
            self._awaits_save.set()
            self._add_chore(save)

    def stop(self) -> None:
        """Write the last status, which says that the bot has stopped."""
        self._save(stopped=True)

    def _explained(self, fill: Fill) -> tuple[Fill, str]:
        """Return an order with the decision that it followed, and any cause other than features."""
        step = seconds_of(self._host.timeframe)
        # An order is placed during the candle after the one that was decided on.
        in_force = [
            remembered
            for remembered in self._recent.get(fill.pair, [])
            if step <= fill.time - remembered.decision.candle < 2 * step
        ]
        cause = ""
        for remembered in in_force:
            decision = remembered.decision
            wanted = FLAT if decision.obstacle else decision.action
            follows_signal = wanted != fill.side if fill.kind == "exit" else wanted == fill.side
            if follows_signal:
                cause = decision.obstacle
                fill = replace(fill, candle=decision.candle, held=decision.held)
                if not decision.obstacle:
                    fill = replace(fill, reasons=remembered.reasons, ballots=remembered.ballots)
            else:
                cause = NO_SIGNAL
        return fill, cause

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

    def _save(self, *, stopped: bool = False) -> None:
        """Write the status, with the last decision of each pair that is listed or held."""
        listed = set(self._host.whitelist())
        decisions = []
        for pair, recent in list(self._recent.items()):
            if pair in listed or self._positions[pair] != FLAT:
                last = recent[-1]
                decision = self._as_of_now(last.decision)
                decisions.append(replace(decision, reasons=last.reasons, ballots=last.ballots))
        settings = self._loop.settings
        status = Status(
            mode=self._loop.trainer.mode,
            timeframe=self._host.timeframe,
            trade_when=settings.rl.trade_when,
            retrain_hours=None if settings.rl.frozen else settings.retrain_hours,
            slippage=settings.rl.slippage,
            written=int(time.time()),
            stopped=stopped,
            decisions=decisions,
        )
        with suppress(OSError):  # the track record's saves will say so
            save_status(self._root, status)


def keep_fill(root: Path, fill: Fill, mode: str, cause: str = "") -> None:
    """Log a filled order, and add it to the bot's file of them."""
    if fill.kind != "resize":
        logger.info(fill_text(fill, cause))
    try:
        add_fill(root, replace(fill, mode=mode))
    except OSError as error:
        logger.warning("%s: its order cannot be noted: %s", fill.pair, error)
