"""A strategy's exits that are settings and no code: its ROI table and its trailing stop."""

from collections.abc import Mapping
from dataclasses import dataclass

from freqai_ppo.errors import UserError

MOST_ROI_STEPS = 500
UNREACHABLE_ROI = 10  # a profit of 1,000%, by which strategies turn `minimal_roi` off


@dataclass(frozen=True)
class TrailingStop:
    """freqtrade's `trailing_stop_*` settings. Without `positive`, it trails by the stop-loss."""

    positive: float | None = None  # its distance once the profit is above `offset`
    offset: float = 0.0
    only_offset_is_reached: bool = False
    order_timeout: float | None = None  # `unfilledtimeout.exit`, in minutes


@dataclass(frozen=True)
class Exits:
    """What closes a trade besides a signal, the stop-loss and a liquidation."""

    candle_minutes: float
    roi: tuple[tuple[int, float], ...] = ()  # minutes and profit ratio, by rising minutes
    ignore_roi_if_entry_signal: bool = False
    trailing: TrailingStop | None = None


def exits_of(
    candle_seconds: int,
    minimal_roi: Mapping[int, float],
    trailing: TrailingStop | None,
    *,
    ignore_roi_if_entry_signal: bool = False,
) -> Exits | None:
    """Return a strategy's exits, or None if it has none that could close a trade."""
    if len(minimal_roi) > MOST_ROI_STEPS:
        raise UserError(
            f"minimal_roi has {len(minimal_roi):,} steps, and the limit is {MOST_ROI_STEPS}. Keep "
            "at most one for each candle, or move the rule to custom_roi."
        )
    roi = tuple(sorted((int(minutes), float(ratio)) for minutes, ratio in minimal_roi.items()))
    if all(ratio >= UNREACHABLE_ROI for _, ratio in roi):
        roi = ()
    if not (roi or trailing):
        return None
    return Exits(candle_seconds / 60, roi, bool(roi and ignore_roi_if_entry_signal), trailing)
