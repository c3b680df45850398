"""Callbacks in the gate and the proof, through the real command, on markets with a planted edge."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import backtest
from benchmarks.common import FIRST_SEED, main, show
from freqai_ppo.cli.example import EXAMPLE, example_config
from freqai_ppo.evaluation.gate import needed
from freqai_ppo.replay.folder import candles_of, reverting_prices, write_pair
from harness.faint import START

MARKETS = 4
PAIRS = [f"{coin}/USDT:USDT" for coin in ("BTC", "ETH", "SOL", "XRP", "ADA")]
YEAR = 6 * 365  # candles
SLOW = (EXAMPLE / "strategies" / "PPOSlowStrategy.py").read_text("utf-8")
RULES = """

class Plain(PPOSlowStrategy):
    pass


class Halved(PPOSlowStrategy):
    def custom_stake_amount(self, proposed_stake, **kwargs):
        return proposed_stake / 2


class Hasty(PPOSlowStrategy):
    def custom_exit(self, trade, current_time, **kwargs):
        return current_time.day % 7 == 0 and current_time > trade.open_date_utc


class Churning(PPOSlowStrategy):
    def custom_exit(self, **kwargs):
        return True
"""
NAMES = {
    "Plain": "none",
    "Halved": "halves each stake",
    "Hasty": "exits on every seventh day",
    "Churning": "exits at once, and pays the fees",
}


def _market(seed):
    """Each strategy's track record. They share their agents."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, pair in enumerate(PAIRS):
            prices = reverting_prices(
                10 * seed + number, 5 * YEAR, correlation=0.15, volatility=0.01
            )
            write_pair(folder, pair, "4h", candles_of(prices, START, "4h", number))
        (folder / "Rules.py").write_text(SLOW + RULES, "utf-8")
        first, last = (START + np.timedelta64(365 * years, "D") for years in (2, 4))
        changes = {"strategy_path": name, "max_open_trades": 3}
        changes["exchange"] = {"pair_whitelist": PAIRS}
        options = {"datadir": folder, "base": example_config, "folder": folder}
        dates = f"{first:%Y%m%d}-{last:%Y%m%d}"
        return [backtest(dates, changes, {"strategy": each}, **options).track for each in NAMES]


def callbacks(_):
    markets = [_market(seed) for seed in range(FIRST_SEED, FIRST_SEED + MARKETS)]
    rows = []
    for name, tracks in zip(NAMES.values(), zip(*markets, strict=True), strict=True):
        returns = np.mean([track.account.total_return for track in tracks])
        opened = [track.gate.opened.mean() for track in tracks]
        proven = sum(track.gate.log_evidence.max() >= np.log(needed(1)) for track in tracks)
        rows.append((name, f"{returns:+.1%}", f"{min(opened):.0%} to {max(opened):.0%}", proven))
    show(f"{MARKETS} planted markets", ("the callback", "return", "days open", "ever proven"), rows)


if __name__ == "__main__":
    main(callbacks)
