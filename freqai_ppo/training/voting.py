"""Giving a window's agent its voters: LightGBM is trained, and each voter gets a weight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from freqai_ppo.agent.agent import Agent
from freqai_ppo.agent.record import Voter
from freqai_ppo.agent.vote import majority, side_of
from freqai_ppo.config.keys import AGENTS, LIGHTGBM
from freqai_ppo.data.pair import PairData
from freqai_ppo.data.window import Panel, Window
from freqai_ppo.errors import UserError
from freqai_ppo.market.candles import YEAR
from freqai_ppo.market.ledger import UNREWARDED, simulate
from freqai_ppo.market.table import Table
from freqai_ppo.text import moment, printable
from freqai_ppo.training.boosting import boosted
from freqai_ppo.workers.pool import Pool

# In standard errors behind the best voter: where a voter begins to lose weight, and has none left
DOUBTED = 0.5
SILENCED = 2.0


def with_voters(
    agent: Agent, window: Window, rules: Mapping[str, int], categorical: Sequence[int], pool: Pool
) -> Agent:
    """Return the agent with the voters of the window's settings. `rules` has their columns.

    Each is judged on the rows that it has not learnt from: a rule on all of the window's, and the
    agents and LightGBM on its validation rows.
    """

    def agents_table(data: PairData) -> Table:
        return agent.judged.table(data.market(agent.scaling).inputs)

    voters = [_judged(AGENTS, window.validation, agents_table)]
    for name, column in rules.items():
        voter = _judged(name, window.whole, partial(_rule_table, column))
        voters.append(replace(voter, feature=agent.features[column]))
    if LIGHTGBM in window.config.voters:
        fit = partial(boosted, categorical=categorical, seed=window.seed(LIGHTGBM), pool=pool)
        model = fit(window.training)
        voters.append(_judged(LIGHTGBM, window.validation, model.table))
        agent = replace(agent, trees=model.trees)
        if window.config.refit:
            agent = replace(agent, trees=fit(window.whole).trees, trees_before_refit=model.trees)
    return replace(agent, record=replace(agent.record, voters=weighted(voters)))


def weighted(voters: Sequence[Voter]) -> list[Voter]:
    """Return the voters with weights that fall as each lies further behind any other's record."""
    sharpes = np.array([voter.sharpe for voter in voters])
    variances = np.square([voter.error for voter in voters])
    leads = (sharpes - sharpes[:, None]) / np.sqrt(variances + variances[:, None])
    says = np.interp(leads.max(axis=1), [DOUBTED, SILENCED], [1, 0])
    weights = (says / says.sum()).tolist()
    return [replace(voter, weight=weight) for voter, weight in zip(voters, weights, strict=True)]


def check_sides(data: PairData, rules: Mapping[str, int]) -> None:
    """Refuse a rule's column that holds anything but sides."""
    for name, column in rules.items():
        sides = data.features[data.width - 1 :, column]
        beyond = np.flatnonzero(np.abs(sides) > 1 + np.finfo(np.float32).eps)
        if len(beyond):
            raise UserError(
                f'rl_config.voters has "{printable(name)}", which is {sides[beyond[0]]:g} for '
                f"{printable(data.spec.pair)} at {moment(data.dates[beyond[0]])}. A voter holds a "
                "side from -1 (short) to 1 (long). Clip it, or take its sign."
            )


def _rule_table(column: int, data: PairData) -> Table:
    sides = side_of(data.features[data.width - 1 :, column])
    return majority(sides, data.usable, data.spec.actions)


def _judged(name: str, panel: Panel, table_of: Callable[[PairData], Table]) -> Voter:
    """Return a voter with the Sharpe ratio that it has alone on these rows, and no weight yet."""
    ledgers = [simulate(table_of(data), data.prices, data.spec.costs) for data in panel]
    times = np.concatenate([data.dates.asi8[:-UNREWARDED] for data in panel])
    # Simple returns, since log returns would count a wild market against whoever trades it.
    profits = np.expm1(np.concatenate([ledger.returns for ledger in ledgers]))
    dates = panel.ledger_dates
    by_date = profits if dates is None else np.bincount(dates, profits)
    years = (np.ptp(times) + panel.pairs[0].spec.candle_seconds) / YEAR
    sharpe = by_date.mean() / (by_date.std() or np.inf) * np.sqrt(len(by_date) / years)
    return Voter(name, float(sharpe), error=float(years**-0.5))
