"""What is said of the features that decided a trade."""

from collections.abc import Sequence

from freqai_ppo.agent.reasons import Reason
from freqai_ppo.evaluation.activity import Fill
from freqai_ppo.text import block, printable

SIDES = ("flat", "long", "short")  # by position
NO_SIGNAL = "not by its agent's signal"


def reason_text(reason: Reason) -> str:
    """Say what a feature read, and how much of a decision is due to it."""
    reading = f"{reason.reading:,.0f}" if abs(reason.reading) >= 1000 else f"{reason.reading:.3g}"
    level = "high" if reason.high else "low"
    return f"{printable(reason.feature)} is {level} at {reading}: {reason.share:.0%} of the push"


def reason_lines(reasons: Sequence[Reason]) -> list[str]:
    """Return a line for each reason, or one that says that there is none."""
    return [reason_text(reason) for reason in reasons] or ["no reading stands out"]


def fill_text(fill: Fill, cause: str) -> str:
    """Say that a bot entered or left a trade, and why.

    `cause` is NO_SIGNAL, or why the agent may not trade, or empty.
    """
    verb = "entered" if fill.kind == "entry" else "left its"
    title = f"{printable(fill.pair)} {verb} {SIDES[fill.side]} at {fill.price:.8g}"
    if not fill.candle:
        cause = cause or "on a decision that is no longer at hand"
        return f"{title}, {cause} ({printable(fill.tag) or 'no tag'})."
    if cause:
        return f"{title}, as {cause}"
    return block(f"{title}. Why:", reason_lines(fill.reasons))
