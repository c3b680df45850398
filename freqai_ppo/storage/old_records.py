"""Reading a record of the first learner, whose settings and fingerprint had another form.

In today's form, its setup can be compared with today's. So a bot continues such a backtest, and a
rerun of one does not count as another try. The fingerprint itself names files, and stays as it is.
"""

from typing import Any

from freqai_ppo.hashing import digest_by_value

_PART_NAMES = {
    "the learner": "learner",
    "the market": "market",
    "the fee": "fee",
    "the slippage": "slippage",
    "the stop-loss or the leverage": "risk",
    "the seed": "seed",
    "the settings": "settings",
    "the reward": "reward",
    "the feature list": "features",
    "the model's fit or callbacks": "code",
    "the candles": "candles",
    "the feature values": "values",
    "the agent before": "previous",
}
# At these values, a setting was left out.
_LEFT_OUT = {
    "learner": "numpy",
    "train_on": "pair",
    "history_days": None,
    "combine": "best",
    "refit": False,
}


def in_todays_form(record: dict[str, Any]) -> dict[str, Any]:
    """Return a stored record with today's `settings` and `fingerprint_parts`."""
    old_parts = record.get("fingerprint_parts", {})
    if "the learner" not in old_parts:
        return record
    settings = _settings(record["settings"])
    parts = {name: old_parts.get(phrase, "") for phrase, name in _PART_NAMES.items()}
    parts["settings"] = digest_by_value({key: settings[key] for key in settings if key != "seed"})
    return record | {"settings": settings, "fingerprint_parts": parts}


def _settings(old: dict[str, Any]) -> dict[str, Any]:
    """Return the same settings as `fingerprint.stored_settings` would give them."""
    settings = _LEFT_OUT | old
    settings["ppo"] = {
        key: value
        for key, value in old["ppo"].items()
        if value is not None and key != "stats_window_size"
    }
    if old["tuned"]["until"] == "9999-01-01":
        settings["tuned"] = old["tuned"] | {"until": None}
    if old["sizing"]:
        sizing = {key: value for key, value in old["sizing"].items() if key != "full_std"}
        if sizing["log_std_init"] is None:
            sizing["log_std_init"] = -2.0 if sizing["use_sde"] else -1.0
        settings["sizing"] = sizing
    return settings
