"""What is said of keys that are not ours, and of stock values that act in a way nobody expects."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import joblib

from freqai_ppo.config.fields import Block, block_in, closest
from freqai_ppo.config.keys import NO_EFFECT, SCRAMBLING, Freqai, FreqaiBlock
from freqai_ppo.text import count, printable

_LONG = 12  # letters, from which a word may have one more wrong


class Stranger(NamedTuple):
    """A key that is no setting."""

    path: str
    meant: str | None  # the setting that it looks like
    misspelt: bool


def strangers(
    written: Mapping[str, Any], block: type[Block] = Freqai, prefix: str = ""
) -> Iterator[Stranger]:
    known = block.model_fields
    for key, value in written.items():
        if key in known:
            if (inner := block_in(known[key])) and isinstance(value, Mapping):
                yield from strangers(value, inner, f"{prefix}{key}.")
        elif value is not None and prefix + key not in (*NO_EFFECT, *SCRAMBLING):
            near = closest(key, known)
            # FreqAI's own blocks take any key, so a config that runs may have such a one.
            misspelt = bool(near and _is_slip(key, near)) and not issubclass(block, FreqaiBlock)
            yield Stranger(prefix + key, near if misspelt else _home(key) or near, misspelt)


def strangers_line(written: Mapping[str, Any]) -> str | None:
    names = [
        printable(each.path) + f" (did you mean {each.meant}?)" * bool(each.meant)
        for each in strangers(written)
    ]
    return f"Not settings of freqai-ppo, so it ignores them: {', '.join(names)}." if names else None


def surprises(freqai: Freqai) -> list[str]:
    """Most of them make a bot differ from its backtest."""
    retrain, expiry = freqai.live_retrain_hours, freqai.expiration_hours
    period, lines = 24 * freqai.backtest_period_days, []
    if retrain is not None and retrain < period / 2:
        often = f"every {retrain:g} hours" if retrain else "after every candle"
        lines.append(
            f"live_retrain_hours is {retrain:g}: a bot retrains {often}, and its backtest every "
            f"{period:g} hours. Remove it to trade what was tested."
        )
    if expiry and retrain is None and expiry / 2 < period:
        lines.append(
            f"expiration_hours is {expiry:g}: a bot retrains every {expiry / 2:g} hours, and its "
            f"backtest every {period:g}. Remove it to trade what was tested."
        )
    if expiry and retrain is not None and expiry <= retrain:
        lines.append(
            f"expiration_hours is {expiry:g}, and live_retrain_hours {retrain:g}: a bot closes its "
            "trades as each agent expires, which no backtest shows. Raise it, or remove it."
        )
    if not freqai.purge_old_models:
        lines.append("purge_old_models is off: a bot keeps every agent, and its folder grows.")
    workers, cores = freqai.rl_config.cpu_count or 0, joblib.cpu_count()
    if workers > cores and not freqai.rl_config.ray_address:
        lines.append(
            f"rl_config.cpu_count is {workers}, on {count(cores, 'core')}. The stock learner caps "
            "it; here each worker starts, and takes memory. Remove it."
        )
    return lines


def _is_slip(word: str, setting: str) -> bool:
    """One letter that is wrong, missing, added or swapped. "epochs" is another model's key."""
    blocks = SequenceMatcher(None, word.lower(), setting).get_matching_blocks()
    same = sum(block.size for block in blocks)
    wrong = len(word) - same, len(setting) - same
    return max(wrong) <= 1 or (len(setting) >= _LONG and sum(wrong) <= 3 and max(wrong) <= 2)


def _home(key: str, block: type[Block] = Freqai, prefix: str = "freqai.") -> str | None:
    """Where a setting of this name belongs."""
    if key in block.model_fields:
        return prefix + key
    inner = ((name, block_in(field)) for name, field in block.model_fields.items())
    return next(filter(None, (_home(key, b, f"{prefix}{n}.") for n, b in inner if b)), None)
