"""What is said of the features that decided a trade."""

from collections.abc import Sequence

from freqai_ppo.agent.reasons import Reason
from freqai_ppo.evaluation.activity import Fill
from freqai_ppo.text import block, printable

SIDES = ("flat", "long", "short")  # by position
NO_SIGNAL = "not by its agent's signal"


def reason_text(reason: Reason) -> str:
    reading = f"{reason.reading:,.0f}" if abs(reason.reading) >= 1000 else f"{reason.reading:.3g}"
    level = "high" if reason.high else "low"
    return f"{printable(reason.feature)} is {level} at {reading}: {reason.share:.0%} of the push"


def reason_lines(reasons: Sequence[Reason]) -> list[str]:
    return [*map(reason_text, reasons)] or ["no reading stands out"]


def fill_text(fill: Fill, cause: str) -> str:
    """`cause` is NO_SIGNAL, or why the agent may not trade, or empty."""
    verb, side = "entered" if fill.kind == "entry" else "left its", SIDES[fill.side]
    title = f"{printable(fill.pair)} {verb} {side} at {fill.price:.8g}"
    if not fill.candle:
        unknown = "on a decision that is no longer at hand"
        return f"{title}, {cause or unknown} ({printable(fill.tag) or 'no tag'})."
    return f"{title}, as {cause}" if cause else block(f"{title}. Why:", reason_lines(fill.reasons))
