"""The example strategy: slow features for one agent on many pairs."""

import numpy as np
from pandas import DataFrame, Series

from freqai_ppo import AgentStrategy

BASELINE = 180  # candles that define usual volatility and volume: a month at 4h
SPANS = (42, 120, 360)  # candles: a week, 20 days and 60 days


class PPOSlowStrategy(AgentStrategy):
    """An example to copy and edit, for one agent on many pairs. It is no advice.

    Each feature is in units of its own pair's recent volatility, range or volume. So a reading
    means the same on a calm coin and on a wild one, in any year, and in a backtest and a bot.
    """

    startup_candle_count = 400
    voters = ("%-trend", "lightgbm")  # beside the PPO agents, unless rl_config.voters is set

    def feature_engineering_expand_all(
        self, dataframe: DataFrame, period: int, metadata: dict, **kwargs: object
    ) -> DataFrame:
        """Add the features that FreqAI repeats for each period, and for each correlated pair."""
        level = np.log(dataframe["close"])
        usual = level.diff().rolling(BASELINE).std()
        dataframe["%-momentum"] = ratio(level.diff(period), usual * np.sqrt(period))
        return dataframe

    def feature_engineering_standard(
        self, dataframe: DataFrame, metadata: dict, **kwargs: object
    ) -> DataFrame:
        """Add the features that are made once, from the traded pair's candles."""
        close = dataframe["close"]
        volume = dataframe["volume"]
        # A rule that votes beside the agents: the way that the price has gone over three spans.
        dataframe["%-trend"] = sum(np.sign(close.diff(period)) for period in SPANS) / len(SPANS)
        for period in SPANS:
            low = dataframe["low"].rolling(period).min()
            high = dataframe["high"].rolling(period).max()
            dataframe[f"%-range_position_{period}"] = ratio(2 * close - high - low, high - low)
        for name, values in (("volatility", np.log(close).diff().abs()), ("volume", volume)):
            for period in (6, 42):
                recent = ratio(values.rolling(period).mean(), values.rolling(BASELINE).mean())
                dataframe[f"%-{name}_{period}"] = np.log1p(recent)
        return dataframe


def ratio(top: Series, bottom: Series) -> Series:
    """Divide, with zero where the market stood still: a NaN would close the open trade."""
    return (top / bottom).mask(bottom == 0, 0.0)
