"""How large a setting may be, and what a window would cost past that."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import CYCLES, Importance, PPOParameters, RLConfig
from freqai_ppo.text import duration, size

MOST_SECONDS = 7 * 86400  # of one core, for one window
MOST_WORKER_BYTES = 32e9
MOST_AGENT_BYTES, MOST_EXPORT_BYTES = 200e6, 500e6  # unpacked
MOST_WINDOWS = 100_000  # of a pair, in one backtest
MOST_REPEATS = 1000
# Of one core, fitted to the table of speeds in docs/measurements.md
_SECONDS_A_ROW, _SECONDS_A_WEIGHT, _SECONDS_A_REPEAT = 5e-6, 5e-10, 1e-3
_ANY = 10**9  # for what costs nothing
_USUAL_ROWS, _USUAL_COLUMNS, _ROLLOUT = 5000, 100, 4096


@dataclass(frozen=True)
class Cost:
    """A rough estimate for one window."""

    rows: float = _USUAL_ROWS
    columns: float = _USUAL_COLUMNS
    conv_width: float = 1
    net_arch: Sequence[float] = RLConfig().net_arch
    agents: float = RLConfig().agents
    train_cycles: float = CYCLES
    n_epochs: float = PPOParameters().n_epochs
    n_steps: float = PPOParameters().n_steps
    repeats: float = Importance().repeats
    mean: bool = False

    @property
    def weights(self) -> float:
        return self._weights(1)

    @property
    def seconds(self) -> float:
        steps = self.agents * max(self.train_cycles * self.rows, self.n_steps) * self.n_epochs
        each = _SECONDS_A_ROW + _SECONDS_A_WEIGHT * self.weights
        return steps * each + self.repeats * self.columns * _SECONDS_A_REPEAT

    @property
    def worker_bytes(self) -> float:
        """Two networks with their gradients and Adam's state, and a rollout's layers."""
        layers = self.columns * self.conv_width + 6 * sum(self.net_arch)
        return 4 * (8 * self.weights + max(self.n_steps, _ROLLOUT) * layers)

    @property
    def agent_bytes(self) -> float:
        """Its members, and its policy from before and after a refit."""
        return 4 * (self.agents * self.weights + 2 * self._weights(self.agents if self.mean else 1))

    def _weights(self, members: float) -> float:
        layers = (self.columns * self.conv_width, *(members * units for units in self.net_arch), 3)
        return sum(inputs * outputs for inputs, outputs in pairwise(layers))

    def __str__(self) -> str:
        return (
            f"a window of {self.rows:,.0f} rows by {self.columns:,.0f} columns would take about "
            f"{duration(self.seconds)} of one core, and {size(self.worker_bytes)} in each worker"
        )


def _in_cost(name: str) -> Callable[[Any], str]:
    return lambda value: f"Even {replace(Cost(), **{name: value})}."


def _candles(what: str) -> Callable[[Any], str]:
    return lambda days: f"That is {days / 365:,.0f} years {what}."


def _copies(copies: float) -> str:
    needed = size(8 * _USUAL_ROWS * copies)
    return f"Even {_USUAL_ROWS:,} candles of one indicator would need {needed}."


@dataclass(frozen=True)
class Limit:
    most: int  # of the number, or of each in a list
    estimate: Callable[[Any], str] = lambda _: ""
    entries: int | None = None  # of a list


_RL, _PPO, _FEATURES = "rl_config", "model_training_parameters", "feature_parameters"
LIMITS = {
    f"{_RL}.agents": Limit(256, _in_cost("agents")),
    f"{_RL}.train_cycles": Limit(100_000, _in_cost("train_cycles")),
    f"{_RL}.net_arch": Limit(4096, _in_cost("net_arch"), entries=16),
    f"{_RL}.cpu_count": Limit(1024, lambda n: f"So many workers would need {size(n * 0.35e9)}."),
    f"{_RL}.importance.repeats": Limit(MOST_REPEATS, _in_cost("repeats")),
    f"{_PPO}.n_epochs": Limit(1000, _in_cost("n_epochs")),
    f"{_PPO}.n_steps": Limit(2**18, _in_cost("n_steps")),
    "conv_width": Limit(10_000, _in_cost("conv_width")),
    f"{_FEATURES}.include_shifted_candles": Limit(10_000, _copies),
    f"{_FEATURES}.indicator_periods_candles": Limit(1_000_000, entries=1000),
    "train_period_days": Limit(15_000, _candles("before the timerange")),
    "backtest_period_days": Limit(100_000, _candles("for each agent")),
    "live_retrain_hours": Limit(10**7),
    "expiration_hours": Limit(10**7),
    **dict.fromkeys(
        (
            *(f"{_RL}.{key}" for key in ("history_days", "eval_cycles", "importance.top")),
            *(f"{_RL}.{key}" for key in ("tuned.trials", "sizing.sde_sample_freq")),
            *(f"{_PPO}.{key}" for key in ("batch_size", "stats_window_size", "sde_sample_freq")),
            *("purge_old_models", "data_split_parameters.test_size"),
            f"{_FEATURES}.plot_feature_importances",
        ),
        Limit(_ANY),
    ),
}


def excesses(freqai: Mapping[str, Any], paths: Sequence[str] = tuple(LIMITS)) -> Iterator[str]:
    """A sentence for each size past its limit. What is no size at all is named elsewhere."""
    for path, limit in ((path, LIMITS[path]) for path in paths):
        value = lookup(freqai, path)
        listed = isinstance(value, list | tuple)
        numbers = value if listed else [value]
        if listed != bool(limit.entries) or not (numbers and all(map(_is_number, numbers))):
            continue
        if len(numbers) > (limit.entries or 1):
            fault = f"has {len(numbers):,} entries, and the limit is {limit.entries:,}."
        elif max(numbers) > limit.most:
            fault = (
                f"{'has' if listed else 'is'} {max(numbers):,}, and the limit is {limit.most:,}."
            )
        else:
            continue
        estimate = limit.estimate(value) if max(numbers) < 1e30 else ""
        yield " ".join(filter(None, (path, fault, estimate, "Lower it.")))


def overrun(cost: Cost) -> str | None:
    """Sizes that are each within their limit can still be too much together."""
    if cost.seconds > MOST_SECONDS:
        limit, keys = duration(MOST_SECONDS), "train_cycles, agents, n_epochs or net_arch"
    elif cost.worker_bytes > MOST_WORKER_BYTES:
        limit, keys = size(MOST_WORKER_BYTES), "conv_width, n_steps or net_arch"
    elif cost.agent_bytes > MOST_AGENT_BYTES:
        return (
            f"With these settings, each stored agent would hold {size(cost.agent_bytes)}. The "
            f"limit is {size(MOST_AGENT_BYTES)}. Lower net_arch, agents or conv_width."
        )
    else:
        return None
    return f"With these settings, {cost}. The limit is {limit}. Lower {keys}."


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
