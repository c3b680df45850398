"""What must change in a `freqai` block that was written for another model."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from freqai_ppo.config.fields import lookup
from freqai_ppo.config.keys import SCRAMBLING, PPOParameters, RLConfig, SplitParameters
from freqai_ppo.config.notes import strangers
from freqai_ppo.config.settings import read_settings

_PARAMETERS = "model_training_parameters"


class Change(NamedTuple):
    path: str
    old: Any
    new: Any  # None removes the key
    why: str = ""

    def __str__(self) -> str:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (self.old, self.new))
        what = (
            f"{old} -> {'our default' if self.new is None else new}"
            if self.old is not None
            else new
        )
        return f"{self.path}: {what}" + f" ({self.why})" * bool(self.why)


def changes_for(written: Mapping[str, Any], *, tuned_for_us: bool) -> list[Change]:
    """Other models' keys stay, since a strategy may read them."""
    wanted = [*_required(written), *(() if tuned_for_us else _learners(written))]
    found = (Change(path, lookup(written, path), new, why) for path, new, why in wanted)
    return [change for change in found if change.old not in (None, change.new)]


def nested(changes: list[Change]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for change in changes:
        *blocks, key = change.path.split(".")
        block = root
        for name in blocks:
            block = block.setdefault(name, {})
        block[key] = change.new
    return root


def _required(written: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    for path in SCRAMBLING:
        yield path, False, "an agent meets candles in their order"
    if lookup(written, path := "data_split_parameters.test_size") == 0:
        yield path, SplitParameters().test_size, "these rows choose and judge the agent"
    if written.get("continual_learning"):
        why = "FreqAI, too, turns it off under continual_learning"
        yield "feature_parameters.principal_component_analysis", False, why
    for key in ("model_type", "policy_type"):
        yield f"rl_config.{key}", getattr(RLConfig(), key), "the one that is offered"


def _learners(written: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    other = "chosen for another learner"
    for key in PPOParameters.model_fields:
        if key != "seed":
            yield f"{_PARAMETERS}.{key}", None, other
    for path, meant, misspelt in strangers(written):
        if misspelt:
            yield path, None, f"it would be taken for a misspelt {meant}"
    yield "rl_config.net_arch", list(RLConfig().net_arch), other
    if written.get("live_retrain_hours") == 0:
        periods = {
            key: written[key]
            for key in ("backtest_period_days", "expiration_hours")
            if key in written
        }
        why = "as often as the backtest, and not after every candle"
        yield "live_retrain_hours", read_settings(periods).retrain_hours, why
