"""PPO agents for freqtrade's FreqAI.

Names load on first use, so that a worker or a notebook does not import freqtrade.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freqai_ppo.freqai.model import PPOModel
    from freqai_ppo.freqai.strategy import AgentStrategy
    from freqai_ppo.training.agent_file import load_agent

__all__ = ["AgentStrategy", "PPOModel", "load_agent"]

_MODULES = {
    "AgentStrategy": "freqai.strategy",
    "PPOModel": "freqai.model",
    "load_agent": "training.agent_file",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
