"""What is to blame, when a window has too few usable candles."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freqai_ppo.data.pair import PairData
from freqai_ppo.text import printable

_FEW = "too few candles yet"
_EARLIER = "Download earlier candles, or raise"


class Cause(NamedTuple):
    """Why a window has too few usable candles."""

    brief: str  # for the line of a window that is left out
    text: str  # with the fix
    passes: bool  # whether a later window may do, so that this one is only left out


def cause_of(data: PairData, start: datetime, end: datetime, needed: int) -> Cause:
    """Return the cause that costs the window from `start` to `end` the most candles."""
    inside = data.between(start, end)
    rows = len(inside.dates)
    begins_inside = not rows or data.dates[0] > start
    if begins_inside:
        late = True
        too_short = Cause(_FEW, f"{_EARLIER} train_period_days.", late)
    else:
        late = bool(data.usable.any() and data.dates[data.usable.argmax()] > start)
        too_short = Cause(_FEW, "Raise train_period_days, or change test_size.", late)
    if rows < needed:
        return too_short

    losses = [(0, too_short)]  # each cause, behind the candles that it costs
    holes = rows - len(inside.real_times)
    if holes:
        losses.append((holes, Cause(_FEW, "The other candles are missing. Download them.", True)))

    in_gaps = np.zeros(rows, bool)
    for gap in data.gaps:
        covered = gap.covers(inside.dates.asi8)
        in_gaps |= covered
        losses.append((int(covered.sum()), Cause(gap.lack, f"{gap.lack}. {gap.fix}", True)))

    missing = ~np.isfinite(inside.features[inside.width - 1 :])
    by_column = missing[~in_gaps].sum(axis=0)
    worst = int(by_column.argmax())
    losses.append((int(by_column[worst]), _feature_cause(data, worst, missing[:, worst], late)))

    too_wide = f"conv_width asks for {data.width:,} complete candles in a row"
    fix = "Lower it"
    if by_column[worst]:
        fix += f", or mend {printable(data.names[worst])}, whose NaN break them up"
    complete_but_unusable = int((~missing.any(axis=1)).sum() - inside.usable.sum())
    text = f"{too_wide}, and the window has {rows:,}. {fix}."
    losses.append((complete_but_unusable, Cause(too_wide, text, late)))

    _, cause = max(losses, key=lambda loss: loss[0])
    return cause._replace(passes=cause.passes or bool(holes))


def _feature_cause(data: PairData, column: int, missing: NDArray, passes: bool) -> Cause:
    """Blame a feature: its warm-up, if it has a value ever after, and else its NaN.

    `missing` marks the window's candles on which it has no value.
    """
    name = printable(data.names[column])
    present = np.isfinite(data.features[data.width - 1 :, column])
    warm_up = present.argmax()
    if present.any() and present[warm_up:].all():
        warming = f"{name} has no value for its first {warm_up:,} candles."
        return Cause(_FEW, f"{warming} {_EARLIER} startup_candle_count.", passes)
    percent = np.floor(100 * missing.mean())
    faulty = f"{name} is NaN or infinite on {percent:.0f}% of the window's candles"
    fix = "Give it a value on every candle, as with fillna(0), or exclude it."
    return Cause(faulty, f"{faulty}. {fix}", passes)
