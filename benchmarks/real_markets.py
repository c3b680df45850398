"""Six real markets as frames for `walk_forward`, with the example's features and settings."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import CANDLES
from freqai_ppo.cli.example import example_config
from freqai_ppo.config.fields import merged
from strategies.PPOSlowStrategy import PPOSlowStrategy, ratio

MARKETS = Path(os.environ.get("FREQAI_PPO_MARKETS", CANDLES.parent / "markets"))

# None of these changes a trade. Two walk-forwards run side by side, with a core each.
_QUICK = {"progress_bar": False, "cpu_count": 1, "importance": {"repeats": 1}}


@dataclass(frozen=True)
class RealMarket:
    """One entry of `terms.json`. Its candles are in `<name>.parquet`, with a `pair` column."""

    name: str
    fee: float
    first: str  # the dates that are traded
    last: str
    periods: list[int]  # of momentum
    usual: int  # candles that define the usual volatility
    retrain_days: int
    short: bool
    lead: str | None  # the pair whose momentum all others see

    def frames(self):
        table = pd.read_parquet(MARKETS / f"{self.name}.parquet")
        table = table.astype(dict.fromkeys(["open", "high", "low", "close", "volume"], float))
        candles = {pair: rows.set_index("date") for pair, rows in table.groupby("pair")}
        frames = {pair: rows.join(self._own_features(rows)) for pair, rows in candles.items()}
        if self.lead:
            lead = self._momentums(candles[self.lead]).add_suffix("_lead")
            frames = {pair: frame.join(lead) for pair, frame in frames.items()}
        return {pair: frame.reset_index() for pair, frame in frames.items()}

    def arguments(self, seed, changes):
        """For `walk_forward`. `changes` are to the example's `freqai` block."""
        example = example_config()["freqai"]
        freqai = {
            "train_period_days": example["train_period_days"],
            "backtest_period_days": self.retrain_days,
            "data_split_parameters": example["data_split_parameters"],
            "model_training_parameters": {"seed": seed},
            "rl_config": example["rl_config"] | _QUICK | {"voters": list(PPOSlowStrategy.voters)},
        }
        return {
            "timerange": f"{self.first.replace('-', '')}-{self.last.replace('-', '')}",
            "freqai": merged(freqai, changes),
            "fee": self.fee,
            "stoploss": PPOSlowStrategy.stoploss,
            "can_short": self.short,
        }

    def _momentums(self, candles):
        level = np.log(candles["close"])
        usual = level.diff().rolling(self.usual).std()
        return pd.DataFrame(
            {
                f"%-momentum_{period}": ratio(level.diff(period), usual * np.sqrt(period))
                for period in self.periods
            }
        )

    def _own_features(self, candles):
        features = self._momentums(candles)
        close = candles["close"]
        spans = self.periods[-3:]
        features["%-trend"] = sum(np.sign(close.diff(period)) for period in spans) / len(spans)
        for period in spans:
            low = candles["low"].rolling(period).min()
            high = candles["high"].rolling(period).max()
            features[f"%-range_position_{period}"] = ratio(2 * close - high - low, high - low)
        activity = {"volatility": np.log(close).diff().abs()}
        if self.lead:  # the other markets have no volumes
            activity["volume"] = candles["volume"]
        for name, values in activity.items():
            for period in (self.periods[1], self.periods[3]):
                recent = ratio(values.rolling(period).mean(), values.rolling(self.usual).mean())
                features[f"%-{name}_{period}"] = np.log1p(recent)
        return features


def real_markets():
    if not MARKETS.is_dir():
        raise SystemExit("This needs real markets: set FREQAI_PPO_MARKETS to a folder of them.")
    terms = json.loads((MARKETS / "terms.json").read_text())
    return [RealMarket(name, **its_terms) for name, its_terms in terms.items()]
