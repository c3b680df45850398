"""Agents that come from an export, and are never trained again."""

from datetime import datetime
from pathlib import Path

from freqai_ppo.agent.agent import Agent
from freqai_ppo.config.keys import WHITELIST
from freqai_ppo.config.settings import Settings
from freqai_ppo.data.pair import MarketSpec
from freqai_ppo.errors import DAMAGE, UserError, logger
from freqai_ppo.report.window_table import permission, verdict_sentence
from freqai_ppo.storage.agent_file import load_export
from freqai_ppo.text import listed, moment


class Frozen:
    def __init__(self, path: Path, settings: Settings) -> None:
        self._name, self._settings = f"rl_config.frozen ({path})", settings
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
        """What can be refused before there are any candles."""
        for record in (agent.record for agent in self.agents.values()):
            if record.timeframe != timeframe:
                raise self._refusal(f"its timeframe is {record.timeframe}, not {timeframe}")
            if record.trading_mode != mode:
                raise self._refusal(f"its trading mode is {record.trading_mode}, not {mode}")

    def agent(self, spec: MarketSpec, names: tuple[str, ...], start: datetime) -> Agent:
        """The one that trades this pair from `start` on."""
        if not (agent := self.agents.get(WHITELIST) or self.agents.get(spec.pair)):
            raise self._refusal(f"it has agents for {listed(list(self.agents))}, not {spec.pair}")
        if misfit := agent.misfit(spec, names, self._settings.training.conv_width):
            raise self._refusal(misfit)
        record = agent.record
        logger.info(
            "%s: frozen agent, trained up to %s. %s %s",
            spec.pair,
            moment(record.window.end),
            verdict_sentence(record.validation),
            permission(record.validation, self._settings.rl.trade_when),
        )
        if start < record.window.end:
            logger.warning(
                "%s: the frozen agent has seen the candles up to %s, so results before then say "
                "nothing of its skill. Start the timerange later.",
                spec.pair,
                moment(record.window.end),
            )
        for cost in ("fee", "leverage", "stoploss"):
            old, new = getattr(record.costs_of(spec.pair), cost), getattr(spec.costs, cost)
            if old != new:
                logger.warning(
                    "%s: the frozen agent learnt with %s %s, not %s.", spec.pair, cost, old, new
                )
        return agent

    def _refusal(self, difference: str) -> UserError:
        return UserError(
            f"{self._name} does not fit: {difference}. Use the strategy and config that it was "
            "trained with, or export another."
        )
