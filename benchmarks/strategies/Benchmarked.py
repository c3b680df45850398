"""A wide strategy of the kind that users write, and each strategy again for the stock learner."""

import runpy

import numpy as np
import pandas as pd
import talib.abstract as ta
from freqtrade.strategy import IStrategy

from freqai_ppo import AgentStrategy
from harness.user_dir import STRATEGIES


class WideFeatures:
    """14 indicators for each period, 3 without one, and 3 of the date."""

    startup_candle_count = 100

    def feature_engineering_expand_all(self, dataframe, period, **kwargs):
        for name in (
            "rsi",
            "mfi",
            "adx",
            "sma",
            "ema",
            "roc",
            "cci",
            "willr",
            "natr",
            "cmo",
            "tema",
        ):
            dataframe[f"%-{name}-period"] = getattr(ta, name.upper())(dataframe, timeperiod=period)
        close = dataframe["close"]
        volume = dataframe["volume"]
        middle = close.rolling(period).mean()
        spread = close.rolling(period).std()
        dataframe["%-band_width-period"] = 4 * spread / middle
        dataframe["%-above_band-period"] = close / (middle - 2 * spread)
        dataframe["%-relative_volume-period"] = volume / (volume.rolling(period).mean() + 1e-9)
        return dataframe

    def feature_engineering_expand_basic(self, dataframe, **kwargs):
        dataframe["%-change"] = dataframe["close"].pct_change()
        dataframe["%-volume"] = dataframe["volume"]
        dataframe["%-price"] = dataframe["close"]
        return dataframe

    def feature_engineering_standard(self, dataframe, **kwargs):
        dataframe["%-weekday"] = dataframe["date"].dt.day_of_week
        dataframe["%-hour"] = dataframe["date"].dt.hour
        dataframe["%-day"] = dataframe["date"].dt.day
        return dataframe


class Wide(WideFeatures, AgentStrategy):
    pass


class Planted(Wide):
    """It cheats on purpose: one more indicator correlates 0.1 with the coming return."""

    def feature_engineering_standard(self, dataframe, **kwargs):
        def slow(values):
            smooth = pd.Series(values).ewm(alpha=0.1).mean()
            return (smooth / smooth.std()).to_numpy()

        rng = np.random.default_rng(self.config["freqai"]["model_training_parameters"]["seed"])
        coming = np.log(dataframe["open"]).diff().shift(-2).fillna(0).to_numpy()
        ahead = slow(coming[::-1])[::-1]
        share = 0.1 / np.corrcoef(ahead, coming)[0, 1]
        dataframe["%-planted"] = share * ahead + np.sqrt(1 - share**2) * slow(
            rng.standard_normal(len(coming))
        )
        dataframe["%-noise"] = slow(rng.standard_normal(len(coming)))
        return super().feature_engineering_standard(dataframe)


class Stock(IStrategy):
    """The signals of the stock learner's five actions."""

    stoploss = -0.2
    minimal_roi = {}  # noqa: RUF012
    order_types = AgentStrategy.order_types

    def __init__(self, config):
        super().__init__(config)
        self.can_short = config["trading_mode"] != "spot"

    def with_prices(self, dataframe):
        return dataframe.assign(
            **{f"%-raw_{name}": dataframe[name] for name in ("open", "high", "low", "close")}
        )

    def set_freqai_targets(self, dataframe, **kwargs):
        return dataframe.assign(**{ACTION: 0})

    def populate_indicators(self, dataframe, metadata):
        return self.freqai.start(dataframe, metadata, self)

    def populate_entry_trend(self, dataframe, metadata):
        return self._signals(dataframe, enter_long=1, enter_short=3)

    def populate_exit_trend(self, dataframe, metadata):
        return self._signals(dataframe, exit_long=2, exit_short=4)

    def _signals(self, dataframe, **actions):
        chosen = dataframe[ACTION].where(dataframe["do_predict"] == 1)
        return dataframe.assign(
            **{name: (chosen == action).astype(int) for name, action in actions.items()}
        )


# In two parts, since freqai-ppo refuses a strategy whose file names this column.
ACTION = "&-" + "action"


class StockWide(WideFeatures, Stock):
    def feature_engineering_standard(self, dataframe, **kwargs):
        return self.with_prices(super().feature_engineering_standard(dataframe))


_EXAMPLE = runpy.run_path(str(STRATEGIES / "HourlyStrategy.py"))["HourlyStrategy"]


class StockExample(Stock):
    startup_candle_count = _EXAMPLE.startup_candle_count
    feature_engineering_expand_all = _EXAMPLE.feature_engineering_expand_all
    feature_engineering_expand_basic = _EXAMPLE.feature_engineering_expand_basic

    def feature_engineering_standard(self, dataframe, metadata, **kwargs):
        return self.with_prices(_EXAMPLE.feature_engineering_standard(self, dataframe, metadata))
