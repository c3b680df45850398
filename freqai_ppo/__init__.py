"""PPO agents for freqtrade's FreqAI.

Names load on first use, so that a worker or a notebook does not import freqtrade.
"""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freqai_ppo.freqai.model import PPOModel
    from freqai_ppo.freqai.rule_strategy import RuleStrategy
    from freqai_ppo.freqai.strategy import AgentStrategy
    from freqai_ppo.importance.public import feature_importance
    from freqai_ppo.market.env import MarketEnv
    from freqai_ppo.market.rewards import Step, differential_sharpe, drawdown_penalty, holding_cost
    from freqai_ppo.notebook.frames import load_frames
    from freqai_ppo.notebook.walk import walk_forward
    from freqai_ppo.storage.agent_file import load_agent
    from freqai_ppo.walkforward.hooks import Training

_MODULES = {
    "AgentStrategy": "freqai.strategy",
    "MarketEnv": "market.env",
    "PPOModel": "freqai.model",
    "RuleStrategy": "freqai.rule_strategy",
    "Step": "market.rewards",
    "Training": "walkforward.hooks",
    "differential_sharpe": "market.rewards",
    "drawdown_penalty": "market.rewards",
    "feature_importance": "importance.public",
    "holding_cost": "market.rewards",
    "load_agent": "storage.agent_file",
    "load_frames": "notebook.frames",
    "walk_forward": "notebook.walk",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except AttributeError as error:  # Python would report it as this name's absence
        raise ImportError(f"{name} cannot be loaded: {error}") from error
