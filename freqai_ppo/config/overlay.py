"""What must change in a `freqai` block that was written for another model."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import SCRAMBLING, PPOParameters, RLConfig, SplitParameters
from freqai_ppo.config.notes import strangers
from freqai_ppo.config.settings import read_settings

_Wish = tuple[str, Any, str]  # a key's dotted path, the value that it should have, and why


class Change(NamedTuple):
    """One key that a later config file overrides."""

    path: str
    old: Any
    new: Any  # None removes the key
    why: str = ""

    def __str__(self) -> str:
        """Return a line such as `path: old -> new (why)`."""
        text = json.dumps(self.new, ensure_ascii=False)
        if self.old is not None:
            old = json.dumps(self.old, ensure_ascii=False)
            text = f"{old} -> {'our default' if self.new is None else text}"
        if self.why:
            text += f" ({self.why})"
        return f"{self.path}: {text}"


def changes_for(written: Mapping[str, Any], *, tuned_for_us: bool) -> list[Change]:
    """Return the changes with which a written block suits our model.

    Unless the block is `tuned_for_us`, values that were chosen for another learner are reset.
    Other models' keys stay, since a strategy may read them.
    """
    wishes = list(_required(written))
    if not tuned_for_us:
        wishes += _resets(written)
    changes = [Change(path, lookup(written, path), new, why) for path, new, why in wishes]
    return [change for change in changes if change.old not in (None, change.new)]


def nested(changes: list[Change]) -> dict[str, Any]:
    """Return the changes' new values as blocks of a config."""
    root: dict[str, Any] = {}
    for change in changes:
        *blocks, key = change.path.split(".")
        block = root
        for name in blocks:
            block = block.setdefault(name, {})
        block[key] = change.new
    return root


def _required(written: Mapping[str, Any]) -> Iterator[_Wish]:
    """Yield the values without which our model would refuse the block."""
    for path in SCRAMBLING:
        yield path, False, "an agent meets candles in their order"
    test_size = "data_split_parameters.test_size"
    if lookup(written, test_size) == 0:
        yield test_size, SplitParameters().test_size, "these rows choose and judge the agent"
    if written.get("continual_learning"):
        why = "FreqAI, too, turns it off under continual_learning"
        yield "feature_parameters.principal_component_analysis", False, why
    for key in ("model_type", "policy_type"):
        yield f"rl_config.{key}", getattr(RLConfig(), key), "the one that is offered"


def _resets(written: Mapping[str, Any]) -> Iterator[_Wish]:
    """Yield our defaults for the keys whose values would only suit another learner."""
    other_learner = "chosen for another learner"
    for key in PPOParameters.model_fields:
        if key != "seed":
            yield f"model_training_parameters.{key}", None, other_learner
    for path, meant, misspelt in strangers(written):
        if misspelt:
            yield path, None, f"it would be taken for a misspelt {meant}"
    yield "rl_config.net_arch", list(RLConfig().net_arch), other_learner
    if written.get("live_retrain_hours") == 0:
        periods = {key: written.get(key) for key in ("backtest_period_days", "expiration_hours")}
        hours = read_settings(periods).retrain_hours
        why = "as often as the backtest, and not after every candle"
        yield "live_retrain_hours", int(hours) if hours % 1 == 0 else hours, why
