"""What is said of keys that are not ours, and of stock values that act in a way nobody expects."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import joblib

from freqai_ppo.config.fields import Block, block_in, closest
from freqai_ppo.config.keys import NO_EFFECT, SCRAMBLING, Freqai, FreqaiBlock
from freqai_ppo.text import count, printable

_SLIP_LIKENESS = 0.86  # from which a long key counts as misspelt


class Stranger(NamedTuple):
    """A key that is no setting."""

    path: str
    meant: str | None  # the setting that it looks like
    misspelt: bool  # whether it is so close to that setting that it is refused


def strangers(
    written: Mapping[str, Any], block: type[Block] = Freqai, prefix: str = ""
) -> Iterator[Stranger]:
    """Yield each key of a written block, or of the blocks in it, that is no setting."""
    known = block.model_fields
    for key, value in written.items():
        path = prefix + key
        if key in known:
            inner = block_in(known[key])
            if inner and isinstance(value, Mapping):
                yield from strangers(value, inner, f"{path}.")
        elif value is not None and path not in NO_EFFECT and path not in SCRAMBLING:
            near = closest(key, known)
            # FreqAI's blocks take any key, so a config that runs may hold a near miss there.
            if near and _is_slip(key, near) and not issubclass(block, FreqaiBlock):
                yield Stranger(path, near, misspelt=True)
            else:
                yield Stranger(path, _proper_path(key) or near, misspelt=False)


def strangers_line(written: Mapping[str, Any]) -> str | None:
    """Return one line for the log that lists the keys that are ignored, if there are any."""
    names = []
    for stranger in strangers(written):
        name = printable(stranger.path)
        names.append(f"{name} (did you mean {stranger.meant}?)" if stranger.meant else name)
    if not names:
        return None
    return f"Not settings of freqai-ppo, so it ignores them: {', '.join(names)}."


def surprises(freqai: Freqai) -> list[str]:
    """Return a line for each valid value whose effect a user is unlikely to expect.

    Most of them make a bot differ from its backtest.
    """
    retrain = freqai.live_retrain_hours
    expiry = freqai.expiration_hours
    period = 24 * freqai.backtest_period_days
    lines = []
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
    workers = freqai.rl_config.cpu_count or 0
    cores = joblib.cpu_count()
    if workers > cores and not freqai.rl_config.ray_address:
        lines.append(
            f"rl_config.cpu_count is {workers}, on {count(cores, 'core')}. The stock learner caps "
            "it; here each worker starts, and takes memory. Remove it."
        )
    return lines


def _is_slip(word: str, setting: str) -> bool:
    """Say whether a word is a setting with about one letter wrong, missing, added or swapped.

    Anything further off, such as "epochs" for "n_epochs", may be another model's key.
    """
    letters = len(setting)
    likeness = min((letters - 1) / letters, _SLIP_LIKENESS)
    return len(word) <= letters + 1 and closest(word, [setting], likeness) is not None


def _proper_path(key: str, block: type[Block] = Freqai, prefix: str = "freqai.") -> str | None:
    """Return where a setting of this name belongs, if there is one in any block."""
    if key in block.model_fields:
        return prefix + key
    for name, field in block.model_fields.items():
        inner = block_in(field)
        path = _proper_path(key, inner, f"{prefix}{name}.") if inner else None
        if path:
            return path
    return None
