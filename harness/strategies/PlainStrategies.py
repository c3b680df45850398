"""Strategies with no FreqAI, in three common styles, as their users write them."""

import talib.abstract as ta
from freqtrade.strategy import DecimalParameter, IntParameter, IStrategy, informative
from technical import qtpylib


class Crossover(IStrategy):
    """Its entry is one candle's event, so one that finds no slot is gone."""

    timeframe = "1h"
    stoploss = -0.1
    minimal_roi = {"0": 100}  # noqa: RUF012
    startup_candle_count = 100
    fast = IntParameter(5, 30, default=12, space="buy")

    def populate_indicators(self, dataframe, metadata):
        for period in self.fast.range:
            dataframe[f"sma_{period}"] = ta.SMA(dataframe, period)
        dataframe["slow"] = ta.SMA(dataframe, 60)
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        crossed = qtpylib.crossed_above(dataframe[f"sma_{self.fast.value}"], dataframe["slow"])
        dataframe.loc[crossed & (dataframe["volume"] > 0), ["enter_long", "enter_tag"]] = 1, "up"
        return dataframe

    def populate_exit_trend(self, dataframe, metadata):
        crossed = qtpylib.crossed_below(dataframe[f"sma_{self.fast.value}"], dataframe["slow"])
        dataframe.loc[crossed, "exit_long"] = 1
        return dataframe


class DipBuyer(IStrategy):
    """It lives on its ROI table, and its exit signal is turned off."""

    timeframe = "1h"
    stoploss = -0.05
    minimal_roi = {"0": 0.02, "240": 0.008, "720": 0}  # noqa: RUF012
    use_exit_signal = False
    ignore_roi_if_entry_signal = True
    startup_candle_count = 30
    width = DecimalParameter(1, 3, default=2, space="buy")

    def populate_indicators(self, dataframe, metadata):
        bands = qtpylib.bollinger_bands(dataframe["close"], 20, self.width.value)
        dataframe["%B"] = (dataframe["close"] - bands["lower"]) / (bands["upper"] - bands["lower"])
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        dataframe["enter_long"] = dataframe["%B"] < 0
        return dataframe

    def populate_exit_trend(self, dataframe, metadata):
        dataframe["exit_long"] = dataframe["%B"] > 0.2
        return dataframe


class Breakout(IStrategy):
    """Long and short at leverage, with the daily trend, and behind a trailing stop."""

    can_short = True
    timeframe = "1h"
    stoploss = -0.12
    trailing_stop = True
    trailing_stop_positive = 0.03
    trailing_stop_positive_offset = 0.04
    trailing_only_offset_is_reached = True
    startup_candle_count = 50

    @informative("1d")
    def populate_indicators_1d(self, dataframe, metadata):
        dataframe["mean"] = ta.SMA(dataframe, 5)
        return dataframe

    def populate_indicators(self, dataframe, metadata):
        dataframe["top"] = dataframe["high"].rolling(20).max().shift()
        dataframe["bottom"] = dataframe["low"].rolling(20).min().shift()
        return dataframe

    def populate_entry_trend(self, dataframe, metadata):
        close = dataframe["close"]
        dataframe.loc[(close > dataframe["top"]) & (close > dataframe["mean_1d"]), "enter_long"] = 1
        breaks_down = (close < dataframe["bottom"]) & (close < dataframe["mean_1d"])
        dataframe.loc[breaks_down, "enter_short"] = 1
        return dataframe

    def populate_exit_trend(self, dataframe, metadata):
        dataframe.loc[dataframe["close"] < dataframe["bottom"], "exit_long"] = 1
        dataframe.loc[dataframe["close"] > dataframe["top"], "exit_short"] = 1
        return dataframe

    def leverage(self, **kwargs):
        return 2.0
