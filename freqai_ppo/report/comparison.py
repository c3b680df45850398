"""What `compare` says."""

import math

from freqai_ppo.evaluation.comparison import compare
from freqai_ppo.evaluation.track_record import TrackRecord
from freqai_ppo.text import block, columns, count, interval, percent, wrapped


def comparison_text(first: TrackRecord, second: TrackRecord) -> str:
    result = compare(first, second)
    gap, margin = result.difference, result.margin
    if not result.better + result.worse:
        answer = "NO DIFFERENCE: they earned the same in every window."
    elif abs(gap) > max(margin, 2 * (result.seeds or 0)):
        answer = f"B IS {'BETTER' if gap > 0 else 'WORSE'} on these dates."
    else:
        answer = "CANNOT TELL: luck or another seed could give this difference."
    known = math.isfinite(margin)
    rows = [
        (f"A  {first.name}", percent(result.totals[0])),
        (f"B  {second.name}", percent(result.totals[1])),
        ("B - A", interval(gap, gap - margin, gap + margin) if known else percent(gap)),
        ("seeds alone", "unknown" if result.seeds is None else f"±{result.seeds:.1%}"),
    ]
    tally = (
        f"B is ahead in {result.better} and behind in {result.worse} of "
        f"{count(result.windows, 'window')}. Figures are log returns after costs, as means of the "
        "pairs. Each edit that you try on the same dates is another chance for luck."
    )
    return block(answer, [*columns(rows, "<<"), *wrapped(tally)])
