"""Agents that come from an export, and are never trained again."""

from collections.abc import Generator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import MarketSpec, PairData
from freqai_ppo.data.window import Panel, Split
from freqai_ppo.errors import DAMAGE, UserError, logger
from freqai_ppo.report.window_table import permission, verdict_sentence
from freqai_ppo.storage.agent_file import load_export
from freqai_ppo.text import listed, moment


class Frozen:
    """The agents of an export, which stand in for every training."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._name = f"rl_config.frozen ({path})"
        self._settings = settings
        try:
            self.agents = load_export(path)
        except (OSError, *DAMAGE) as error:
            raise UserError(
                f"{self._name} cannot be read: {error.__cause__ or error}. It must be a file that "
                "`freqai-ppo export` has written."
            ) from error
        self.train_on = WHITELIST if WHITELIST in self.agents else "pair"
        self.roles = self.agents[WHITELIST].features if WHITELIST in self.agents else ()

    def check_market(self, timeframe: str, mode: str) -> None:
        """Refuse agents of another timeframe or trading mode, before any candles are loaded."""
        for agent in self.agents.values():
            record = agent.record
            if record.timeframe != timeframe:
                raise self._refusal(f"its timeframe is {record.timeframe}, not {timeframe}")
            if record.trading_mode != mode:
                raise self._refusal(f"its trading mode is {record.trading_mode}, not {mode}")

    def walk(
        self, panels: Sequence[Panel], splits: Sequence[Split]
    ) -> Generator[tuple[Agent, Panel, Split], None, None]:
        """Yield each fold that has candles to trade with its agent, as `WalkForward` does."""
        for panel in panels:
            for data in panel:  # every pair of a panel has the same agent, and each must fit it
                agent = self.agent(data.spec, data.names, splits[0].end)
                _warn_of_other_values(agent, data, splits[0].start)
            yield from ((agent, panel, split) for split in splits if panel.trades_in(split))

    def agent(self, spec: MarketSpec, names: tuple[str, ...], start: datetime) -> Agent:
        """Return the agent that trades this pair from `start` on, and log how it differs."""
        agent = self.agents.get(WHITELIST) or self.agents.get(spec.pair)
        if not agent:
            raise self._refusal(f"it has agents for {listed(list(self.agents))}, not {spec.pair}")
        misfit = agent.misfit(spec, names, self._settings.training.conv_width)
        if misfit:
            raise self._refusal(misfit)
        record = agent.record
        logger.info(
            "%s: frozen agent, trained up to %s. %s %s",
            spec.pair,
            moment(record.window.end),
            verdict_sentence(record.validation),
            permission(record.validation, self._settings.rl.trade_when),
        )
        voters = [voter.name for voter in record.voters[1:]]
        if set(voters) != set(self._settings.training.voters):
            text = "%s: the frozen agent keeps its own voters (%s), and not rl_config.voters."
            logger.warning(text, spec.pair, listed(voters) or "none")
        if start < record.window.end:
            logger.warning(
                "%s: the frozen agent has seen the candles up to %s, so results before then say "
                "nothing of its skill. Start the timerange later.",
                spec.pair,
                moment(record.window.end),
            )
        for cost in ("fee", "leverage", "stoploss"):
            trained = getattr(record.costs_of(spec.pair), cost)
            traded = getattr(spec.costs, cost)
            if trained != traded:
                text = "%s: the frozen agent learnt with %s %s, not %s."
                logger.warning(text, spec.pair, cost, trained, traded)
        if record.costs_of(spec.pair).exits != spec.costs.exits:
            text = "%s: the frozen agent was validated with another ROI table or trailing stop."
            logger.warning(text, spec.pair)
        return agent

    def _refusal(self, difference: str) -> UserError:
        return UserError(
            f"{self._name} does not fit: {difference}. Use the strategy and config that it was "
            "trained with, or export another."
        )


def _warn_of_other_values(agent: Agent, data: PairData, warm_from: datetime) -> None:
    """Warn if the last candle of the agent's training now has other feature values."""
    end = agent.record.window.end
    last_candle = end - timedelta(seconds=data.spec.candle_seconds)
    seen = data.between(last_candle, end).in_order(agent.features)
    # Only past the warm-up can a difference be blamed on the formula.
    if not len(seen.dates) or last_candle < warm_from:
        return
    moved = agent.drifted(data.spec.pair, seen.features[-1])
    if moved:
        logger.warning(
            "%s: %s had other values when the frozen agent was trained. Has a formula changed?",
            data.spec.pair,
            listed(moved),
        )
