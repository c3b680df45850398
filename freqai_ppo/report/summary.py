"""What the log says at the end of a backtest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from freqai_ppo.report.record import VERDICTS, Importance, Record
from freqai_ppo.report.text import block, columns, count, duration, percent
from freqai_ppo.report.window_table import ranking
from freqai_ppo.settings import TRADE_WHEN, Settings
from freqai_ppo.training.verdict import SIGNIFICANCE


@dataclass(frozen=True)
class Traded:
    """A window's agent on the candles that followed it, whatever its verdict allowed."""

    record: Record
    reused: bool
    log_return: float  # after fees, from a flat start
    trades: int


def summary(windows: Sequence[Traded], settings: Settings, seconds: float) -> str:
    pairs = {window.record.pair for window in windows}
    reused = sum(window.reused for window in windows)
    rows = [("verdict", "windows", "trades", "next window, log return after fees")]
    for level, verdict in reversed(list(enumerate(VERDICTS))):
        group = [window for window in windows if window.record.validation.verdict == verdict]
        trades, earned = sum(w.trades for w in group), percent(sum(w.log_return for w in group))
        if level < TRADE_WHEN.index(settings.trade_when):
            trades, earned = 0, f"stayed flat (would have made {earned})"
        rows.append(
            (verdict.replace("_", " "), str(len(group)), str(trades), earned if group else "")
        )
    lines = [
        f"{len(windows) - reused} trained, {reused} reused, in {duration(seconds)}",
        *columns(rows, "<>><"),
        f"With nothing to find, luck alone is called edge in up to {SIGNIFICANCE:.0%} of windows: "
        f"{SIGNIFICANCE * len(windows):.1f} of these.",
        "",
        "Feature importance, pooled: the mean over the windows' validation rows",
        *ranking(_pooled(windows), settings.importance.top, by_value=False),
    ]
    return block(f"Summary  {count(len(pairs), 'pair')}, {count(len(windows), 'window')}", lines)


def _pooled(windows: Sequence[Traded]) -> list[Importance]:
    entries = defaultdict(list)
    for window in windows:
        for entry in window.record.importance:
            entries[entry.feature].append(entry)
    return [
        Importance(
            name, sum(e.reliance for e in all_) / len(all_), sum(e.value for e in all_) / len(all_)
        )
        for name, all_ in entries.items()
    ]
