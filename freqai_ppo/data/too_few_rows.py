"""What is to blame, when a window has too few usable candles."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from freqai_ppo.data.pair import PairData
from freqai_ppo.text import printable

_FEW = "too few candles yet"
_EARLIER = "Download earlier candles, or raise"


class Cause(NamedTuple):
    brief: str  # for the line of a window that is left out
    text: str  # with the fix
    passes: bool  # whether a later window may do, so that this one is only left out


def cause_of(data: PairData, start: datetime, end: datetime, needed: int) -> Cause:
    """Of all that costs this window candles, what costs most."""
    inside = data.between(start, end)
    rows, times = len(inside.dates), inside.dates.asi8
    young = not rows or data.dates[0] > start
    late = young or bool(data.usable.any() and data.dates[data.usable.argmax()] > start)
    plain = Cause(_FEW, "Raise train_period_days, or change test_size.", late)
    if young:
        plain = Cause(_FEW, f"{_EARLIER} train_period_days.", True)
    if rows < needed:
        return plain

    losses, explained = [(0, plain)], np.zeros(rows, bool)
    if holes := rows - len(inside.real_times):
        losses.append((holes, Cause(_FEW, "The other candles are missing. Download them.", True)))
    for gap in data.gaps:
        explained |= (covered := gap.covers(times))
        losses.append((int(covered.sum()), Cause(gap.lack, f"{gap.lack}. {gap.fix}", True)))
    missing = ~np.isfinite(inside.features[inside.width - 1 :])
    counts = missing[~explained].sum(axis=0)
    column = int(counts.argmax())
    share = np.floor(100 * missing[:, column].mean())
    name = printable(data.names[column])
    faulty = f"{name} is NaN or infinite on {share:.0f}% of the window's candles"
    present = np.isfinite(data.features[data.width - 1 :, column])
    if present.any() and present[present.argmax() :].all():
        warming = f"{name} has no value for its first {present.argmax():,} candles."
        feature = Cause(_FEW, f"{warming} {_EARLIER} startup_candle_count.", late)
    else:
        fix = "Give it a value on every candle, as with fillna(0), or exclude it."
        feature = Cause(faulty, f"{faulty}. {fix}", late)
    losses.append((int(counts[column]), feature))
    wide = f"conv_width asks for {data.width:,} complete candles in a row"
    breaks = f", or mend {name}, whose NaN break them up" * bool(counts[column])
    lost = int((~missing.any(axis=1)).sum() - inside.usable.sum())
    narrower = f"{wide}, and the window has {rows:,}. Lower it{breaks}."
    losses.append((lost, Cause(wide, narrower, late)))
    cause = max(losses, key=lambda loss: loss[0])[1]
    return cause._replace(passes=cause.passes or bool(holes))
