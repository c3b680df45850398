import numpy as np
from pandas import DataFrame, Series

from freqai_ppo import AgentStrategy

BASELINE = 168  # candles that define usual volatility and volume


class HourlyStrategy(AgentStrategy):
    """The strategy of the tests and benchmarks that run on 1h candles.

    No feature is a price level, and each looks back a fixed number of candles. So each means the
    same in any year, and has the same value in a backtest and in a bot.
    """

    startup_candle_count = 200

    def feature_engineering_expand_all(
        self, dataframe: DataFrame, period: int, metadata: dict, **kwargs: object
    ) -> DataFrame:
        close = dataframe["close"]
        volume = dataframe["volume"]
        returns = np.log(close).diff()
        usual = returns.rolling(BASELINE).std()
        low = dataframe["low"].rolling(period).min()
        high = dataframe["high"].rolling(period).max()

        dataframe["%-momentum"] = ratio(np.log(close).diff(period), usual * np.sqrt(period))
        dataframe["%-range_position"] = ratio(2 * close - high - low, high - low)
        dataframe["%-volatility"] = ratio(returns.abs().rolling(period).mean(), usual)
        dataframe["%-relative_volume"] = np.log1p(
            ratio(volume.rolling(period).mean(), volume.rolling(BASELINE).mean())
        )
        return dataframe

    def feature_engineering_expand_basic(
        self, dataframe: DataFrame, metadata: dict, **kwargs: object
    ) -> DataFrame:
        close = dataframe["close"]
        low = dataframe["low"]
        high = dataframe["high"]
        returns = np.log(close).diff()
        dataframe["%-return"] = ratio(returns, returns.rolling(BASELINE).std())
        dataframe["%-close_in_candle"] = ratio(2 * close - high - low, high - low)
        return dataframe

    def feature_engineering_standard(
        self, dataframe: DataFrame, metadata: dict, **kwargs: object
    ) -> DataFrame:
        angle = 2 * np.pi * dataframe["date"].dt.hour / 24
        dataframe["%-hour_sin"] = np.sin(angle)
        dataframe["%-hour_cos"] = np.cos(angle)
        return dataframe


def ratio(top: Series, bottom: Series) -> Series:
    """Zero where the market stood still, since a NaN would close the open trade."""
    return (top / bottom).mask(bottom == 0, 0.0)
